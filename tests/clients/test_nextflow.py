"""The commands of Nextflow's Slurm executor, with the answers read as strictly as it reads them."""

import re
from pathlib import Path

import pytest
from cluster import USER, add_account, queue, run, wait_for

KNOWN_STATES = {"PD", "R", "CA", "CF", "CG", "CD", "F", "TO", "NF", "S", "ST", "PR", "BF"}


def script(body, *directives):
    """Values follow a blank, and not `=`."""
    always = ["-J nf-ALIGN_(1)", "--no-requeue", "--signal B:USR2@30"]
    return "".join(["#!/bin/bash\n", *(f"#SBATCH {line}\n" for line in [*always, *directives]), body, "\n"])


def job_id(output):
    match = re.fullmatch(r"Submitted batch job (\d+)", output.strip())
    assert match, output
    return match[1]


def submit(body, *directives):
    Path(".command.run").write_text(script(body, *directives))
    return job_id(run("sbatch", ".command.run"))


def states(*selection):
    output = run("squeue", "--noheader", "-o", "%i %t", "-t", "all", *(selection or ["-u", USER]))
    # A leading blank would make a third column.
    found = dict(re.split(r"\s+", line) for line in output.splitlines())
    assert set(found.values()) <= KNOWN_STATES
    return found


def wait_for_states(wanted):
    wait_for(f"the states {wanted}", lambda: states() == wanted)


def test_a_task_gets_what_its_header_asks_for(tmp_path):
    add_account("physics")
    directives = [f"-o {tmp_path}/.command.log", "-c 2", "-t 00:20:00", "--mem 1024M", "-p urgent", "-A physics"]
    job = submit("echo out; echo err >&2; pwd", *directives)
    wait_for_states({job: "CD"})
    assert Path(".command.log").read_text() == f"out\nerr\n{tmp_path}\n"
    assert queue("%j|%C|%l|%m|%P|%a") == ["nf-ALIGN_(1)|2|20:00|1G|urgent|physics"]
    assert "Requeue=0" in run("scontrol", "show", "job", job).split()


def test_a_script_can_come_on_standard_input():
    job = job_id(run("sbatch", stdin=script("echo $SLURM_MEM_PER_CPU", "-o .command.log", "--mem-per-cpu 512M")))
    wait_for_states({job: "CD"})
    assert Path(".command.log").read_text() == "512\n"


@pytest.mark.parametrize("selection", [["-u", USER], ["-p", "main", "-u", USER], ["--only-job-state"]], ids=" ".join)
def test_polling_shows_jobs_in_every_state(gate, selection):
    done, failed = submit("true"), submit("false")
    running, suspended, cancelled = (submit(gate.shell("")) for _ in range(3))
    waiting = submit("true", "--hold")
    gate.wait_for_arrivals(3)
    run("scontrol", "suspend", suspended)
    run("scancel", cancelled)
    wanted = {done: "CD", failed: "F", running: "R", suspended: "S", cancelled: "CA", waiting: "PD"}
    wait_for_states(wanted)
    assert states(*selection) == wanted


def test_an_arrays_tasks_are_named_by_index_and_cancelled_together(gate):
    array = submit(gate.shell("$SLURM_ARRAY_TASK_ID"), "--array 0-2", "-o /dev/null")
    tasks = [f"{array}_{index}" for index in gate.wait_for_arrivals(3)]
    assert states() == states("--only-job-state") == dict.fromkeys(tasks, "R")
    run("scancel", *tasks[:2])
    gate.open()
    wait_for_states(dict(zip(tasks, ["CA", "CA", "CD"], strict=True)))


def test_the_wrapper_is_warned_before_the_time_limit(gate):
    # The last --signal counts. With this one the warning can be brought on without waiting.
    job = submit(f"trap 'exit 140' USR2; {gate.shell('')}", "-t 01:00:00", "--signal B:USR2@1800")
    gate.wait_for_arrivals(1)
    run("scontrol", "update", f"JobId={job}", "TimeLimit=30")
    wait_for_states({job: "F"})
    assert "ExitCode=140:0" in run("scontrol", "show", "job", job).split()


def test_no_job_goes_missing_with_the_leader(cluster, gate):
    """Nextflow fails a task that is in no listing and has left no exit code."""
    first = submit(gate.shell("first"))
    gate.wait_for_arrivals(1)
    with cluster.leader_killed():
        assert states() == {first: "R"}
        second = submit(gate.shell("second"))
        assert set(states()) == {first, second}
    gate.open()
    wait_for_states({first: "CD", second: "CD"})
    assert gate.arrivals() == ["first", "second"]
