"""Times the console's queue on a cluster with many waiting jobs, each a record of its own.

usage: PYTHONPATH=tests/clients target/python/console/bin/python tests/console/measure_queue.py BINARIES [JOBS]
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from cluster import Cluster, run
from playwright.sync_api import sync_playwright  # type: ignore[import-not-found]

ROUNDS = 5
# Each component of a heterogeneous job is a record, so this fills the queue in few requests.
COMPONENTS = 100


def fill(count: int) -> None:
    # Components share no node. These need no agent, since the jobs are held.
    with open(os.environ["SLURM_CONF"], "a") as conf:
        print(f"NodeName=absent[1-{COMPONENTS}] CPUs=1 RealMemory=1000", file=conf)
    run("scontrol", "reconfigure")
    for first in range(0, count, COMPONENTS):
        numbers = range(first, min(first + COMPONENTS, count))
        components = "#SBATCH hetjob\n".join(f"#SBATCH --hold --job-name=sample-{number}-x\n" for number in numbers)
        run("sbatch", stdin=f"#!/bin/sh\n{components}true\n")


def report(what: str, prepare: Callable[[], None], act: Callable[[], None]) -> None:
    times = []
    for _ in range(ROUNDS):
        prepare()
        began = time.monotonic()
        act()
        times.append(1000 * (time.monotonic() - began))
    print(f"measured: {what}: median {statistics.median(times):.0f} ms, from {min(times):.0f} to {max(times):.0f}")


def measure(count: int) -> None:
    link = json.loads(run("muster", "web", "--json"))["url"]
    queue = link.partition("#")[0] + "#/jobs"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(120_000)

        def see(selector: str, text: str) -> None:
            # Checked at every frame, which a locator is not.
            found = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
            page.wait_for_function(found, arg=[selector, text])

        def leave() -> None:
            page.goto("about:blank")

        def load() -> None:
            page.goto(queue)
            see(".heading p", f"{count:,} jobs")

        def turn() -> None:
            page.get_by_role("link", name="Next").dispatch_event("click")
            see(".pager", "51\N{EN DASH}100")

        def search() -> None:
            page.get_by_role("searchbox").fill(f"sample-{count // 2}-")
            see(".heading p", "1 job")

        page.goto(link)
        see(".connection", "Live")
        report(f"loading the console at the queue of {count:,} jobs", leave, load)
        report("the next page", load, turn)
        report("a search, with its 200 ms wait for more typing", load, search)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path)
    parser.add_argument("jobs", type=int, nargs="?", default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        conf = Path(directory, "slurm.conf")
        conf.write_text(f"MaxJobCount={2 * options.jobs}\n")
        cluster = Cluster(options.binaries.resolve() / "muster", Path(directory, "cluster"))
        os.environ.update(cluster.up(conf))
        try:
            fill(options.jobs)
            measure(options.jobs)
        finally:
            cluster.down()


if __name__ == "__main__":
    main()
