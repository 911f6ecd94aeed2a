---
muster_replicas: "{{ groups['muster_replicas'] }}"
muster_is_replica: "{{ inventory_hostname in muster_replicas }}"
muster_name: "{{ inventory_hostname_short }}"
muster_commands: "{{ ['muster'] + (['muster-slurm'] if muster_slurm_names | bool else []) }}"
muster_daemons: "{{ (['muster-controller'] if muster_is_replica else []) + ['muster-agent'] }}"
muster_certificate: /etc/muster/identity/cert.pem
# Kept until the cluster is founded, so that a run which was cut short can be repeated.
muster_founding_token: /etc/muster/founding-token
muster_package_cache: /var/cache/muster
# package_facts would need python3-apt.
muster_queries:
  deb: dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' muster*
  rpm: rpm --query --all --queryformat 'installed %{name}\n' muster*
