"""dask-jobqueue's SLURMCluster and SLURMRunner."""

import os
import sys
from pathlib import Path

import pytest
from cluster import PATIENCE_SECONDS, add_account, queue, run, wait_for
from dask_jobqueue import SLURMCluster
from distributed import Client
from gate import square

# Dask serves HTTP even without a dashboard, and would do so on every interface.
LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}

RUNNER = f"""
from dask_jobqueue.slurm import SLURMRunner
from distributed import Client

with SLURMRunner(scheduler_options={LOOPBACK}, worker_options={LOOPBACK}) as runner, Client(runner) as client:
    client.wait_for_workers(runner.n_workers)
    print("workers:", sorted(client.run(lambda dask_worker: dask_worker.name).values()))
    print("sum:", sum(client.gather(client.map(abs, range(-4, 0)))))
"""


@pytest.fixture
def pool():
    add_account("physics")
    with SLURMCluster(
        queue="main",
        account="physics",
        cores=2,
        processes=1,
        memory="2GiB",
        walltime="00:30:00",
        log_directory="logs",
        local_directory="scratch",
        death_timeout=PATIENCE_SECONDS,
        scheduler_options=LOOPBACK,
        worker_extra_args=["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"],
    ) as pool:
        yield pool


@pytest.fixture
def client(pool):
    with Client(pool, timeout=PATIENCE_SECONDS) as client:
        yield client


def jobs_of_workers(client, count):
    client.wait_for_workers(count, timeout=PATIENCE_SECONDS)
    return sorted(client.run(os.getenv, "SLURM_JOB_ID").values())


def wait_for_jobs_to_end():
    # A worker is told to leave as well as cancelled, and either may come first.
    wait_for("the jobs to end", lambda: set(queue("%T")) <= {"CANCELLED", "COMPLETED"})


def test_workers_are_jobs_that_come_and_go(pool, client, gate):
    pool.scale(jobs=2)
    assert jobs_of_workers(client, 2) == ["1", "2"]
    assert sorted(worker.job_id for worker in pool.workers.values()) == ["1", "2"]
    assert queue("%j|%P|%a|%C|%m|%l|%T") == ["dask-worker|main|physics|2|2G|30:00|RUNNING"] * 2
    assert "Start worker at" in Path("logs/dask-worker-1.err").read_text()

    gate.open()
    assert client.gather(client.map(square, range(8), gate=gate)) == [0, 1, 4, 9, 16, 25, 36, 49]

    pool.scale(0)
    wait_for_jobs_to_end()


def test_workers_outlive_the_leader_and_more_join(pool, client, cluster, gate):
    pool.scale(jobs=1)
    assert jobs_of_workers(client, 1) == ["1"]
    futures = client.map(square, range(2), gate=gate)
    gate.wait_for_arrivals(2)
    with cluster.leader_killed():
        pool.scale(jobs=2)
        assert jobs_of_workers(client, 2) == ["1", "2"]
    futures += client.map(square, range(2, 6), gate=gate)
    gate.wait_for_arrivals(4)
    gate.open()
    assert client.gather(futures) == [0, 1, 4, 9, 16, 25]
    assert gate.arrivals() == ["0", "1", "2", "3", "4", "5"]
    assert queue("%T") == ["RUNNING"] * 2

    client.close()
    pool.close()
    wait_for_jobs_to_end()


def test_a_runner_gives_each_task_of_a_step_its_role():
    Path("runner.py").write_text(RUNNER)
    output = run("srun", "--nodes=2", "--ntasks=4", sys.executable, "runner.py")
    assert output.splitlines() == ["workers: [2, 3]", "sum: 10"]
