---
# Upgrades the package that muster_daemon names, and restarts its unit.
- name: Install the new package
  ansible.builtin.import_tasks: packages.yml
  vars:
    muster_wanted: ["{{ muster_daemon }}"]

# Not whether the package has just changed, so that a run which was cut short can be repeated.
- name: See whether the installed program runs
  ansible.builtin.shell: >-
    test /usr/bin/{{ muster_daemon }} -ef /proc/$(systemctl show --value --property MainPID {{ muster_daemon }})/exe
  register: muster_current
  changed_when: false
  failed_when: muster_current.rc > 1

- name: Restart it
  ansible.builtin.systemd_service:
    name: "{{ muster_daemon }}"
    state: restarted
  when: muster_current.rc == 1
