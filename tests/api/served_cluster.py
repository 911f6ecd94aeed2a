"""A cluster of `muster dev` that knows its replicas' HTTP ports, and can kill and restart them."""

import json
import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from cluster import Cluster, run, wait_for
from rest_client import Api

ROOT = Path(__file__).resolve().parents[2]
BINARIES = Path(os.environ.get("MUSTER_BIN_DIR", ROOT / "target/debug")).resolve()
# Settings of the caller's that would change what the commands or the daemons do.
FOREIGN = ("SLURM", "SBATCH_", "SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_", "MUSTER_LOG")


def new_token(*settings: str) -> str:
    name, _, token = run("scontrol", "token", *settings).removesuffix("\n").partition("=")
    assert name == "SLURM_JWT"
    return token


class ServedCluster(Cluster):
    def __init__(self, directory: Path) -> None:
        super().__init__(BINARIES / "muster", directory)
        replicas = json.loads(run(self.muster, "status", "--json"))["replicas"]
        self.addresses = {replica["name"]: replica["http"].removeprefix("http://") for replica in replicas}
        self.token = new_token("lifespan=86400")

    def api(self, replica: str, token: str | None = None) -> Api:
        return Api(self.addresses[replica], token or self.token)

    def leader(self) -> str:
        return wait_for("a leader", self._leader)

    def followers(self) -> list[str]:
        return sorted(self.addresses.keys() - {self.leader()})

    def kill(self, *replicas: str) -> None:
        for replica in replicas:
            os.kill(int((self.directory / "pid" / replica).read_text()), signal.SIGKILL)
        wait_for(f"{replicas} to die", lambda: all(self.readiness(replica) is None for replica in replicas))

    def revive(self, *replicas: str) -> None:
        """Returns when all replicas can serve."""
        for replica in replicas:
            run(self.muster, "dev", "start", self.directory, replica)
        wait_for("all replicas", lambda: all(self.readiness(replica) == 200 for replica in self.addresses))

    def readiness(self, replica: str) -> int | None:
        try:
            return self.api(replica).fetch("GET", "/readyz").status
        except ConnectionError:
            return None


@contextmanager
def served(replicas: int = 3, files: dict[str, str] | None = None, **variables: str) -> Iterator[ServedCluster]:
    """While it lasts, commands go to this cluster. `files` are appended to those of the `site` directory."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    with tempfile.TemporaryDirectory() as temporary, patch.dict(os.environ, inherited | variables, clear=True):
        top, directory = Path(temporary), Path(temporary, "cluster")
        # Other users' commands and jobs must reach it.
        top.chmod(0o755)
        site = {file.name: file.read_text() for file in Path(__file__).with_name("site").iterdir()}
        for name in {**site, **(files or {})}:
            (top / name).write_text(site.get(name, "") + (files or {}).get(name, ""))
        options = ("--json", f"--replicas={replicas}", f"--conf={top / 'slurm.conf'}")
        os.environ.update(json.loads(run(BINARIES / "muster", "dev", "up", directory, *options)))
        try:
            yield ServedCluster(directory)
        finally:
            Cluster(BINARIES / "muster", directory).down()
            # pytest shows these only if a test has failed.
            print(Cluster(BINARIES / "muster", directory).logs())
