---
- name: Upgrade the replicas, one at a time
  hosts: muster_replicas
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Upgrade a replica
      ansible.builtin.import_role:
        name: muster
        tasks_from: upgrade_replica

- name: Upgrade the agents
  hosts: muster_replicas:muster_logins:muster_nodes
  become: true
  gather_facts: false
  serial: "{{ muster_agents_at_once | default('25%') }}"
  # A few nodes are always out of order.
  max_fail_percentage: 10
  tasks:
    - name: Upgrade an agent
      ansible.builtin.import_role:
        name: muster
        tasks_from: upgrade_daemon
      vars:
        muster_daemon: muster-agent

- name: Upgrade the commands
  hosts: muster_replicas:muster_logins:muster_nodes
  become: true
  gather_facts: false
  tasks:
    - name: Install the new commands
      ansible.builtin.import_role:
        name: muster
        tasks_from: packages
      vars:
        muster_wanted: "{{ muster_commands }}"
