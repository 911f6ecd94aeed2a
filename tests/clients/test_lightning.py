"""The variables that PyTorch Lightning reads, and its way of requeueing. Lightning itself would bring all of torch."""

from pathlib import Path

import pytest
from cluster import run, wait_for_state

NAMES = ["PROCID", "LOCALID", "NODEID", "NTASKS", "NTASKS_PER_NODE", "NNODES", "JOB_ID", "JOB_NAME", "NODELIST"]
REPORT = f"echo $SLURMD_NODENAME {' '.join(f'$SLURM_{name}' for name in NAMES)}"


def submit(body, *options):
    return run("sbatch", "--parsable", "--output=out", *options, stdin=f"#!/bin/bash\n{body}\n").strip()


@pytest.mark.parametrize("nodes", [["--nodes=2"], ["--nodes=2", "--nodelist=n2,n1"]], ids=" ".join)
def test_each_task_knows_its_rank_and_where_rank_zero_is(nodes):
    job = submit(f"srun sh -c '{REPORT}'", "--job-name=train", "--ntasks-per-node=2", *nodes)
    wait_for_state(job, "COMPLETED")
    tasks = sorted(line.split() for line in Path("out").read_text().splitlines())
    common = ["4", "2", "2", job, "train", "n[1-2]"]
    assert tasks == [[f"n{rank // 2 + 1}", str(rank), str(rank % 2), str(rank // 2), *common] for rank in range(4)]


def test_a_shell_is_named_so_that_lightning_keeps_out():
    assert run("srun", "--ntasks=1", "bash", "-c", "echo $SLURM_JOB_NAME") == "bash\n"
    assert run("salloc", "--ntasks=1", "bash", "-c", "echo $SLURM_JOB_NAME") == "interactive\n"


def test_tasks_per_node_is_unset_unless_it_was_asked_for():
    """Lightning refuses a value that differs from its count of devices, or is no plain number."""
    job = submit("srun sh -c 'echo $SLURM_NTASKS ${SLURM_NTASKS_PER_NODE-unset}'", "--ntasks=1")
    wait_for_state(job, "COMPLETED")
    assert Path("out").read_text() == "1 unset\n"


@pytest.mark.parametrize(
    ("options", "own_id"),
    [([], "$SLURM_JOB_ID"), (["--array=3"], "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID")],
    ids=["job", "array"],
)
def test_rank_zero_requeues_the_job_and_learns_that_it_did(gate, options, own_id):
    Path("train.sh").write_text(f"""
        trap : TERM
        trap '[ $SLURM_PROCID != 0 ] || {{ scontrol requeue {own_id}; echo $? >status; }}; exit' USR1
        {gate.shell("run ${SLURM_RESTART_COUNT:-0}")}
    """)
    job = submit("srun bash train.sh", "--nodes=2", "--ntasks-per-node=1", *options)
    gate.wait_for_arrivals(2)
    run("scancel", "--signal=USR1", job)
    assert gate.wait_for_arrivals(4) == ["run 0", "run 0", "run 1", "run 1"]
    assert Path("status").read_text() == "0\n"
    gate.open()
    wait_for_state(job, "COMPLETED")
