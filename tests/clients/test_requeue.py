"""submitit and Lightning run `scontrol requeue` inside the job, so its answer races with the job's SIGTERM."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from cluster import PATIENCE_SECONDS, run


@pytest.mark.parametrize(
    ("variables", "status"),
    [
        ({"SLURM_JOB_ID": "1"}, 0),
        ({"SLURM_JOB_ID": "2", "SLURM_ARRAY_JOB_ID": "1"}, 0),
        ({"SLURM_JOB_ID": "2"}, -signal.SIGTERM),
    ],
    ids=["own job", "own array", "other job"],
)
def test_only_a_requeue_of_its_own_job_outlives_sigterm(gate, variables, status):
    run("sbatch", "--array=0", f"--wrap={gate.shell('')}")
    gate.wait_for_arrivals(1)

    # A socket that never answers keeps the command waiting. It then tries again, and finds the agent there.
    path = Path("agent.sock")
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(path))
        silent.listen()
        silent.settimeout(PATIENCE_SECONDS)
        environment = {**os.environ, **variables, "MUSTER_SOCKET": str(path)}
        scontrol = subprocess.Popen(["scontrol", "requeue", "1_0"], env=environment)
        with silent.accept()[0]:
            scontrol.terminate()
            path.unlink()
            path.symlink_to(os.environ["MUSTER_SOCKET"])
    assert scontrol.wait(PATIENCE_SECONDS) == status
