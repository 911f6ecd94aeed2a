---
- name: Run muster join
  ansible.builtin.command:
    argv: >-
      {{ ['muster', 'join', '--token-file', '/dev/stdin', '--name', muster_name]
         + muster_features | map('regex_replace', '^', '--features=') | list }}
    stdin: "{{ muster_token }}"
    creates: "{{ muster_certificate }}"
  register: muster_join
  no_log: true
  failed_when: false

# no_log hides a failure's cause along with the token.
- name: Require that it worked
  ansible.builtin.assert:
    that: muster_join.rc == 0
    fail_msg: "{{ muster_join.stderr }}"
    quiet: true
