# Prometheus for a Muster cluster. See docs/monitoring.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts and the dashboard go by this job name, and by the `cluster` label.
  - job_name: muster
    scheme: https
    tls_config:
      # Every replica's https-cert.pem in one file, or the CA that signed them.
      ca_file: muster-replicas.pem
    # One entry for each cluster, with all of its replicas.
    static_configs:
      - targets: [head1:7820, head2:7820, head3:7820]
        labels:
          cluster: lab
