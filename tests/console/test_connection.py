"""Staying live while replicas fail, and saying so when that cannot be done."""

import re
import signal
import time

from cluster import queue, run
from playwright.sync_api import expect


def test_the_console_outlives_the_leader_that_served_it(console, site):
    leader = site.status()["leader"]
    before = site.submit("--hold", "--job-name=before")
    console.open(replica=leader)
    expect(console.connection).to_contain_text(f"through {leader}")
    expect(console.card("Activity")).to_contain_text("before")

    with site.leader_killed():
        during = site.submit("--hold", "--job-name=during")
    expect(console.connection).to_have_text(re.compile(f"Live.*through (?!{leader})"))
    replicas = console.card("Replicas").get_by_role("listitem")
    expect(replicas.filter(has_text=leader)).to_contain_text("Unreachable")
    expect(replicas.filter(has_text=site.status()["leader"])).to_contain_text("Leader")
    # The stream went on from its cursor, so no event is lost or repeated.
    expect(console.card("Activity").get_by_role("link", name=re.compile("before|during"))).to_have_text(
        [f"{during} during", f"{before} before"]
    )

    console.link(f"{during} during").click()
    console.button("Release").click()
    expect(console.state).to_have_text("Running")
    run("scancel", during)
    expect(console.state).to_have_text("Cancelled")


def test_a_change_whose_answer_is_lost_is_made_once(console, site):
    job = site.submit("--hold")
    console.open(f"jobs/{job}")

    def lose_the_answer(route):
        assert route.fetch().ok
        run("scontrol", "hold", job)
        route.abort()

    console.page.route("**/release", lose_the_answer, times=1)
    run("scontrol", "update", "PartitionName=main", "State=DOWN")
    console.button("Release").click()
    expect(console.notice).to_contain_text("Released")
    assert len({request.url for request in console.requests if request.method == "POST"}) == 2
    assert queue("%r") == ["JobHeldAdmin"]


def test_a_replica_that_hangs_is_left(console, site):
    follower = next(name for name in console.replicas if name != site.status()["leader"])
    console.open("jobs", replica=follower)
    site.signal(follower, signal.SIGSTOP)
    try:
        job = site.submit("--hold", "--job-name=meanwhile")
        expect(console.link(f"{job} meanwhile")).to_be_visible()
        expect(console.connection).to_have_text(re.compile(f"Live.*through (?!{follower})"))
    finally:
        site.signal(follower, signal.SIGCONT)


def test_an_outage_is_shown_and_recovered_from(console, site):
    console.open()
    site.signal("controller-2")
    site.signal("controller-3")
    expect(console.connection).to_have_text("No quorum")
    expect(console.card("Replicas").get_by_text("Unreachable")).to_have_count(2)
    site.signal("controller-1")
    expect(console.connection).to_have_text("Offline")
    expect(console.main.get_by_role("alert").first).to_contain_text("No replica answers")

    for replica in ["controller-2", "controller-3"]:
        run("muster", "dev", "start", site.directory, replica)
    site.submit("--hold")
    expect(console.main.get_by_role("link", name="Waiting jobs 1 ")).to_be_visible()
    expect(console.connection).to_contain_text("Live")
    expect(console.main).not_to_contain_text("No replica answers")


def test_a_burst_of_events_costs_few_reads(console, site):
    console.open("jobs")
    asked, began = len(console.requests), time.monotonic()
    for _ in range(40):
        site.submit("--hold")
    expect(console.main).to_contain_text("40 jobs")
    reads = [request for request in console.requests[asked:] if "/api/v1/jobs" in request.url]
    # At most one a second, however fast the machine is.
    assert len(reads) <= time.monotonic() - began + 2


def test_a_hidden_tab_asks_nothing_and_then_catches_up(console, site):
    console.page.clock.install()
    console.open("jobs")
    # A headless tab is never hidden of itself.
    set_hidden = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    with console.page.expect_event("requestfailed", lambda request: "/events" in request.url):
        console.page.evaluate(set_hidden, True)
    asked = len(console.requests)
    job = site.submit("--hold", "--job-name=unseen")
    console.page.clock.run_for("10:00")
    expect(console.main).to_contain_text("The queue is empty")
    assert console.requests[asked:] == []

    console.page.evaluate(set_hidden, False)
    expect(console.link(f"{job} unseen")).to_be_visible()
