---
# docs/ansible.md describes these.
muster_packages: "{{ playbook_dir }}/../../target/packages"
muster_format: deb
muster_slurm_names: true
muster_cluster: cluster
muster_config: ""
muster_features: []
muster_backup_dir: /var/lib/muster/backups
muster_patience: 300
