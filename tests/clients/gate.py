"""Holds jobs in the middle of their work until a test lets them go, so that no test depends on timing."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from cluster import wait_for


@dataclass(frozen=True)
class Gate:
    directory: Path

    def pass_through(self, name: object) -> None:
        """For a job: records its arrival, and waits until the gate is open."""
        with self._arrivals.open("a") as arrivals:
            arrivals.write(f"{name}\n")
        wait_for("the gate to open", self._opened.exists)

    def shell(self, name: str) -> str:
        """The same as a shell command, in which `name` is expanded."""
        arrivals, opened = shlex.quote(str(self._arrivals)), shlex.quote(str(self._opened))
        return f'echo "{name}" >>{arrivals}; until [ -e {opened} ]; do sleep 0.1; done'

    def arrivals(self) -> list[str]:
        """Sorted, with a name for each time that it has come."""
        return sorted(self._arrivals.read_text().splitlines()) if self._arrivals.exists() else []

    def wait_for_arrivals(self, count: int) -> list[str]:
        wait_for(f"{count} arrivals at the gate", lambda: len(self.arrivals()) >= count)
        return self.arrivals()

    def open(self) -> None:
        self._opened.touch()

    @property
    def _arrivals(self) -> Path:
        return self.directory / "gate-arrivals"

    @property
    def _opened(self) -> Path:
        return self.directory / "gate-open"


def square(number: int, gate: Gate) -> int:
    """A piece of work for clients that run functions."""
    gate.pass_through(number)
    return number * number
