---
- name: Require a sound cluster
  ansible.builtin.import_tasks: settle.yml

- name: Take a backup
  when: inventory_hostname == ansible_play_hosts_all[0]
  block:
    - name: Make its directory
      ansible.builtin.file:
        path: "{{ muster_backup_dir }}"
        state: directory
        mode: "0700"

    - name: Run muster backup
      ansible.builtin.command:
        argv: [muster, backup, "{{ muster_backup_dir }}/{{ now(utc=true, fmt='%Y%m%dT%H%M%SZ') }}.bak"]
      changed_when: true

- name: Upgrade the daemon
  ansible.builtin.import_tasks: upgrade_daemon.yml
  vars:
    muster_daemon: muster-controller

- name: Wait for it to catch up
  ansible.builtin.import_tasks: settle.yml
