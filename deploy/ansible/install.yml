---
- name: Set up the replicas
  hosts: muster_replicas
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles:
    - muster

- name: Set up the login hosts
  hosts: muster_logins:!muster_replicas
  become: true
  gather_facts: false
  roles:
    - muster

- name: Set up the nodes
  hosts: muster_nodes:!muster_replicas:!muster_logins
  become: true
  gather_facts: false
  roles:
    - muster
