---
- name: Look for installed packages
  ansible.builtin.command: "{{ muster_queries[muster_format] }}"
  register: muster_query
  changed_when: false
  failed_when: muster_query.rc > 1

# Those that are there stay as they are, since an upgrade has an order.
- name: Install the missing packages
  ansible.builtin.import_tasks: packages.yml
  vars:
    installed: "{{ muster_query.stdout | regex_findall('(?m)^installed (.*)') }}"
    muster_wanted: "{{ (muster_commands + muster_daemons) | reject('in', installed) | list }}"
  when: muster_wanted | length > 0

- name: Look for an identity
  ansible.builtin.stat:
    path: "{{ muster_certificate }}"
  register: muster_identity

- name: Get a token for the replicas
  ansible.builtin.import_tasks: found.yml
  when: muster_is_replica

- name: Get a token for other hosts
  ansible.builtin.import_tasks: invite.yml
  when: not muster_is_replica

- name: Join the cluster
  ansible.builtin.import_tasks: join.yml
  when:
    - not muster_identity.stat.exists
    - inventory_hostname != muster_replicas[0]

- name: Start the daemons
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    enabled: true
    state: started
  loop: "{{ muster_daemons }}"

- name: Wait for a leader
  ansible.builtin.command: muster status
  register: muster_status
  until: muster_status.rc == 0
  retries: "{{ muster_patience }}"
  delay: 1
  changed_when: false

- name: Delete the founding token
  ansible.builtin.file:
    path: "{{ muster_founding_token }}"
    state: absent
  when: inventory_hostname == muster_replicas[0]
