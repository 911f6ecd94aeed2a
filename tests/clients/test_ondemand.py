"""The commands of Open OnDemand's Slurm adapter, with the answers read as strictly as it reads them."""

import grp
import os
import re
from datetime import datetime
from pathlib import Path

import pytest
from cluster import USER, add_account, attempt, run, wait_for, wait_for_state

UNIT, RECORD = "\x1f", "\x1e"
GROUP = grp.getgrgid(os.getgid()).gr_name
QUEUE_FIELDS = (
    "Account,JobID,BatchHost,MinCpus,NumCPUs,MinTmpDisk,NumNodes,EndTime,Dependency,Feature,ArrayJobID,GroupName,"
    "GroupID,OverSubscribe,Sockets,JobArrayID,Cores,Name,Threads,Comment,ArrayTaskID,TimeLimit,TimeLeft,MinMemory,"
    "TimeUsed,ReqNodes,NodeList,Command,Contiguous,QOS,Partition,PriorityLong,Reason,StartTime,StateCompact,State,"
    "UserName,UserID,Reservation,SubmitTime,WCKey,Licenses,ExcNodes,CoreSpec,Nice,SchedNodes,SCT,WorkDir,tres-alloc,"
    "tres-per-node"
)
HISTORY_FIELDS = (
    "User,Group,JobId,JobName,Elapsed,ReqMem,AllocCPUS,ReqCPUS,Timelimit,State,TotalCPU,MaxRSS,Partition,Submit,Start,"
    "End,ReqTRES"
)


class Adapter:
    def __init__(self, ending):
        self.ending = ending

    def call(self, *command, stdin=""):
        return run(*command, *self.ending, stdin=stdin)

    def submit(self, body, *options, export="NONE"):
        output = self.call("sbatch", *options, "--export", export, "--parsable", stdin=f"#!/bin/bash\n{body}\n")
        return str(int(output.strip().split(";")[0]))

    def jobs(self, *selection):
        fields = "".join(f"{name}:{UNIT}," for name in QUEUE_FIELDS.split(","))
        output = self.call("squeue", "--all", "--states=all", "--noconvert", "-O", fields, *selection)
        _header, *records, rest = output.split(f"{UNIT}\n")
        assert rest == ""
        return [record_of(QUEUE_FIELDS, record) for record in records]

    def history(self, *selection):
        output = self.call("sacct", "-P", "--delimiter", UNIT, "-n", "--units", "G", "-o", HISTORY_FIELDS, *selection)
        return [record_of(HISTORY_FIELDS, line) for line in output.splitlines()]


@pytest.fixture(params=[[], ["-M", "local"]], ids=["unnamed", "named"])
def adapter(request, monkeypatch):
    """With a cluster's name configured, it comes after the operands."""
    monkeypatch.setenv("SLURM_TIME_FORMAT", "%Y-%m-%dT%H:%M:%S%z")
    return Adapter(request.param)


def record_of(fields, text):
    return dict(zip(fields.split(","), text.split(UNIT), strict=True))


def assert_has(record, wanted):
    assert {name: record[name] for name in wanted} == wanted


def instant(text):
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S%z")


def count_gpus(gres):
    return sum(map(int, re.findall(r"gpu[^(,]*[:=](\d+)", gres)))


