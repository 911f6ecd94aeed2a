"""submitit's AutoExecutor, which must find out for itself that it is on Slurm."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
import submitit
from cluster import add_account, partition_down, queue, run, wait_for, wait_for_state
from gate import square
from submitit.core.utils import FailedJobError


@pytest.fixture
def executor():
    # Its memory of finished jobs is shared, and every cluster counts from 1.
    submitit.SlurmJob.watcher.clear()
    executor = submitit.AutoExecutor(folder="logs")
    assert executor.cluster == "slurm"
    executor.update_parameters(timeout_min=60)
    return executor


def state(job):
    return job.get_info(mode="force").get("State")


def wait_until_seen(job, wanted):
    wait_for(f"submitit to see {job.job_id} as {wanted}", lambda: state(job) == wanted)


def describe_task():
    task = submitit.JobEnvironment()
    print(f"this is rank {task.global_rank}")
    return task.global_rank, task.local_rank, task.node, task.num_tasks, task.num_nodes, task.hostnames


class Training(submitit.helpers.Checkpointable):
    """Counts its runs in memory, so only a checkpoint can carry the count over."""

    runs = 0

    def __call__(self, gate):
        self.runs += 1
        Path("pid").write_text(str(os.getpid()))
        gate.pass_through(f"run {self.runs}")
        return self.runs, os.environ.get("SLURM_RESTART_COUNT")


def test_a_function_runs_once_for_each_task(executor):
    executor.update_parameters(nodes=2, tasks_per_node=2)
    job = executor.submit(describe_task)
    assert job.results() == [(rank, rank % 2, rank // 2, 4, 2, ["n1", "n2"]) for rank in range(4)]
    wait_until_seen(job, "COMPLETED")
    assert job.get_info()["NodeList"] == "n[1-2]"
    for rank in range(4):
        assert job.task(rank).stdout().count("this is rank") == 1
        assert f"this is rank {rank}\n" in job.task(rank).stdout()


def test_optional_parameters_reach_the_job(executor):
    add_account("physics")
    first = executor.submit(int)
    executor.update_parameters(
        name="fine tuning",
        cpus_per_task=2,
        gpus_per_node=1,
        mem_gb=0.5,
        slurm_partition="main",
        slurm_account="physics",
        slurm_qos="physics",
        slurm_comment="it's a test",
        slurm_constraint="big",
        slurm_exclude="n1",
        slurm_dependency=f"afterok:{first.job_id}",
        slurm_mail_type="FAIL",
        slurm_mail_user="nobody",
    )
    job = executor.submit(os.getenv, "SLURM_GPUS_ON_NODE")
    assert job.result() == "1"
    shown = queue("%j|%C|%m|%l|%a|%q|%k|%f|%w|%N", "--jobs", job.job_id)
    assert shown == ["fine tuning|2|512M|1:00:00|physics|physics|it's a test|big|submitit|n2"]


def test_an_exception_comes_back(executor):
    job = executor.submit(divmod, 1, 0)
    with pytest.raises(FailedJobError, match="ZeroDivisionError"):
        job.result()
    wait_until_seen(job, "FAILED")


def test_a_waiting_job_is_cancelled(executor):
    with partition_down():
        job = executor.submit(int)
        assert state(job) == "PENDING"
        job.cancel()
    assert job.done(force_check=True)
    assert job.state.startswith("CANCELLED")


@pytest.mark.parametrize("failover", [False, True], ids=["steady", "failover"])
def test_an_array(executor, cluster, gate, failover):
    executor.update_parameters(slurm_array_parallelism=2)
    jobs = executor.map_array(square, range(5), [gate] * 5)
    assert gate.wait_for_arrivals(2) == ["0", "1"]
    with cluster.leader_killed() if failover else contextlib.nullcontext():
        late = executor.submit(square, 5, gate)
        assert [state(job) for job in jobs] == ["RUNNING"] * 2 + ["PENDING"] * 3
    gate.open()
    assert [job.result() for job in [*jobs, late]] == [0, 1, 4, 9, 16, 25]
    for job in [*jobs, late]:
        wait_until_seen(job, "COMPLETED")
    assert gate.arrivals() == ["0", "1", "2", "3", "4", "5"]


def test_a_running_function_outlives_the_leader(executor, cluster, gate):
    job = executor.submit(square, 7, gate)
    gate.wait_for_arrivals(1)
    with cluster.leader_killed():
        gate.open()
        assert job.result() == 49
        wait_until_seen(job, "COMPLETED")
    assert gate.arrivals() == ["7"]


def wait_until_requeued(job):
    """submitit never looks again at a job that it has once taken for finished."""

    def is_pending():
        assert not job.done(force_check=True), f"{job.state}\n{job.stderr()}"
        return queue("%T", "--jobs", job.job_id) == ["PENDING"]

    wait_for(f"job {job.job_id} to return to the queue", is_pending)


def assert_resumes(job, gate):
    assert gate.wait_for_arrivals(2) == ["run 1", "run 2"]
    gate.open()
    assert job.result() == (2, "1")
    wait_until_seen(job, "COMPLETED")
    assert job.stdout().count("Starting with") == 2, "the second run must append to the log"


def test_a_job_checkpoints_before_its_time_limit(executor, gate):
    executor.update_parameters(slurm_signal_delay_s=30 * 60)
    job = executor.submit(Training(), gate)
    gate.wait_for_arrivals(1)
    with partition_down():
        run("scontrol", "update", f"JobId={job.job_id}", "TimeLimit=30")
        wait_until_requeued(job)
        run("scontrol", "update", f"JobId={job.job_id}", "TimeLimit=60")
    assert_resumes(job, gate)


def test_an_array_task_checkpoints_and_is_requeued_alone(executor, gate):
    with executor.batch():
        other = executor.submit(int, "3")
        job = executor.submit(Training(), gate)
    gate.wait_for_arrivals(1)
    wait_for_state(other.job_id, "COMPLETED")
    with partition_down():
        job._interrupt()
        wait_until_requeued(job)
    assert_resumes(job, gate)
    assert (other.result(), other.stdout().count("Starting with")) == (3, 1)


def test_a_job_requeues_itself_while_there_is_no_leader(executor, cluster, gate):
    job = executor.submit(Training(), gate)
    gate.wait_for_arrivals(1)
    with cluster.leader_killed():
        # scancel would wait for the next leader.
        os.kill(int(Path("pid").read_text()), signal.SIGUSR2)
        assert_resumes(job, gate)


def preempt_everything():
    run("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")


def test_a_preempted_job_checkpoints(executor, gate):
    job = executor.submit(Training(), gate)
    gate.wait_for_arrivals(1)
    with partition_down():
        preempt_everything()
        wait_until_requeued(job)
    assert_resumes(job, gate)


def test_a_preempted_job_that_has_had_its_signal_has_its_grace_time(executor, gate):
    # This one goes to the script alone, at once, and does nothing there.
    executor.update_parameters(slurm_additional_parameters={"signal": "B:CONT@3600"})
    job = executor.submit(square, 7, gate)
    gate.wait_for_arrivals(1)
    # The job could not start again, so the result is that of the run that was preempted.
    with partition_down():
        preempt_everything()
        wait_for("the warning", lambda: "Bypassing signal SIGTERM" in job.stderr())
        assert queue("%T", "--jobs", job.job_id) == ["RUNNING"]
        gate.open()
        assert job.result() == 49
