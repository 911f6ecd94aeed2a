"""Decides whether Muster answered as Slurm did, and reports on a whole run."""

import difflib
import re
from collections import Counter
from collections.abc import Callable

from .masks import mask
from .notation import Case, Outcome

ErrorsAgree = Callable[[Case, list[str], list[str]], bool]
"""Takes Slurm's stderr, then Muster's."""


def _is_unordered(case: Case) -> bool:
    """srun's lines come from several processes and threads."""
    return re.search(r"\bsrun\b", case.command) is not None


def every_error_line(case: Case, slurm: list[str], muster: list[str]) -> bool:
    """All of Slurm's lines are there. After the first, Muster may add lines that name the cause."""
    if not first_error_line(case, slurm, muster):
        return False
    if _is_unordered(case):
        return Counter(slurm) <= Counter(muster)
    rest = iter(muster)
    return all(line in rest for line in slurm)


def first_error_line(case: Case, slurm: list[str], muster: list[str]) -> bool:
    if _is_unordered(case) and slurm and muster:
        return muster[0] in slurm and slurm[0] in muster
    return slurm[:1] == muster[:1]


def masked(case: Case, outcome: Outcome) -> Outcome:
    return Outcome(mask(case.command, outcome.stdout), mask(case.command, outcome.stderr), outcome.status)


def matches(case: Case, outcome: Outcome, errors_agree: ErrorsAgree) -> bool:
    slurm, muster = masked(case, case.slurm), masked(case, outcome)
    return (slurm.stdout, slurm.status) == (muster.stdout, muster.status) and errors_agree(
        case, slurm.stderr, muster.stderr
    )


def report(
    cases: list[Case], outcomes: dict[str, Outcome], errors_agree: ErrorsAgree, verbose: bool
) -> tuple[int, bool]:
    """Returns how many cases match, and whether exactly those that are listed do not."""
    matching = 0
    longer = 0
    as_listed = True
    for case in cases:
        outcome = outcomes.get(case.place)
        if outcome and matches(case, outcome, errors_agree):
            matching += 1
            longer += len(masked(case, outcome).stderr) > len(masked(case, case.slurm).stderr)
            if case.known_difference:
                as_listed = False
                print(f"{case.place}: matches, but is listed: {case.known_difference}\n")
        elif not case.known_difference:
            as_listed = False
            _show(case, outcome, "differs")
        elif verbose:
            _show(case, outcome, f"differs as listed: {case.known_difference}")
    share = f"{matching} of {len(cases)} cases match ({matching / len(cases):.1%})"
    print(f"measured: {share}; in {longer} of those, Muster says more on stderr")
    return matching, as_listed


def _show(case: Case, outcome: Outcome | None, verdict: str) -> None:
    if outcome is None:
        print(f"{case.place}: was not played\n")
        return
    print(f"{case.place}: {verdict}\n{case.user}$ {case.command}")
    slurm, muster = masked(case, case.slurm).lines(), masked(case, outcome).lines()
    changes = list(difflib.unified_diff(slurm, muster, n=1, lineterm=""))[2:]
    print(*(line for line in changes if not line.startswith("@@")), "", sep="\n")
