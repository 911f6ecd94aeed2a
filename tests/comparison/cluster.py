"""A cluster of Muster or of Slurm, and a session of steps played on it."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import sandbox
from .notation import Case, Outcome, Program, Stage, Step, Until, Wait

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
COMMAND_SECONDS = 150
CONDITION_SECONDS = 90
# A person at a terminal is slower than the end of the last command's job.
SETTLED = Until('test -z "$(squeue -h -a -t COMPLETING,CONFIGURING)"')


@dataclass
class Muster:
    programs: Path

    def start(self, directory: Path, conf: Path, backup: bool) -> dict[str, str]:
        muster = self.programs / "muster"
        up = _start([muster, "dev", "up", directory, "--replicas=1", "--conf", conf, "--json"])
        exports: dict[str, str] = json.loads(up) | {"PATH": f"{directory}/bin:{SYSTEM_PATH}"}
        if backup:
            join = _start([muster, "dev", "start", directory, "controller-2"])
            _start(["/bin/bash", "-c", join], exports)
        return exports


@dataclass
class Slurm:
    slurm_local: Path

    def start(self, directory: Path, conf: Path, backup: bool) -> dict[str, str]:
        _start([self.slurm_local, "up", directory, "--accounting", "--conf", conf, *["--backup"] * backup])
        return {"PATH": SYSTEM_PATH, "SLURM_CONF": f"{directory}/etc/slurm.conf"}


@dataclass
class Session:
    """Steps that share a cluster."""

    name: str
    files: dict[str, str]
    """slurm.conf and its companions."""
    steps: list[Step]
    backup: bool = False
    """Whether there is a second controller."""


@dataclass
class Playback:
    outcomes: dict[str, Outcome]
    """By the place of the case. Those after a fault are missing."""
    fault: str | None = None


def play(system: Muster | Slurm, session: Session) -> Playback:
    program = f"import sys; sys.path[0] = sys.argv[1]; import {__name__}; {__name__}.serve()"
    command = [sys.executable, "-B", "-c", program, str(Path(__file__).parents[1])]
    playback: Playback = pickle.loads(sandbox.run(command, pickle.dumps((system, session))))
    return playback


class Fault(Exception):
    """The session cannot go on."""


def _start(command: list[str | Path], variables: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Fault(f"the cluster did not start: {done.stderr.strip()}")
    return done.stdout


class Cluster:
    def __init__(self, system: Muster | Slurm, root: Path, session: Session) -> None:
        self.root = root
        for name, text in session.files.items():
            (root / name).write_text(text)
        self.exports = system.start(root / "slurm", root / "slurm.conf", session.backup)
        self.last_job = 0

    def run(self, user: str, command: str) -> Outcome:
        home, uid = sandbox.home(self.root, user), sandbox.USERS[user]
        variables = {"HOME": str(home), "USER": user, "LOGNAME": user, "SHELL": "/bin/bash", "TZ": "UTC"}
        with subprocess.Popen(
            ["/bin/bash", "-c", command],
            cwd=home,
            env=self.exports | variables,
            user=uid,
            group=uid,
            extra_groups=[],
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as shell:
            try:
                streams = shell.communicate(timeout=COMMAND_SECONDS)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
                return Outcome([], [f"(no end after {COMMAND_SECONDS} s)"], -signal.SIGKILL)
        stdout, stderr = (self._lines(stream) for stream in streams)
        return Outcome(stdout, stderr, shell.returncode)

    def _lines(self, stream: bytes) -> list[str]:
        text = stream.decode(errors="backslashreplace").replace(str(self.root), "/cluster")
        return text.removesuffix("\n").split("\n") if text else []

    def prepare(self, step: Program | Wait | Until | Stage) -> None:
        match step:
            case Program(name, text):
                for user in sandbox.USERS:
                    path = sandbox.home(self.root, user) / name
                    path.write_text(text)
                    path.chmod(0o755)
            case Wait(seconds):
                time.sleep(seconds)
            case Stage(command):
                if (outcome := self.run("root", command)).status:
                    raise Fault(f"`{command}` failed: {' '.join(outcome.stderr)}")
            case Until(command):
                deadline = time.monotonic() + CONDITION_SECONDS
                while self.run("root", command).status:
                    if time.monotonic() > deadline:
                        raise Fault(f"`{command}` still fails after {CONDITION_SECONDS} s")
                    time.sleep(0.25)

    def catch_up(self, case: Case) -> None:
        """Skips the ids that Slurm spent on jobs that it refused, since later cases name jobs by id."""
        ids = _submitted(case.slurm)
        if ids and ids[0] > self.last_job + 1:
            self.prepare(next_job(ids[0]))


def _submitted(outcome: Outcome) -> list[int]:
    return [int(found[1]) for line in outcome.stdout if (found := re.match(r"Submitted batch job (\d+)", line))]


def next_job(job: int) -> Stage:
    return Stage(f"sed -i '/^FirstJobId=/d' $SLURM_CONF; echo FirstJobId={job} >>$SLURM_CONF; scontrol reconfigure")


def _play_here(system: Muster | Slurm, session: Session) -> Playback:
    started: dict[str, Future[Outcome]] = {}
    fault = None
    with ThreadPoolExecutor() as pool:
        try:
            cluster = Cluster(system, sandbox.furnish(), session)
            for step in session.steps:
                if not isinstance(step, Case):
                    cluster.prepare(step)
                    continue
                cluster.catch_up(step)
                started[step.place] = pool.submit(cluster.run, step.user, step.command)
                if not step.in_background:
                    cluster.last_job = max([cluster.last_job, *_submitted(started[step.place].result())])
                    cluster.prepare(SETTLED)
        except Fault as error:
            fault = str(error)
    return Playback({place: future.result() for place, future in started.items()}, fault)


def serve() -> None:
    """The other end of `play`."""
    pickle.dump(_play_here(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
