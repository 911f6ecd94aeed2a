"""Reads the notation of transcripts, which suites share.

    --- NAME        a program in every user's home, up to a line of "---"
    USER$ COMMAND   a case; lines that start with "> " continue it
    1|TEXT          a line of its stdout, or with 2| of its stderr
    exit N          its exit status; a suite leaves these three out
    # (wait N s), # (all jobs cancelled), # (until: COMMAND), # (root: COMMAND)
    # differs: WHY  in a suite, says that Muster answers the next case otherwise

Any other line that starts with "#" is a comment.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Outcome:
    stdout: list[str] = field(default_factory=list)
    stderr: list[str] = field(default_factory=list)
    status: int = 0

    def lines(self) -> list[str]:
        streams = [f"1|{line}" for line in self.stdout] + [f"2|{line}" for line in self.stderr]
        return [*streams, f"exit {self.status}"]


@dataclass
class Case:
    place: str
    """FILE:LINE of the command."""
    user: str
    command: str
    slurm: Outcome = field(default_factory=Outcome)
    known_difference: str | None = None
    in_background: bool = False


@dataclass
class Program:
    name: str
    text: str


@dataclass
class Wait:
    seconds: float


@dataclass
class Until:
    """Waits until this command of root's succeeds."""

    command: str


@dataclass
class Stage:
    """A command of root's that prepares for cases, and is not compared."""

    command: str


Step = Case | Program | Wait | Until | Stage

NO_JOBS = Until('test -z "$(squeue -h -a)"')
CANCEL_ALL: list[Step] = [Stage("squeue -h -a -o %F | sort -u | xargs -r scancel -Q"), NO_JOBS]


def read(path: Path) -> list[Step]:
    return list(_steps(path.name, enumerate(path.read_text().splitlines(), 1)))


def cases(steps: list[Step]) -> list[Case]:
    return [step for step in steps if isinstance(step, Case)]


def _steps(file: str, lines: Iterator[tuple[int, str]]) -> Iterator[Step]:
    case = None
    difference = None
    for number, line in lines:
        if found := re.fullmatch(r"([a-z]+)\$ (.*)", line):
            case = Case(f"{file}:{number}", found[1], found[2], known_difference=difference)
            difference = None
            yield case
        elif case and line.startswith("> "):
            case.command += "\n" + line[2:]
        elif case and line.startswith(("1|", "2|")):
            (case.slurm.stdout if line[0] == "1" else case.slurm.stderr).append(line[2:])
        elif case and line.startswith("exit "):
            case.slurm.status = int(line.removeprefix("exit "))
        elif line.startswith("--- "):
            yield Program(line.removeprefix("--- "), _block(lines))
        elif line.startswith("# differs: "):
            difference = line.removeprefix("# differs: ")
        elif line.startswith("#"):
            yield from _note(line)
        elif line:
            raise ValueError(f"{file}:{number}: not a case, its output or a note: {line!r}")


def _block(lines: Iterator[tuple[int, str]]) -> str:
    text = ""
    for _, line in lines:
        if line == "---":
            break
        text += line + "\n"
    return text


def _note(line: str) -> list[Step]:
    if line == "# (all jobs cancelled)":
        return CANCEL_ALL
    if found := re.fullmatch(r"# \(wait (\d+) s\)", line):
        return [Wait(int(found[1]))]
    if found := re.fullmatch(r"# \((until|root): (.*)\)", line):
        return [Until(found[2]) if found[1] == "until" else Stage(found[2])]
    return []
