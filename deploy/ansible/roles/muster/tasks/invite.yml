---
# Makes one token for the hosts of this play that have no identity, and leaves it in muster_token.
- name: Make a token
  run_once: true # noqa: run-once[task]
  vars:
    newcomers: >-
      {{ ansible_play_hosts | map('extract', hostvars) | rejectattr('muster_identity.stat.exists')
         | map(attribute='inventory_hostname_short') | list }}
    kind: "{{ 'login' if 'muster_logins' in group_names else 'node' }}"
  when: newcomers | length > 0
  block:
    - name: Run muster token create
      ansible.builtin.command:
        argv: "{{ ['muster', 'token', 'create', '--json', kind] + newcomers }}"
      delegate_to: "{{ muster_replicas[0] }}"
      register: muster_invitation
      no_log: true
      changed_when: true
      failed_when: false

    - name: Require that it worked
      ansible.builtin.assert:
        that: muster_invitation.rc == 0
        fail_msg: "{{ muster_invitation.stderr }}"
        quiet: true

    - name: Take the token
      ansible.builtin.set_fact:
        muster_token: "{{ (muster_invitation.stdout | from_json).token }}"
      no_log: true
