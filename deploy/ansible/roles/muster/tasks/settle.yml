---
# A busy cluster always has some entries under way.
- name: Wait for a leader, no alarm, and every replica within 1,000 entries
  ansible.builtin.command: muster status --check --json
  register: muster_status
  until:
    - muster_status.rc == 0
    - (muster_status.stdout | from_json).replicas | map(attribute='lag') | max <= 1000
  retries: "{{ muster_patience }}"
  delay: 1
  changed_when: false
