"""Arranges Slurm's transcripts into the sessions in which they were recorded."""

import re
from pathlib import Path

from . import notation
from .cluster import Session, next_job
from .notation import NO_JOBS, Case, Stage, Step, Until, Wait

DIFFERENCES = Path(__file__).with_name("transcript-differences.txt")
# These have other clusters, or no commands of their own.
LEFT_OUT = {"cluster.txt", "known-shortcomings.txt", "failover.txt", "slurmrestd.txt"}

ACCOUNTS = Stage(
    "sacctmgr -i add account physics Fairshare=60 && sacctmgr -i add account chem Fairshare=40"
    " && sacctmgr -i add user alice,bob Account=physics && sacctmgr -i add user carol Account=chem"
)
CLOSE = Stage("scontrol update NodeName=n[1-4] State=DRAIN Reason=staged")
OPEN = Stage("scontrol update NodeName=n[1-4] State=UNDRAIN")
REGISTER_N3 = Stage(
    "cd ${SLURM_CONF%/etc/*}; test ! -e pid/agent-n3 ||"
    " { sleep 3; kill $(cat pid/agent-n3); until muster dev start . agent-n3; do sleep 0.2; done; }"
)


def _running(count: int) -> Until:
    return Until(f'test "$(squeue -h -t RUNNING | wc -l)" = {count}')


# What comes before a case, to bring about the timing that the recording happened to have.
BEFORE: dict[str, list[Step]] = {
    # The job had ended.
    "sbatch.txt:14": [NO_JOBS],
    "sbatch.txt:513": [NO_JOBS],
    # The job had not started yet.
    "sbatch.txt:25": [CLOSE],
    "sbatch.txt:35": [OPEN],
    # No case shows the first ids after the restart.
    "sbatch.txt:498": [next_job(10)],
    # Fair share had been worked out for the new accounts.
    "squeue.txt:8": [Until("sshare -n -P -U -u alice -o FairShare | grep -qx 1.000000")],
    # Its tasks had started, and taken the next ids.
    "squeue.txt:20": [_running(4)],
    # Slurm started all of these jobs in one pass, after the last had been submitted.
    "sacct.txt:6": [next_job(5), CLOSE],
    "sacct.txt:37": [OPEN, Wait(6)],
    # The node had registered again, which slurmd does by itself after it has killed a job, and an agent when it starts.
    "sacct.txt:44": [REGISTER_N3, Until("sinfo -h -n n3 -o %t | grep -qx idle")],
    # The job had set its traps.
    "scancel.txt:18": [Until("squeue -h -s | grep -q '47\\.0'"), Wait(1)],
    "scancel.txt:126": [_running(1)],
    "scontrol.txt:502": [_running(1)],
    # An earlier job was still completing on n1.
    "srun.txt:98": [Stage("scontrol update NodeName=n1 State=DRAIN Reason=staged")],
    "srun.txt:113": [Stage("scontrol update NodeName=n1 State=UNDRAIN")],
}


class Transcripts:
    def __init__(self, directory: Path) -> None:
        paths = sorted(path for path in directory.glob("*.txt") if path.name not in LEFT_OUT)
        self.steps = {path.stem: notation.read(path) for path in paths}
        self.cases = {case.place: case for steps in self.steps.values() for case in notation.cases(steps)}
        self.files = _configuration((directory / "cluster.txt").read_text())
        for line in DIFFERENCES.read_text().splitlines():
            if line and not line.startswith("#"):
                place, reason = line.split(maxsplit=1)
                self.cases[place].known_difference = reason

    def sessions(self) -> list[Session]:
        """The longest come first."""
        whole, part = self.steps, self._part
        # sacct.txt and sshare.txt show this job, which ran while they waited.
        overrun = self.cases["srun.txt:176"]
        overrun.in_background = True
        history = list(whole["sacct"])
        history.insert(history.index(Wait(100)), overrun)
        queue = [step for name in ("squeue", "sinfo", "sprio", "sdiag", "scontrol") for step in whole[name]]
        arranged = {
            "accounting": [*whole["sacctmgr"], *history, *whole["sshare"]],
            "arrays": [ACCOUNTS, *part("sbatch", 498, 753)],
            "queue": [ACCOUNTS, *queue],
            "sbatch": [ACCOUNTS, *part("sbatch", end=498)],
            "steps": [ACCOUNTS, *part("srun", end=176), *whole["salloc"]],
            "scancel": [ACCOUNTS, *whole["scancel"]],
            "dependencies": [ACCOUNTS, *part("sbatch", 753)],
            "environment": [ACCOUNTS, *whole["job-environment"]],
        }
        return [Session(name, self.files, _staged(steps), backup=name == "queue") for name, steps in arranged.items()]

    def _part(self, name: str, start: int | None = None, end: int | None = None) -> list[Step]:
        """From the case at one line up to that at another."""
        steps = self.steps[name]
        first, last = (steps.index(self.cases[f"{name}.txt:{line}"]) if line else None for line in (start, end))
        return steps[first:last]


def _staged(steps: list[Step]) -> list[Step]:
    return [each for step in steps for each in [*(BEFORE.get(step.place, []) if isinstance(step, Case) else []), step]]


def _configuration(description: str) -> dict[str, str]:
    """The recorded files, without the addresses and paths that a new cluster picks for itself."""
    files = dict(re.findall(r"^--- (\S+)\n(.*?)^---$", description, re.MULTILINE | re.DOTALL))
    text = re.sub(r" (NodeHostname|NodeAddr|Port)=\S+", "", files["slurm.conf"])
    own = r"/cluster/|^(Slurmctld(Host|Port)|CommunicationParameters|AccountingStorage(Type|Host|Port)|AuthType)="
    return files | {"slurm.conf": "".join(line for line in text.splitlines(True) if not re.search(own, line))}
