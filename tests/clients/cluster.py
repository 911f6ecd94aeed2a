"""A cluster of `muster dev`, and the ways in which the tests watch and disturb it."""

import getpass
import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

USER = getpass.getuser()
# Only a failing test waits this long, so it can allow for the slowest machine.
PATIENCE_SECONDS = 240


def wait_for(what: str, find: Callable[[], T | None]) -> T:
    """Returns the first true value that `find` gives."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.1)
    return found


def attempt(*command: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)


def run(*command: str | Path, stdin: str = "") -> str:
    """Returns the output of a command that must succeed."""
    result = attempt(*command, stdin=stdin)
    assert result.returncode == 0, f"{shlex.join(map(str, command))} exited with {result.returncode}: {result.stderr}"
    return result.stdout


def queue(fields: str, *options: str) -> list[str]:
    """A line for each job or array task, finished ones too, in the order of their ids."""
    return run("squeue", "--noheader", "--array", "--states=all", "--sort=i", "-o", fields, *options).splitlines()


def wait_for_state(job: str, state: str) -> None:
    """For an array, waits for every task."""
    wait_for(f"job {job} to be {state}", lambda: set(queue("%T", "--jobs", job)) == {state})


def add_account(name: str) -> None:
    """Makes an account that the caller may use, with a QOS of the same name."""
    run("sacctmgr", "-i", "add", "qos", name)
    run("sacctmgr", "-i", "add", "account", name)
    run("sacctmgr", "-i", "add", "user", USER, f"account={name}", f"qos=normal,{name}")


@contextmanager
def partition_down() -> Iterator[None]:
    """Keeps jobs of the default partition waiting."""
    run("scontrol", "update", "PartitionName=main", "State=DOWN")
    yield
    run("scontrol", "update", "PartitionName=main", "State=UP")


class Cluster:
    def __init__(self, muster: Path, directory: Path) -> None:
        self.muster = muster
        self.directory = directory

    def up(self, conf: Path) -> dict[str, str]:
        """Returns the variables that lead commands to the cluster."""
        variables: dict[str, str] = json.loads(run(self.muster, "dev", "up", self.directory, "--conf", conf, "--json"))
        return variables

    def down(self) -> None:
        run(self.muster, "dev", "down", self.directory)

    def logs(self) -> str:
        return "".join(f"--- {log.name}\n{log.read_text()}" for log in sorted(self.directory.glob("log/*")))

    @contextmanager
    def leader_killed(self) -> Iterator[None]:
        """The body begins before there is a new leader, so its first command meets the election."""
        leader = wait_for("a leader", self._leader)
        os.kill(int((self.directory / "pid" / leader).read_text()), signal.SIGKILL)
        yield
        wait_for(f"a successor to {leader}", lambda: self._leader() not in (None, leader))

    def _leader(self) -> str | None:
        status = attempt(self.muster, "status", "--json")
        return json.loads(status.stdout)["leader"] if status.returncode == 0 else None
