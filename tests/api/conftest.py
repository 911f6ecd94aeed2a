"""The tests of a module share a cluster, and each leaves its queue empty."""

import pytest
from cluster import run, wait_for
from served_cluster import served


@pytest.fixture(scope="module")
def cluster():
    # No job may inherit this variable.
    with served(OF_THE_DAEMONS="set") as cluster:
        yield cluster


@pytest.fixture
def api(cluster):
    """A follower's, which has to go through the leader."""
    yield cluster.api(cluster.followers()[0])
    if jobs := run("squeue", "--noheader", "--format=%F").split():
        run("scancel", "--quiet", *set(jobs))
    wait_for("an empty queue", lambda: not run("squeue", "--noheader"))


def pytest_terminal_summary(terminalreporter):
    """The same last lines as scripts/test prints."""
    for reason in sorted({report.longrepr[2] for report in terminalreporter.getreports("skipped")}):
        terminalreporter.write_line(f"skipped: {reason.removeprefix('Skipped: ')}")
    for report in terminalreporter.getreports("passed"):
        for name, value in report.user_properties:
            terminalreporter.write_line(f"{name}: {value}")
