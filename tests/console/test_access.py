"""Signing in and out, and what each caller may see and do."""

import json

from cluster import USER, queue, run
from playwright.sync_api import expect


def test_the_link_of_muster_web_signs_in_every_tab_until_one_signs_out(console):
    page, link = console.page, json.loads(run("muster", "web", "--json"))["url"]
    page.goto(link)
    expect(page.get_by_role("banner")).to_contain_text(USER)
    assert "token" not in page.url
    page.reload()
    expect(console.connection).to_contain_text("Live")

    other = page.context.new_page()
    other.goto(page.url + "nodes")
    expect(other.get_by_role("heading", level=1)).to_have_text("Nodes")
    other.get_by_role("button", name="Sign out").click()
    expect(console.main).to_contain_text("muster web")
    assert page.evaluate("sessionStorage.length") == 0


def test_only_a_good_token_signs_in(console, site):
    def paste(text):
        console.page.get_by_label("paste").fill(text)
        console.button("Sign in").click()

    console.page.goto(console.replicas["controller-1"] + "/#/nodes")
    expect(console.main).to_contain_text("muster web")
    assert not [request for request in console.requests if "/api/" in request.url]
    paste("no token \N{SNOWMAN}")
    expect(console.main).to_contain_text("That is not a token")
    paste("made.up.token")
    expect(console.main).to_contain_text("The token is unknown")
    paste(run("scontrol", "token").strip())
    expect(console.main).to_contain_text("n01")

    run("muster", "token", "revoke", "--all")
    expect(console.main).to_contain_text("You are signed out")
    expect(console.page.locator("body")).not_to_contain_text("n01")

    paste(site.token("lifespan=8"))
    expect(console.main).to_contain_text("n01")
    expect(console.main).to_contain_text("You are signed out")


def test_an_ordinary_user_acts_only_on_their_own_jobs(console, site, nobody):
    others = site.submit("--hold")
    answer = console.page.request.post(
        console.replicas["controller-1"] + "/api/v1/jobs",
        headers={"Authorization": f"Bearer {nobody}"},
        data={"script": "#!/bin/sh\n", "working_directory": "/", "options": ["--begin=tomorrow"]},
    )
    own = str(answer.json()["id"])
    console.open(f"jobs/{others}", token=nobody)
    expect(console.page.get_by_role("banner")).to_contain_text("nobody")
    expect(console.state).to_have_text("Held")
    expect(console.main.get_by_role("button")).to_have_count(0)
    console.go("nodes/n01")
    expect(console.state).to_have_text("Idle")
    expect(console.main.get_by_role("button")).to_have_count(0)

    console.go("jobs")
    console.link("Mine").click()
    expect(console.main.locator("tbody .id")).to_have_text([own])
    console.go(f"jobs/{own}")
    console.button("Hold").click()
    console.button("Release").click()
    expect(console.state).to_have_text("Waiting")

    run("scontrol", "hold", own)
    console.button("Release").click()
    expect(console.notice).to_contain_text("denied")
    assert queue("%r", "--jobs", own) == ["JobHeldAdmin"]


def test_private_data_leaves_the_rest_usable(console, site, nobody):
    site.submit("--job-name=secret", "--licenses=ansys:1")
    site.configure("PrivateData=jobs,nodes,reservations,usage,accounts,users")
    console.open(token=nobody)
    for route, text in {
        "": "Nodes are private",
        "nodes": "This is private",
        "jobs": "The queue is empty",
        "timeline": "Nothing runs",
        "resources": "1 of 2",
    }.items():
        console.go(route)
        expect(console.main).to_contain_text(text)
        expect(console.main).not_to_contain_text("secret")
