"""Each test has a cluster and a working directory of its own."""

import os
from pathlib import Path

import pytest
from cluster import Cluster
from gate import Gate

HERE = Path(__file__).parent
BINARIES = Path(os.environ.get("MUSTER_BIN_DIR", HERE / "../../target/debug")).resolve()
# Settings of the caller's that would change what the commands or the clients do.
FOREIGN = ("SLURM", "SBATCH_", "SRUN_", "SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_", "SUBMITIT_", "SNAKEMAKE_", "XDG_")


@pytest.fixture(autouse=True)
def cluster(tmp_path, tmp_path_factory, monkeypatch):
    for name in [name for name in os.environ if name.startswith(FOREIGN)]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    # Jobs import the functions that they are given from the tests' modules.
    monkeypatch.setenv("PYTHONPATH", str(HERE))

    cluster = Cluster(BINARIES / "muster", tmp_path_factory.mktemp("cluster"))
    for name, value in cluster.up(HERE / "slurm.conf").items():
        monkeypatch.setenv(name, value)
    yield cluster
    cluster.down()
    # pytest shows these only if the test has failed.
    print(cluster.logs())


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)
