"""Each test has a cluster and a browser tab of its own, and fails if the page throws or reaches beyond the replicas."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from cluster import Cluster, run
from playwright.sync_api import expect, sync_playwright

HERE = Path(__file__).parent
BINARIES = Path(os.environ.get("MUSTER_BIN_DIR", HERE / "../../target/debug")).resolve()
# Settings of the caller's that would change what the commands do.
FOREIGN = ("SLURM", "SBATCH_", "SQUEUE_", "SINFO_", "SCANCEL_")
# Only a failing test waits this long.
PATIENCE_MS = 60_000


class Site(Cluster):
    """A cluster, as the console's tests disturb it."""

    def status(self):
        return json.loads(run("muster", "status", "--json"))

    def addresses(self):
        return {replica["name"]: replica["http"] for replica in self.status()["replicas"]}

    def signal(self, replica, number=signal.SIGKILL):
        os.kill(int((self.directory / "pid" / replica).read_text()), number)

    def submit(self, *options, script="exec sleep 600"):
        return run("sbatch", "--parsable", "--output=/dev/null", *options, "--wrap", script).strip()

    def configure(self, line):
        with (self.directory / "etc/slurm.conf").open("a") as conf:
            print(line, file=conf)
        run("scontrol", "reconfigure")

    def token(self, *options):
        return run("scontrol", "token", *options).strip().removeprefix("SLURM_JWT=")


class Console:
    def __init__(self, page, site):
        self.page, self.site = page, site
        self.replicas = site.addresses()
        self.requests, self.errors, self.exceptions = [], [], []
        page.context.on("request", lambda request: self.requests.append(request))
        page.context.on("weberror", lambda error: self.exceptions.append(error.error))
        # Chromium reports failed requests and violations of the content security policy here.
        page.context.on("console", lambda line: self.errors.append(line.text) if line.type == "error" else None)
        self.main = page.get_by_role("main")
        self.connection = page.get_by_role("status", name="Connection")
        self.notice = page.locator("#notices")
        self.state = page.locator(".heading .badge")

    def open(self, route="", token=None, replica="controller-1"):
        self.page.goto(f"{self.replicas[replica]}/#token={token or self.site.token()}")
        expect(self.connection).to_contain_text("Live")
        self.go(route)

    def go(self, route):
        """Returns once the page has been read and drawn."""
        self.page.evaluate(
            """hash => location.hash === hash || new Promise(done => {
                addEventListener("hashchange", () => done(), { once: true });
                location.hash = hash;
            })""",
            f"#/{route}",
        )
        expect(self.page.locator(".loading, [aria-busy]")).to_have_count(0)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.main.get_by_role("link", name=name, exact=True)


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def site(tmp_path, tmp_path_factory, monkeypatch):
    for name in [name for name in os.environ if name.startswith(FOREIGN)]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    site = Site(BINARIES / "muster", tmp_path_factory.mktemp("cluster"))
    for name, value in site.up(HERE / "slurm.conf").items():
        monkeypatch.setenv(name, value)
    yield site
    site.down()
    # pytest shows these only if the test has failed.
    print(site.logs())


@pytest.fixture
def console(browser, site):
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        console = Console(context.new_page(), site)
        yield console
    assert console.exceptions == []
    own = tuple(f"{address}/" for address in console.replicas.values())
    assert [request.url for request in console.requests if not request.url.startswith(own)] == []


@pytest.fixture
def nobody(site, request):
    """An ordinary user's token."""
    if os.geteuid() != 0:
        pytest.skip(f"skipped: {request.node.name} (needs root)")
    return site.token("username=nobody")


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("skipped", []):
        terminalreporter.write_line(report.longrepr[2].removeprefix("Skipped: "))
