"""The queue, and a job's page."""

from cluster import queue, run, wait_for_state
from playwright.sync_api import expect

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;"


def test_a_job_is_followed_from_its_submission_to_its_end(console, site):
    holder = site.submit("--job-name=holder", "--licenses=ansys:2", "--time=60")
    console.open("jobs")
    job = site.submit("--job-name=solver", "--licenses=ansys:1", "--hold")
    console.link(f"{job} solver").click()
    expect(console.state).to_have_text("Held")

    console.button("Release").click()
    expect(console.state).to_have_text("Waiting")
    expect(console.card("Why")).to_contain_text("needs 1 ansys license")
    expect(console.card("Holding what it needs").get_by_role("link")).to_have_text(holder)
    expect(console.card("Why")).not_to_contain_text("holds")

    console.button("Hold").click()
    expect(console.state).to_have_text("Held")
    console.button("Release").click()
    expect(console.state).to_have_text("Waiting")
    run("scancel", holder)
    expect(console.state).to_have_text("Running")

    console.button("Cancel").click()
    console.button("Keep it").click()
    expect(console.page.get_by_role("dialog")).to_have_count(0)
    assert not [request for request in console.requests if request.method == "DELETE"]
    console.button("Cancel").click()
    console.button("Cancel job").click()
    expect(console.state).to_have_text("Cancelled")
    expect(console.card("Steps")).to_contain_text("batch")
    expect(console.button("Cancel")).to_have_count(0)
    assert queue("%T", "--jobs", job) == ["CANCELLED"]
    assert console.errors == []


def test_cancelling_the_task_that_has_its_arrays_id_spares_the_others(console, site):
    array = site.submit("--array=1-2", "--job-name=pair")
    wait_for_state(array, "RUNNING")
    labels = dict(line.split() for line in queue("%A %i"))
    console.open("jobs")
    console.link(f"{labels[array]} pair").click()
    console.button("Cancel").click()
    console.button("Cancel job").click()
    expect(console.state).to_have_text("Cancelled")
    assert sorted(queue("%T")) == ["CANCELLED", "RUNNING"]


def test_the_queue_is_searched_and_paged_while_it_changes(console, site):
    jobs = [site.submit("--hold", f"--job-name={'needle' if index == 3 else 'hay'}") for index in range(55)]
    console.open("jobs")
    rows = console.main.locator("tbody tr")
    expect(rows).to_have_count(50)
    console.link("Next").click()
    expect(console.main).to_contain_text("51\N{EN DASH}55 of 55")
    expect(rows.last).to_contain_text(f"{jobs[0]} hay")
    console.link("Previous").click()
    expect(rows.first).to_contain_text(f"{jobs[-1]} hay")

    console.page.keyboard.press("/")
    console.page.keyboard.type("NEE")
    expect(rows).to_have_count(1)
    site.submit("--hold", "--comment=a needle too")
    expect(rows).to_have_count(2)
    # The update has left the focus and the caret alone.
    console.page.keyboard.type("DLE T")
    expect(console.page.get_by_role("searchbox")).to_have_value("NEEDLE T")
    expect(rows).to_have_count(1)
    console.page.keyboard.type("WO")
    console.link("Clear the filters").click()
    expect(console.page.get_by_role("searchbox")).to_have_value("")
    expect(rows).to_have_count(50)


def test_what_users_write_stays_text(console, site):
    job = site.submit(f"--job-name={HOSTILE}", f"--comment=comment {HOSTILE}", "--gres=gpu:1")
    wait_for_state(job, "RUNNING")
    run("scontrol", "update", "NodeName=n02", "State=DRAIN", f"Reason=reason {HOSTILE} end")
    console.open()
    injected = console.page.locator("body img, body script")
    for route in ["", "jobs", "nodes", "nodes/n02", "timeline", "resources", f"jobs/{job}"]:
        console.go(route)
        expect(console.main).to_contain_text(HOSTILE)
        expect(injected).to_have_count(0)
    expect(console.card("Details")).to_contain_text(f"comment {HOSTILE}")
    console.button("Cancel").click()
    expect(console.page.get_by_role("dialog")).to_contain_text(HOSTILE)
    expect(injected).to_have_count(0)
    assert console.errors == []
