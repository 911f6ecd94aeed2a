"""Hides what differs between two runs of Slurm itself. Both sides of a comparison are masked alike."""

import re
import time
from dataclasses import dataclass
from itertools import groupby


@dataclass
class Mask:
    commands: str
    """Applies to command lines in which this is found."""
    pattern: str
    """What its groups match is hidden."""
    padded: bool = False
    """Keeps the width, so that the column's is still compared."""

    def apply(self, line: str) -> str:
        for found in reversed(list(re.finditer(self.pattern, line))):
            for group in range(len(found.groups()), 0, -1):
                if found[group] is not None:
                    start, end = found.span(group)
                    line = line[:start] + "#" * (end - start if self.padded else 1) + line[end:]
        return line


ANY = ""
# Up to the end of a job without a limit. The times that cases name are later, and so are compared.
RECENT_YEARS = "|".join(map(str, range(2020, time.gmtime().tm_year + 3)))
MASKS = [
    # Instants.
    Mask(ANY, rf"((?:{RECENT_YEARS})-\d\d-\d\dT\d\d:\d\d:\d\d)", padded=True),
    Mask(ANY, r"((?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \d{4})"),
    Mask(ANY, r"(?<![\d.])(1[7-9]\d{8})(?!\d)", padded=True),
    # How long a job has run, has left, and has aged.
    Mask("squeue", r"(?<![\d:])0:([0-5]\d)(?![\d:])", padded=True),
    Mask("squeue", r"(?:\d-11|\b1):[25]9:([0-5]\d)\b", padded=True),
    Mask("scontrol", r"RunTime=00:00:(\d\d)"),
    Mask("sprio", r" 0\.\d{8} 0\.000(\d{4}) "),
    # Which of Slurm's two schedulers came by first.
    Mask("scontrol", r"Scheduler=(Main|Backfill)"),
    # What a controller has counted of its own work, and the queue as last sampled.
    Mask("^sdiag$", r"^(?:\t[A-Z][^:]+|Server thread count|Jobs (?:pending|running)): +(\d+)$"),
    Mask("^sdiag$", r"^Latency .*: (\d+)"),
    Mask("^sdiag$", r"^\t(\w+ +\( *\d+\)) count:(\d+ +)ave_time:(\d+ +)total_time:(\d+)$"),
    # Process ids and ports.
    Mask("scontrol", r"(?:AllocNode:Sid|SrunHost:Pid)=\w+:(\d+)"),
    Mask("scontrol", r"Port=(\d+)"),
    Mask("env", r"^SLURM_\w+_(?:PID|PORT)=(\d+)$"),
    Mask("env", r"^SLURM_WORKING_CLUSTER=\w+:[\d.]+:(\d+)"),
    # The host, and the release that runs on it.
    Mask("scontrol", r"(?:Arch|CPULoad|FreeMem|Version)=(\S+)"),
    Mask("scontrol", r"OS=Linux (.*?)(?= $|  RealMemory)"),
    # What a new cluster names for itself: its controllers, and the directory of a spooled script.
    Mask("ping", r"^Slurmctld\(\w+\) at (\S+)"),
    Mask(r"\$0", r"/spool/\w+/(\S+)/slurm_script"),
    # Slurm has every node on one host only in a special build.
    Mask(ANY, r"slurmstepd(-\w+|):"),
    Mask("^ls ", r"^N-(login1|n1)$"),
    # The ids of jobs that no later case names.
    Mask("srun|salloc|--test-only", r"(?:\b[Jj]ob (?:allocation )?|StepId=|STEP )(\d+)"),
    # Usage is a sum of run times. Nothing, and the whole, stay as they are.
    Mask("sshare", r"\.\d{6}( +[1-9]\d*) ", padded=True),
    Mask("sshare", r"\.\d{6}\|([1-9]\d*)\|"),
    Mask("sshare", r"# +0\.(\d{6})"),
    Mask("sshare", r"#\|0\.(\d{6})\|(?:0\.(\d{6})\|0\.\d{6}\|(\d+\.\d{6}))?"),
]

# Columns of `sacct -P` that are measured.
TIMED = {"Elapsed", "ElapsedRaw", "TotalCPU", "CPUTime"}
SAMPLED = {"MaxRSS"}

# Slurm prints these in some runs and not in others. The last is a shell's, whose child was signalled first.
OCCASIONAL = re.compile(r"srun: Force Terminated |salloc: Job allocation \d+ has been revoked\.|Terminated$")

# What a job and its step write to one file as they are both cancelled, in any order.
RACING = re.compile(r"(srun|slurmstepd#): |\w+ got TERM$")


def mask(command: str, lines: list[str]) -> list[str]:
    lines = [line for line in lines if not OCCASIONAL.match(line)]
    for each in MASKS:
        if re.search(each.commands, command):
            lines = [each.apply(line) for line in lines]
    if command.split()[0] == "sacct" and lines:
        return _by_job(_mask_measurements(lines))
    if command == "sdiag":
        # Its tables have a row for each kind of call that happened to be made.
        return [line for line, _ in groupby(lines)]
    if any(line.endswith(" got TERM") for line in lines):
        racing = iter(sorted(filter(RACING.match, lines)))
        return [next(racing) if RACING.match(line) else line for line in lines]
    return lines


def _by_job(table: list[str]) -> list[str]:
    """Slurm orders jobs by the second in which they were submitted. Each job's own rows keep their order."""
    return sorted(table, key=lambda row: int(found[1]) if (found := re.match(r"(\d+)[ |._]", row)) else 0)


def _mask_measurements(table: list[str]) -> list[str]:
    def cell(name: str, text: str) -> str:
        return "#" if name in SAMPLED and text else re.sub(r"\d", "#", text) if name in TIMED else text

    names = table[0].split("|")
    rows = (row.split("|") for row in table[1:])
    return [table[0], *("|".join(map(cell, names, row) if len(row) == len(names) else row) for row in rows)]
