"""Snakemake with its Slurm executor. Each of its jobs starts a step, with few of Slurm's variables left."""

import csv
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml
from cluster import PATIENCE_SECONDS, add_account, queue, run, wait_for

SNAKEFILE = """
rule total:
    input: expand("{{sample}}.txt", sample={samples!r})
    output: "total.txt"
    localrule: {total_is_local}
    shell: "cat {{input}} >{{output}}"

rule sample:
    output: "{{sample,[a-z]}}.txt"
    threads: 2
    resources: mem_mb=1000, runtime=20
    shell: {command!r}
"""
REPORT = "echo {wildcards.sample} $SLURM_CPUS_PER_TASK >{output}"


@contextmanager
def snakemake(command, *options, samples="ab", total_is_local=True, status=0):
    """Runs the workflow during the body, and then waits for it to exit with `status`."""
    Path("Snakefile").write_text(
        SNAKEFILE.format(samples=list(samples), total_is_local=total_is_local, command=command)
    )
    always = ["--executor=slurm", "--jobs=4", "--slurm-init-seconds-before-status-checks=1"]
    with Path("snakemake.log").open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "snakemake", *always, *options], stdout=output, stderr=subprocess.STDOUT
        )
    try:
        yield process
        assert process.wait(PATIENCE_SECONDS) == status
    finally:
        process.kill()
        process.wait()
        print(log())


def log():
    return Path("snakemake.log").read_text()


def total():
    return Path("total.txt").read_text().splitlines()


def test_a_workflow_runs_with_no_settings_and_reports_its_efficiency():
    # With an earlier job in history, a wrong answer to its guess at the account would stop it.
    run("sbatch", "--wait", "--job-name=earlier", "--wrap=true")
    with snakemake(REPORT, "--slurm-efficiency-report", total_is_local=False):
        pass
    assert total() == ["a 2", "b 2"]
    assert "Unable to guess SLURM account" in log()
    assert sorted(queue("%k|%P|%C|%T")[1:]) == [
        "rule_sample_wildcards_a|main|2|COMPLETED",
        "rule_sample_wildcards_b|main|2|COMPLETED",
        "rule_total|main|1|COMPLETED",
    ]

    [report] = Path().glob("efficiency_report_*.csv")
    steps = {row["RuleName"]: row for row in csv.DictReader(report.read_text().splitlines())}
    assert sorted(steps) == ["rule_sample_wildcards_a", "rule_sample_wildcards_b", "rule_total"]
    step = steps["rule_sample_wildcards_a"]
    assert (step["NCPUS"], float(step["RequestedMem_MB"])) == ("2", 1000)
    assert float(step["TotalCPU_sec"]) > 0
    assert float(step["MaxRSS_MB"]) > 0


def test_resources_reach_a_job_that_is_passed_as_a_script():
    add_account("physics")
    resources = ["slurm_account=physics", "slurm_partition=urgent", "constraint=big", "gpu=1", "clusters=local"]
    options = ["--slurm-pass-command-as-script", "--slurm-qos=physics", "--default-resources", *resources]
    with snakemake("echo $SLURM_GPUS_ON_NODE >{output}", *options, samples="a"):
        pass
    assert total() == ["1"]
    assert queue("%a|%q|%P|%f|%m|%l|%N") == ["physics|physics|urgent|big|1000M|20:00|n2"]


def test_an_array_is_followed_with_squeue():
    # The plugin makes every task wait for the first one's output too.
    options = ["--slurm-array-jobs=sample", "--slurm-status-command=squeue", f"--latency-wait={PATIENCE_SECONDS}"]
    with snakemake("echo $SLURM_ARRAY_TASK_ID >{output}", *options):
        pass
    assert sorted(total()) == ["1", "2"]
    assert sorted(queue("%i %T")) == ["1_1 COMPLETED", "1_2 COMPLETED"]
    assert "Falling back to 'sacct'" not in log()


def test_a_failed_job_stops_the_workflow():
    with snakemake("exit 3", samples="a", status=1):
        pass
    assert "SLURM-job '1' failed, SLURM status is: 'FAILED'" in log()
    assert "Failed to retrieve jobstep reason" not in log()


def test_an_interrupt_cancels_the_jobs(gate):
    with snakemake(gate.shell("{wildcards.sample}"), status=1) as process:
        gate.wait_for_arrivals(2)
        wait_for("Snakemake to know its jobs", lambda: log().count("has been submitted") == 2)
        process.send_signal(signal.SIGINT)
    wait_for("the jobs to be cancelled", lambda: queue("%T") == ["CANCELLED"] * 2)


def test_a_workflow_outlives_the_leader(cluster, gate):
    with snakemake(f"{gate.shell('{wildcards.sample}')}; {REPORT}", total_is_local=False):
        gate.wait_for_arrivals(2)
        assert queue("%T") == ["RUNNING"] * 2
        with cluster.leader_killed():
            gate.open()
    assert total() == ["a 2", "b 2"]
    assert gate.arrivals() == ["a", "b"]
    assert queue("%T") == ["COMPLETED"] * 3


def test_the_generator_of_partition_files_reads_the_limits():
    printed = run(sys.executable, "-m", "snakemake_executor_plugin_slurm.cli", "local")
    common = {"cluster": "local", "max_threads": 4, "max_gpu": 2}
    assert yaml.safe_load(printed)["partitions"] == {"main": common, "urgent": {**common, "max_runtime": "00:30:00"}}
