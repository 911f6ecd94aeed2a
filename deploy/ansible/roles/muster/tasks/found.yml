---
# Makes a new cluster on the first replica, and leaves the others' token in muster_token.
- name: Require all replicas, if one is new
  ansible.builtin.assert:
    that: muster_replicas | difference(ansible_play_hosts) | length == 0
    fail_msg: A new cluster needs all of its replicas; leave out --limit
    quiet: true
  when: not muster_identity.stat.exists

- name: Make the cluster
  when:
    - inventory_hostname == muster_replicas[0]
    - not muster_identity.stat.exists
    - muster_replicas | map('extract', hostvars, ['muster_identity', 'stat', 'exists']) | select | list == []
  block:
    - name: Copy the site's configuration
      ansible.builtin.copy:
        src: "{{ muster_config }}/"
        dest: /etc/muster/
        mode: preserve
      when: muster_config != ''

    - name: Run muster init
      ansible.builtin.command:
        argv: "{{ ['muster', 'init', '--json', '--name', muster_name] + ([] if muster_config else names) }}"
        creates: "{{ muster_certificate }}"
      vars:
        names:
          - --cluster={{ muster_cluster }}
          - --replicas={{ muster_replicas | map('split', '.') | map('first') | join(',') }}
      register: muster_init
      # Until the other replicas have joined, it stands for the CA's key.
      no_log: true
      failed_when: false

    - name: Require that it worked
      ansible.builtin.assert:
        that: muster_init.rc == 0
        fail_msg: "{{ muster_init.stderr }}"
        quiet: true

    - name: Keep the founding token
      ansible.builtin.copy:
        content: "{{ (muster_init.stdout | from_json).token or '' }}"
        dest: "{{ muster_founding_token }}"
        mode: "0600"
      no_log: true

- name: Fetch the founding token
  ansible.builtin.command: cat {{ muster_founding_token }}
  delegate_to: "{{ muster_replicas[0] }}"
  register: muster_founding
  no_log: true
  changed_when: false
  failed_when: false
  when: not muster_identity.stat.exists

# Otherwise a first replica that was reinstalled would found a second cluster.
- name: Require that the cluster is still being founded
  ansible.builtin.assert:
    that: muster_founding.rc == 0
    fail_msg: The cluster exists without this host; see "Changing the replicas" in docs/operating.md
    quiet: true
  when: not muster_identity.stat.exists

- name: Start the first replica, which lets the others in
  ansible.builtin.systemd_service:
    name: muster-controller
    state: started
  when: inventory_hostname == muster_replicas[0]

- name: Take the token
  ansible.builtin.set_fact:
    muster_token: "{{ muster_founding.stdout | default('') }}"
  no_log: true