def test_a_job_is_submitted_listed_and_found_in_history(adapter, gate, tmp_path):
    add_account("physics")
    run(
        "scontrol",
        "create",
        "reservation",
        "Reservation=class",
        "StartTime=now",
        "Duration=120",
        "Nodes=n2",
        f"Users={USER}",
    )
    work = tmp_path / "session"
    work.mkdir()
    (work / "in").write_text("hello\n")
    name = "sys/dashboard/sys/jupyter notebook with a name that no column would hold"
    options = {
        "-D": work,
        "--mail-user": "one@example.org,two@example.org",
        "--mail-type": "ALL",
        "-J": name,
        "-i": work / "in",
        "-o": work / "out",
        "-e": work / "err",
        "--reservation": "class",
        "-p": "main",
        "--priority": "7",
        "--begin": "2020-01-01T00:00:00",
        "-A": "physics",
        "-t": "01:00:00",
        "--qos": "physics",
        "--gpus-per-node": "1",
        "-n": "2",
    }
    words = [word for option in options.items() for word in option]
    job = adapter.submit(f"cat; echo oops >&2; {gate.shell('')}", "--no-requeue", *words)
    gate.wait_for_arrivals(1)

    [listed] = adapter.jobs("-j", job)
    assert_has(listed, {"JobID": job, "JobArrayID": job, "ArrayJobID": job, "ArrayTaskID": "N/A", "Name": name})
    assert_has(listed, {"UserName": USER, "UserID": str(os.getuid()), "GroupName": GROUP, "GroupID": str(os.getgid())})
    assert_has(listed, {"Account": "physics", "QOS": "physics", "Partition": "main", "Reservation": "class"})
    assert_has(listed, {"StateCompact": "R", "State": "RUNNING", "Reason": "None", "PriorityLong": "7", "Nice": "0"})
    assert_has(listed, {"NodeList": "n2", "BatchHost": "n2", "NumNodes": "1", "NumCPUs": "2", "MinCpus": "1"})
    assert_has(listed, {"MinMemory": "100M", "MinTmpDisk": "0", "TimeLimit": "1:00:00", "WorkDir": str(work)})
    assert_has(listed, dict.fromkeys(["Dependency", "Feature", "Comment", "WCKey", "Licenses", "SchedNodes"], "(null)"))
    assert_has(listed, {"Sockets": "*", "Cores": "*", "Threads": "*", "SCT": "*:*:*", "CoreSpec": "N/A"})
    assert_has(listed, {"ReqNodes": "", "ExcNodes": "", "Command": "(null)", "Contiguous": "0", "OverSubscribe": "OK"})
    assert "cpu=2" in listed["tres-alloc"].split(",")
    assert count_gpus(listed["tres-per-node"]) == 1
    assert re.fullmatch(r"\d+:\d\d", listed["TimeUsed"])
    assert instant(listed["SubmitTime"]) <= instant(listed["StartTime"])
    assert (instant(listed["EndTime"]) - instant(listed["StartTime"])).total_seconds() == 3600

    gate.open()
    wait_for_state(job, "COMPLETED")
    assert ((work / "out").read_text(), (work / "err").read_text()) == ("hello\n", "oops\n")

    whole, batch = wait_for("the job's history", lambda: (rows := adapter.history("-j", job))[1:] and rows)
    assert_has(whole, {"JobId": job, "JobName": name, "User": USER, "Group": GROUP, "State": "COMPLETED"})
    assert_has(
        whole, {"AllocCPUS": "2", "ReqCPUS": "2", "ReqMem": "0.20G", "Timelimit": "01:00:00", "Partition": "main"}
    )
    assert instant(whole["Submit"]) <= instant(whole["Start"]) <= instant(whole["End"])
    assert batch["JobId"] == f"{job}.batch"
    window = ["--allocations", "-S", "2020-01-01", "-E", "now"]
    assert [row["JobId"] for row in adapter.history(*window, "--state", "CD,F")] == [job]
    assert adapter.history(*window, "--state", "F,TO") == []


def test_the_environment_is_passed_as_asked(adapter, monkeypatch):
    monkeypatch.setenv("NAMED", "named")
    monkeypatch.setenv("OTHER", "other")
    wanted = {"NONE": "/", "NAMED": "named/", "ALL": "named/other", "ALL,NAMED": "named/other"}
    jobs = {export: adapter.submit('printf "$NAMED/$OTHER"', export=export) for export in wanted}
    for export, job in jobs.items():
        wait_for_state(job, "COMPLETED")
        assert Path(f"slurm-{job}.out").read_text() == wanted[export]


