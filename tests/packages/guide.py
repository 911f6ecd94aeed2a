"""Runs the commands of docs/installing.md on the hosts that their prompts name."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from machines import Lab

PAGE = Path(__file__).parents[2] / "docs/installing.md"
PROMPT = re.compile(r"^([a-z][][\w,-]*)([#$]) (.*)", re.MULTILINE)


def expand(hostlist: str) -> Iterator[str]:
    for prefix, first, last in re.findall(r"(\w+)(?:\[(\d+)-(\d+)])?", hostlist):
        yield from [f"{prefix}{number}" for number in range(int(first), int(last) + 1)] if first else [prefix]


def follow(lab: Lab, heading: str, directory: Path | None = None) -> list[str]:
    """Returns what each command of the section printed on its first host. TOKEN is the last token printed."""
    section = re.split(r"^#+ ", PAGE.read_text(), flags=re.MULTILINE)
    (text,) = [text for text in section if text.startswith(heading + "\n")]
    outputs: list[str] = []
    for hosts, prompt, command in PROMPT.findall(text):
        if "TOKEN" in command:
            command = command.replace("TOKEN", re.findall(r"^muster join --start (\S+)$", "\n".join(outputs), re.M)[-1])
        script = f"cd {directory}\n{command}" if directory else command
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(lab[host].run, script, "root" if prompt == "#" else "tester") for host in expand(hosts)]
        outputs.append([run.result() for run in runs][0])  # noqa: RUF015 (any of them may have failed)
    assert outputs, f"{heading} has no commands"
    return outputs
