---
# Installs or upgrades the packages in muster_wanted.
- name: Choose the files
  ansible.builtin.set_fact:
    muster_files: >-
      {{ query('fileglob', muster_packages ~ '/*.' ~ muster_format) | map('basename')
         | select('match', '(' ~ muster_wanted | join('|') ~ ')[-_][0-9]') | sort }}

- name: Require one file for each package
  ansible.builtin.assert:
    that: muster_files | length == muster_wanted | length
    fail_msg: "{{ muster_packages }} must have one .{{ muster_format }} for each of {{ muster_wanted | join(', ') }}"
    quiet: true

- name: Copy them
  ansible.builtin.copy:
    src: "{{ muster_packages }}/{{ item }}"
    dest: "{{ muster_package_cache }}/"
    mode: "0644"
  loop: "{{ muster_files }}"

# The apt module cannot install files that depend on each other. --no-remove spares a Slurm that is in the way.
- name: Install them with apt # noqa: command-instead-of-module
  ansible.builtin.command:
    cmd: apt-get install --yes --no-remove -o DPkg::Lock::Timeout=60 ./{{ muster_files | join(' ./') }}
    chdir: "{{ muster_package_cache }}"
  environment:
    DEBIAN_FRONTEND: noninteractive
    LC_ALL: C
  register: muster_apt
  changed_when: "'Setting up' in muster_apt.stdout"
  when: muster_format == 'deb'

- name: Install them with dnf
  ansible.builtin.dnf:
    name: "{{ muster_files | map('regex_replace', '^', muster_package_cache ~ '/') | list }}"
    # The site has built them itself, and they are not signed.
    disable_gpg_check: true
  when: muster_format == 'rpm'
