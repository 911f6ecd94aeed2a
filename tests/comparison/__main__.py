"""Compares Muster with Slurm's transcripts, or with a running Slurm."""

import argparse
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import notation, sandbox, verdict
from .cluster import Muster, Session, Slurm, play
from .notation import Case, Outcome
from .transcripts import Transcripts

SUITES = Path(__file__).with_name("suites")
TARGET = 0.95
SLURM_PROGRAMS = ["slurmctld", "slurmdbd", "munged", "mariadbd"]


class Skipped(Exception):
    pass


def play_all(system: Muster | Slurm, sessions: list[Session]) -> dict[str, Outcome]:
    """Side by side, since sessions mostly wait."""
    with ThreadPoolExecutor(len(sessions)) as pool:
        playbacks = list(pool.map(lambda session: play(system, session), sessions))
    for session, playback in zip(sessions, playbacks, strict=True):
        if playback.fault:
            print(f"{session.name} on {type(system).__name__} stopped early: {playback.fault}\n")
    return {place: outcome for playback in playbacks for place, outcome in playback.outcomes.items()}


def chosen(sessions: list[Session], names: list[str]) -> list[Session]:
    known = [session.name for session in sessions]
    if unknown := set(names) - set(known):
        sys.exit(f"no session is named {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    return [session for session in sessions if not names or session.name in names]


def cases_of(sessions: list[Session]) -> list[Case]:
    return [case for session in sessions for case in notation.cases(session.steps)]


def installed(slurm_local: Path) -> Slurm:
    if not slurm_local.is_file():
        raise Skipped(f"needs {slurm_local}")
    if missing := [program for program in SLURM_PROGRAMS if not shutil.which(program, path=sandbox.PATH)]:
        raise Skipped(f"needs {', '.join(missing)}: install slurm-wlm, slurmdbd, munge and mariadb-server")
    return Slurm(slurm_local.resolve())


def replay_transcripts(options: argparse.Namespace) -> bool:
    if not options.directory.is_dir():
        raise Skipped(f"needs {options.directory}")
    transcripts = Transcripts(options.directory)
    sessions = chosen(transcripts.sessions(), options.only)
    cases = cases_of(sessions) if options.only else list(transcripts.cases.values())
    if options.on_slurm:
        for case in cases:
            case.known_difference = None
    system = installed(options.on_slurm) if options.on_slurm else Muster(options.programs.resolve())
    matching, as_listed = verdict.report(cases, play_all(system, sessions), verdict.every_error_line, options.verbose)
    if not options.only and matching < TARGET * len(cases):
        print(f"that is below the target of {TARGET:.0%}")
        return False
    return as_listed


def compare_with_slurm(options: argparse.Namespace) -> bool:
    slurm = installed(options.slurm_local)
    files = {path.name: path.read_text() for path in SUITES.glob("*.conf")}
    suites = [Session(path.stem, files, notation.read(path)) for path in sorted(SUITES.glob("*.txt"))]
    sessions = chosen(suites, options.only)
    cases = cases_of(sessions)
    answers = play_all(slurm, sessions)
    if len(answers) < len(cases):
        return False
    for case in cases:
        case.slurm = answers[case.place]
        if options.twice:
            case.known_difference = None
    outcomes = play_all(slurm if options.twice else Muster(options.programs.resolve()), sessions)
    return verdict.report(cases, outcomes, verdict.first_error_line, options.verbose)[1]


def main() -> int:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--programs", type=Path, default=Path("target/debug"), help="where Muster's binaries are")
    common.add_argument("--only", action="append", default=[], metavar="SESSION", help="play only this; may repeat")
    common.add_argument("--verbose", action="store_true", help="show the listed differences too")
    parser = argparse.ArgumentParser(prog="python3 -m comparison", description=__doc__)
    commands = parser.add_subparsers(dest="name", required=True)
    replay = commands.add_parser("transcripts", parents=[common], help="replay Slurm's transcripts")
    replay.add_argument("directory", type=Path)
    replay.add_argument("--on-slurm", type=Path, metavar="SLURM_LOCAL", help="replay on Slurm, to check this program")
    replay.set_defaults(run=replay_transcripts)
    live = commands.add_parser("differential", parents=[common], help="run the suites on Slurm and on Muster")
    live.add_argument("slurm_local", type=Path)
    live.add_argument("--twice", action="store_true", help="compare Slurm with itself, to check the suites")
    live.set_defaults(run=compare_with_slurm)
    options = parser.parse_args()
    try:
        if obstacle := sandbox.obstacle():
            raise Skipped(obstacle)
        return 0 if options.run(options) else 1
    except Skipped as reason:
        print(f"skipped: the {options.name} comparison ({reason})")
        return 0


sys.exit(main())
