"""What the pages show."""

import re

from cluster import USER, add_account, run, wait_for_state
from playwright.sync_api import expect

LONG = "a_name_that_goes_on_" * 10


def test_every_page_fits_a_laptop_and_a_phone(console, site):
    add_account("physics")
    ended = site.submit(script="exit 3")
    wait_for_state(ended, "FAILED")
    running = site.submit(f"--job-name={LONG}", f"--comment={LONG}", "--gres=gpu:2", "--licenses=ansys:2", "--time=60")
    wait_for_state(running, "RUNNING")
    waiting = site.submit(f"--job-name={LONG}", "--gres=gpu:1", "--time=60")
    run("scontrol", "update", "NodeName=n01", "State=DRAIN", f"Reason={LONG}")
    pages = {
        "": "Starting next",
        "jobs": "2 jobs",
        "jobs?show=ended": "Failed",
        f"jobs/{ended}": "Exit code3",
        f"jobs/{running}": "2 gpu:a100",
        f"jobs/{waiting}": "Holding what it needs",
        "nodes": "Drained",
        "nodes/n01": LONG,
        "nodes/n02": f"{running} {LONG}",
        "timeline": f"{waiting} {LONG}",
        "timeline?rows=jobs&range=7d": f"{waiting} {LONG}",
        "resources": "Needs",
        "resources?license=ansys": "No job is waiting for ansys",
        "shares": "physics",
        "nowhere": "There is no such page",
    }
    overflowing = """() => [document.documentElement, ...document.querySelectorAll(".table, nav a")]
        .filter(box => box.scrollWidth > box.clientWidth).map(box => box.textContent)"""
    console.open()
    for route, text in pages.items():
        console.go(route)
        expect(console.main).to_contain_text(text)
        for width, height in [(390, 844), (1440, 900)]:
            console.page.set_viewport_size({"width": width, "height": height})
            assert console.page.evaluate(overflowing) == [], f"#/{route} at {width}"
    assert console.errors == []

    run("muster", "cluster", "pause")
    console.go("")
    expect(console.main.get_by_role("alert")).to_contain_text("scheduling is paused")
    for route in ["jobs/999", "nodes/%zz"]:
        console.go(route)
        expect(console.main).to_contain_text("Not found")


def test_a_node_is_drained_and_resumed_with_the_keyboard(console, site):
    console.open("nodes")
    keyboard = console.page.keyboard
    console.main.get_by_role("link", name="n01").focus()
    keyboard.press("ArrowRight")
    keyboard.press("Enter")
    console.button("Drain").press("Enter")
    keyboard.type("bad ")
    job = site.submit("--nodelist=n02")
    expect(console.page.locator("main")).to_contain_text(f"{job} wrap")
    keyboard.type("fan\n")
    expect(console.state).to_have_text("Draining")
    assert run("sinfo", "--noheader", "--nodes=n02", "--format=%T %E") == "draining bad fan\n"

    keyboard.press("Enter")
    expect(console.state).to_have_text("Mixed")
    assert run("sinfo", "--noheader", "--nodes=n02", "--format=%T") == "mixed\n"


def test_the_map_takes_ten_thousand_nodes(console, site):
    site.configure("NodeName=spare[0001-9998] CPUs=4 State=FUTURE")
    console.open("nodes")
    expect(console.main.locator("a.cell")).to_have_count(10_000)
    console.page.get_by_role("searchbox").fill("spare999")
    expect(console.main.locator("a.tile")).to_have_count(9)
    console.main.get_by_role("link", name="spare9998").click()
    expect(console.state).to_have_text("Future")


def test_the_timeline_shows_the_plan_by_the_clusters_clock(console, site):
    run("scontrol", "create", "reservation", "Reservation=works", "Start=now+6hours", "Duration=60", "Nodes=n02",
        f"Users={USER}")  # fmt: skip
    first = site.submit("--job-name=first", "--exclusive", "--nodes=2", "--time=2:00:00")
    second = site.submit("--job-name=second", "--exclusive", "--nodelist=n01", "--time=3:00:00")
    console.page.clock.set_system_time("2001-01-01")
    console.open("timeline")
    rows = console.main.locator(".gantt .row")
    expect(rows.filter(has_text="n01").locator(".span")).to_have_text([f"{first} first", f"{second} second"])
    expect(rows.filter(has_text="n02").locator(".span")).to_have_text([f"{first} first", "works"])

    axis, present = (console.main.locator(part).bounding_box() for part in [".grid", ".grid .now"])

    def hours(name):
        box = console.link(name).first.bounding_box()
        return [round((x - present["x"]) / axis["width"] * 12, 1) for x in (box["x"], box["x"] + box["width"])]

    assert [hours(name) for name in (f"{first} first", f"{second} second", "works")] == [[0, 2], [2, 5], [6, 7]]


def test_licenses_and_gpus_have_holders_and_waiters(console, site):
    holder = site.submit("--licenses=ansys:2")
    waiter = site.submit("--licenses=ansys:1")
    trainer = site.submit("--gres=gpu:1")
    console.open("resources")
    expect(console.card("Holding gpu").locator(".id")).to_have_text([trainer])
    console.main.get_by_role("link", name=re.compile("ansys 2 of 2")).click()
    expect(console.card("Holding ansys").locator(".id")).to_have_text([holder])
    expect(console.card("Waiting for ansys").locator(".id")).to_have_text([waiter])
    run("scancel", holder)
    expect(console.card("Holding ansys").locator(".id")).to_have_text([waiter])
    expect(console.main.get_by_role("link", name=re.compile("ansys 1 of 2"))).to_be_visible()


def test_fair_share_is_a_tree_that_can_be_searched(console):
    console.open("shares")
    expect(console.main).to_contain_text("There are no accounts")
    run("sacctmgr", "-i", "add", "account", "science", "fairshare=3")
    run("sacctmgr", "-i", "add", "account", "optics", "parent=science", "fairshare=1")
    run("sacctmgr", "-i", "add", "account", "plasma", "parent=science", "fairshare=4")
    console.page.get_by_role("searchbox").fill("plas")
    expect(console.main.locator("tbody a")).to_have_text(["science", "plasma"])
    expect(console.main.get_by_role("row", name="plasma")).to_contain_text("80%")
