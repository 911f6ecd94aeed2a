"""One cluster, set up by the commands of docs/installing.md. Each test leaves it working."""

import json

import pytest
from guide import follow
from held_job import HeldJob
from machines import wait_for

HEADS = ["head1", "head2", "head3"]
NODES = ["n1", "n2"]
CURL = "curl --fail --silent --cacert /etc/muster/controller-identity/https-cert.pem"


@pytest.fixture(scope="module", autouse=True)
def cluster(lab):
    lab.boot(*HEADS, *NODES)
    try:
        for heading in ["1. Install the packages", "2. Start the replicas", "3. Join the nodes", "5. Watch it"]:
            follow(lab, heading)
    except Exception:
        print(lab.logs())
        raise


def started(lab):
    """When each daemon last started. All hosts have the same clock."""
    daemons = [(host, "muster-controller") for host in HEADS] + [(host, "muster-agent") for host in HEADS + NODES]
    return {(host, unit): int(lab[host].show(unit, "ExecMainStartTimestampMonotonic")) for host, unit in daemons}


def restart_replicas(lab):
    for head in HEADS:
        lab[head].run("systemctl daemon-reload; systemctl restart muster-controller")
    lab["head1"].run("until muster status --check; do sleep 0.2; done")


def test_a_user_runs_jobs(lab):
    hosts, submitted, history = follow(lab, "4. Run a job")
    assert sorted(hosts.split()) == NODES
    # No file system is shared, and either node may have run the script.
    output = "".join(lab[node].attempt(f"cat slurm-{submitted.split()[-1]}.out", "tester").stdout for node in NODES)
    assert sorted(output.split()) == NODES
    assert "COMPLETED" in history
    assert not lab["n1"].succeeds("test -e /etc/muster/slurm.conf")


def test_every_replica_serves_https(lab):
    assert "https://head" in lab["head1"].run("muster web", "tester")
    for head in HEADS:
        lab["head3"].run(f"{CURL} https://{head}:7820/readyz")
        assert "\nmuster_" in lab["head3"].run(f"{CURL} https://{head}:7820/metrics")
    assert not lab["n1"].succeeds("curl --fail http://head1:7820/readyz")


def test_systemd_approves_of_the_units(lab):
    verified = lab["head1"].attempt("systemd-analyze verify muster-{controller,agent,join}.service")
    assert (verified.returncode, verified.stdout, verified.stderr) == (0, "", "")
    lab["head1"].run("systemd-analyze security --threshold 20 muster-controller")


def test_a_job_outlives_its_agent(lab):
    node, job = lab["n1"], HeldJob(lab, "n1")
    scope = f"muster-agent-{node.show('muster-agent', 'InvocationID')}.scope"
    assert (node.show(scope, "Delegate"), node.show(scope, "TasksMax")) == ("yes", "infinity")
    assert f"/job_{job.id}." in node.run(f"find /sys/fs/cgroup/system.slice/{scope} -type d")

    node.run("systemctl restart muster-agent; sinfo")
    node.run(f"kill -KILL {node.show('muster-agent', 'MainPID')}")
    wait_for("the restart", lambda: node.show("muster-agent", "NRestarts") == "1" and node.succeeds("sinfo"))
    assert node.show(scope, "ActiveState") == "active"
    job.finish()
    wait_for("the old scope to go", lambda: node.show(scope, "ActiveState") == "inactive")
    assert node.run("journalctl -t muster-agent | grep -c 'is serving'") == "3"


def test_a_unit_reads_its_settings(lab):
    lab["head2"].write("/etc/default/muster-agent", "MUSTER_LOG_FORMAT=json\nOPTIONS=--name head2\n")
    lab["head2"].run("systemctl restart muster-agent; journalctl --sync")
    assert lab["head2"].run("pgrep --list-full muster-agent").endswith(" --name head2")
    assert json.loads(lab["head2"].run("journalctl -t muster-agent --output cat --lines 1"))["level"]


def test_a_diskless_node_joins_at_each_boot_until_its_token_is_revoked(lab):
    def is_idle():
        return lab["head1"].run("sinfo --noheader --nodes d1 --format %t") == "idle"

    lab.boot("image")
    lab["image"].run("apt install ./muster{,-agent}_*.deb")
    follow(lab, "Diskless nodes")
    lab["image"].power_off()
    for _ in range(2):
        lab.boot("d1", image=lab["image"])
        wait_for("the node", is_idle)
        assert lab["head1"].run("srun --nodelist d1 hostname", "tester") == "d1"
        wait_for("the job to leave", is_idle)
        lab["d1"].power_off()
        wait_for("the node to be missed", lambda: not is_idle())

    (token,) = [it for it in json.loads(lab["head1"].run("muster token list --json")) if it["for"] == "d[1-64]"]
    lab["head1"].run(f"muster token revoke {token['id']}")
    lab.boot("d1", image=lab["image"])
    wait_for("the refusal", lambda: "been revoked" in lab["d1"].attempt("systemctl status muster-join").stdout)
    wait_for("the boot", lambda: lab["d1"].succeeds("systemctl is-active multi-user.target"))
    assert lab["d1"].show("muster-agent", "ActiveState") == "inactive"


