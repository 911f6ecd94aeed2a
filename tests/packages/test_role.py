"""The playbooks of deploy/ansible, on hosts that start with nothing. Each test builds on the one before."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from held_job import HeldJob

HERE = Path(__file__).parent
PLAYBOOKS = HERE.parents[1] / "deploy/ansible"
HEADS = ["head1", "head2", "head3"]
HOSTS = [*HEADS, "front", "n1"]
SLURM_CONF = """ClusterName=site
SlurmctldHost=head1
SlurmctldHost=head2
SlurmctldHost=head3
SlurmUser=muster
PartitionName=all Nodes=ALL Default=YES
"""


def ansible(home, *command):
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "LC_ALL": "C.UTF-8",
        "HOME": str(home),
        "ANSIBLE_HOME": str(home),
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_REMOTE_USER": "root",
        "ANSIBLE_SSH_EXECUTABLE": str(HERE / "enter"),
        "ANSIBLE_SSH_TRANSFER_METHOD": "piped",
        "ANSIBLE_SSH_USETTY": "0",
        "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
    }
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, cwd=PLAYBOOKS, env=environment, text=True, **streams)
    print(done.stdout)
    return done


@pytest.fixture(scope="module")
def play(lab, packages, tmp_path_factory):
    lab.boot(*HOSTS)
    for host in HOSTS:
        lab[host].run("dpkg --purge --force-depends slurm-client")
    home = tmp_path_factory.mktemp("ansible")
    addresses = {"all": {"hosts": {host: {"ansible_host": str(lab[host].pid)} for host in HOSTS}}}
    (home / "addresses.json").write_text(json.dumps(addresses))

    def play(playbook, limit="all", succeeds=True, **variables):
        variables = {"muster_packages": str(packages), "muster_patience": 30} | variables
        options = ["-i", "inventory.example.yml", "-i", home / "addresses.json", "-v", "-e", json.dumps(variables)]
        done = ansible(home, "ansible-playbook", *options, "--limit", f"{limit},!n2", playbook)
        assert (done.returncode == 0) == succeeds
        assert "mjoin1." not in done.stdout
        return done.stdout

    return play


def test_ansibles_checks_pass(tmp_path):
    check = ["ansible-playbook", "--syntax-check", "-i", "inventory.example.yml", "install.yml", "upgrade.yml"]
    assert ansible(tmp_path, *check).returncode == 0
    lint = ["ansible-lint", "--offline", "--strict", "--profile", "production", "--project-dir", "."]
    assert ansible(tmp_path, *lint).returncode == 0


def test_it_installs_a_cluster(lab, play):
    play("install.yml", muster_features=["ib", "fast"])
    status = json.loads(lab["front"].run("muster status --check --json"))
    assert (status["cluster"], [replica["name"] for replica in status["replicas"]]) == ("lab", HEADS)
    assert lab["front"].run("srun --constraint 'ib&fast' hostname", "tester") == "n1"
    assert not lab["head1"].succeeds("test -e /etc/muster/founding-token")
    assert not any(lab[host].succeeds("journalctl | grep mjoin1") for host in HOSTS)


def test_a_second_run_changes_nothing_even_with_newer_packages(play, newer):
    output = play("install.yml", limit="head1,n1", muster_packages=str(newer))
    assert re.findall(r"changed=(\d+)", output) == ["0", "0"]


def test_it_upgrades_in_order_under_a_running_job(lab, play, newer):
    job = HeldJob(lab, "n1")
    play("upgrade.yml", muster_packages=str(newer), muster_agents_at_once="100%")

    def moments(hosts, unit, *names):
        return [int(lab[host].show(unit, f"{name}TimestampMonotonic")) for host in hosts for name in names]

    replicas = moments(HEADS, "muster-controller", "ActiveExit", "ActiveEnter")
    assert replicas[0] > 0 and replicas == sorted(replicas)
    assert replicas[-1] < min(moments(HOSTS, "muster-agent", "ActiveExit"))
    for host in HOSTS:
        assert lab[host].run("dpkg-query --show muster muster-{agent,slurm}").count("+newer") == 3
    lab["head1"].run("muster backup --verify /var/lib/muster/backups/*.bak")
    job.finish()


def test_it_upgrades_nothing_while_a_replica_is_away(lab, play):
    lab["head3"].run("systemctl stop muster-controller")
    output = play("upgrade.yml", succeeds=False, muster_patience=1)
    assert re.findall(r"changed=(\d+)", output) == ["0"]


def test_a_first_replica_that_was_wiped_founds_no_second_cluster(lab, play):
    lab["head1"].run("systemctl stop muster-{agent,controller}; rm -r /etc/muster /var/lib/muster")
    assert "The cluster exists without this host" in play("install.yml", succeeds=False)
    assert not lab["head1"].succeeds("test -e /etc/muster")


def test_it_founds_a_cluster_on_the_sites_configuration(lab, play, tmp_path):
    for head in HEADS:
        lab[head].run("systemctl stop muster-{agent,controller}; rm -rf /etc/muster /var/lib/muster")
    (tmp_path / "slurm.conf").write_text(SLURM_CONF)
    play("install.yml", limit="muster_replicas", muster_config=str(tmp_path))
    assert json.loads(lab["head3"].run("muster status --json"))["cluster"] == "site"