def test_jobs_are_held_released_chained_and_deleted(adapter):
    def reason(job):
        [listed] = adapter.jobs("-j", job)
        return listed["StateCompact"], listed["Reason"]

    good, bad = adapter.submit("true", "-H", "--requeue"), adapter.submit("false", "-H")
    last = adapter.submit("true", "-d", f"after:{good}:{bad},afterok:{good},afternotok:{bad},afterany:{bad}")
    unwanted = adapter.submit("true", "--begin", f"{datetime.now().year + 1}-12-31T00:00:00")
    assert [reason(good), reason(last), reason(unwanted)] == [
        ("PD", "JobHeldUser"),
        ("PD", "Dependency"),
        ("PD", "BeginTime"),
    ]
    adapter.call("scontrol", "hold", unwanted)
    assert reason(unwanted)[1].startswith("JobHeld")
    adapter.call("scancel", unwanted)
    adapter.call("scontrol", "release", good)
    adapter.call("scontrol", "release", bad)
    wait_for_state(last, "COMPLETED")
    states = {listed["JobID"]: listed["StateCompact"] for listed in adapter.jobs("-u", USER)}
    assert states == {good: "CD", bad: "F", last: "CD", unwanted: "CA"}


def test_an_arrays_tasks_are_listed_under_its_id(adapter, gate):
    array = adapter.submit(gate.shell(""), "-a", "1-4%2")
    gate.wait_for_arrivals(2)
    tasks = {task["JobArrayID"]: (task["ArrayJobID"], task["StateCompact"]) for task in adapter.jobs("-j", array)}
    assert tasks == {f"{array}_1": (array, "R"), f"{array}_2": (array, "R"), f"{array}_[3-4%2]": (array, "PD")}
    assert [task["ArrayTaskID"] for task in adapter.jobs("-j", f"{array}_2")] == ["2"]


def test_a_job_that_is_gone_gives_the_error_that_means_so(adapter):
    assert adapter.jobs() == []
    for command in [["squeue", "--all", "--states=all", "-j"], ["scontrol", "hold"], ["scontrol", "release"]]:
        result = attempt(*command, "999", *adapter.ending)
        assert result.returncode != 0
        assert "Invalid job id specified" in result.stderr
    adapter.call("scancel", "999")


def test_a_session_is_not_taken_for_over_when_the_leader_dies(adapter, cluster, gate):
    job = adapter.submit(gate.shell(""))
    gate.wait_for_arrivals(1)
    with cluster.leader_killed():
        assert [listed["StateCompact"] for listed in adapter.jobs("-j", job)] == ["R"]
    adapter.call("scancel", job)
    wait_for_state(job, "CANCELLED")


def test_the_partitions_and_accounts_are_described(adapter):
    def pairs(line):
        return dict(re.fullmatch(r"(\w+)=(.+)", word).groups() for word in line.split())

    partitions = {
        it["PartitionName"]: it for it in map(pairs, adapter.call("scontrol", "show", "part", "-o").splitlines())
    }
    assert sorted(partitions) == ["main", "urgent"]
    assert_has(partitions["main"], {"AllowAccounts": "ALL", "AllowQos": "ALL"})
    assert partitions["urgent"]["DenyAccounts"] == "guests"
    resources = dict(item.split("=") for item in partitions["main"]["TRES"].split(","))
    assert_has(resources, {"cpu": "8", "mem": "16000M", "node": "2"})

    add_account("physics")
    query = ["-nP", "show", "users", "withassoc", "format=account,qos", "where", f"user={USER}", "cluster=local"]
    accounts = dict(line.split("|") for line in run("sacctmgr", *query).splitlines())
    assert accounts["physics"] == "normal,physics"


def test_the_nodes_and_their_use_are_described(adapter, gate):
    adapter.submit(gate.shell(""), "--gpus-per-node", "1", "-n", "3")
    gate.wait_for_arrivals(1)

    assert adapter.call("sinfo", "-aho %F/%C").strip() == "1/1/0/2/3/5/0/8"

    lines = adapter.call("sinfo", "-ahNO", "nodehost:100,gres:512,gresused:512,statelong").splitlines()
    nodes = [line.split() for line in dict.fromkeys(lines)]
    assert [(count_gpus(has), count_gpus(used), state) for _, has, used, state in nodes] == [
        (0, 0, "idle"),
        (2, 1, "mixed"),
    ]

    first, *records = adapter.call("sinfo", "-ho", f"{RECORD}%c{UNIT}%n{UNIT}%f").split(RECORD)
    assert first == ""
    described = [record.strip().split(UNIT) for record in records]
    assert sorted((cpus, features) for cpus, _host, features in described) == [("4", "big"), ("4", "fast,big")]