def test_a_node_is_installed_from_the_tarball(lab, packages):
    lab.boot("n3")
    lab["n3"].run(f"cp {packages}/*.tar.gz /root")
    follow(lab, "The tarball", directory="/root")
    lab["n3"].run(lab["head1"].run("muster token create node n3"))
    assert lab["head1"].run("srun --nodelist n3 bash -c 'type -p srun'", "tester") == "/usr/local/bin/srun"
    lab["n3"].run("/root/muster-*/install muster-agent muster-controller; id muster; systemctl restart muster-agent")


def test_the_sandbox_has_room_for_the_sites_programs(lab):
    prolog = """#!/bin/sh
        echo $(id -un) $(/usr/local/bin/setuid-id -un) $(touch /srv/muster/x && echo wrote) $(sinfo -ho %P) \\
            >/var/log/muster/prolog-$SLURM_JOB_ID"""
    policy = 'function slurm_job_submit(job) job.comment = "seen" return slurm.SUCCESS end\n'
    policy += "function slurm_job_modify() return slurm.SUCCESS end\n"
    for head in HEADS:
        lab[head].write("/usr/local/bin/prolog", prolog, mode="755")
        lab[head].run("install --mode 4755 /usr/bin/id /usr/local/bin/setuid-id; install -d -o muster /srv/muster")
    lab["head1"].write("/etc/muster/job_submit.lua", policy)
    settings = "JobSubmitPlugins=lua\nPrologSlurmctld=/usr/local/bin/prolog\n"
    settings += "JobCompType=jobcomp/filetxt\nJobCompLoc=/var/log/muster/jobs\n"
    lab["head1"].run("cat >>/etc/muster/slurm.conf; scontrol reconfigure", stdin=settings)

    def on_heads(script):
        return "".join(lab[head].attempt(script).stdout for head in HEADS)

    def what_the_prolog_could_do():
        job = lab["head1"].run("sbatch --parsable --wait --nodelist n2 --wrap true", "tester")
        assert "Comment=seen" in lab["head1"].run(f"scontrol show job {job}")
        wait_for("the job's line", lambda: f"JobId={job} " in on_heads("cat /var/log/muster/jobs"))
        return on_heads(f"cat /var/log/muster/prolog-{job}").split()

    assert what_the_prolog_could_do() == ["muster", "muster", "main*"]
    follow(lab, "Other directories")
    restart_replicas(lab)
    assert what_the_prolog_could_do() == ["muster", "muster", "wrote", "main*"]
    follow(lab, "Mail and sudo")
    restart_replicas(lab)
    assert what_the_prolog_could_do() == ["muster", "root", "wrote", "main*"]


def test_an_upgrade_restarts_only_what_it_is_told_to(lab, newer):
    job, before = HeldJob(lab, "n2"), started(lab)
    lab["head1"].run("apt install --reinstall ./muster{-agent,-controller}_*.deb")
    assert started(lab) == before

    follow(lab, "Upgrading", directory=newer)
    assert all(time > before[daemon] for daemon, time in started(lab).items())
    versions = lab["head3"].run("dpkg-query --show muster muster-{agent,controller,slurm}")
    assert versions.count("+newer") == 4
    job.finish()


def test_prometheus_has_scraped_every_replica(lab):
    def ask(path):
        return json.loads(lab["head1"].run(f"curl --fail --globoff 'http://localhost:9090/api/v1/{path}'"))["data"]

    wait_for("three scrapes", lambda: len(ask("query?query=max_over_time(muster_ready[10m])==1")["result"]) == 3)
    assert ask("rules")["groups"]


def test_a_replica_is_back_after_a_power_cut_and_keeps_its_state_after_a_purge(lab):
    lab["head3"].power_off()
    lab.boot("head3", image=lab["head3"])
    lab["head3"].run("until muster status --check; do sleep 0.2; done")

    lab["head3"].run("apt purge muster-controller")
    assert not lab["head3"].succeeds("pgrep --uid muster")
    assert lab["head3"].run("find /etc/systemd/system/*.wants -name 'muster-*' -printf %f") == "muster-agent.service"
    lab["head3"].run("apt install ./muster-controller_*.deb; systemctl enable --now muster-controller")
    lab["head3"].run("until muster status --check; do sleep 0.2; done")
