"""Server-sent events and `muster watch` tell the same events, each once, whichever replica is asked."""

import json
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from http.client import IncompleteRead

from cluster import USER, attempt, run, wait_for
from rest_client import until
from served_cluster import new_token

QUICK = "#!/bin/sh\ntrue"


@contextmanager
def watch(*options):
    with subprocess.Popen(
        ["muster", "watch", *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as it:
        try:
            assert it.stderr.readline().startswith("muster: watching after ")
            yield map(json.loads, it.stdout) if "--json" in options else it.stdout
        finally:
            it.kill()


def present(api):
    with api.events() as events:
        return next(events)["cursor"]


def replay(api, cursor, *last, **query):
    with api.events(after=cursor, **query) as events:
        return until(events, *last)


def submitted(events):
    return [event["job"]["id"] for event in events if event["kind"] == "job_submitted"]


def test_a_job_is_followed_through_its_life(api):
    name = 'two\n\nevent: "lines"'
    with api.events() as events, watch("--json") as watched, watch("--kind=job_finished", f"--user={USER}") as lines:
        job = api.submit(script=QUICK, name=name, hold=True)
        api.call("POST", f"/jobs/{job}/release").expect(204)
        told = until(events, "job_finished", job)
        assert until(watched, "job_finished", job) == told
        assert next(lines).split()[1:4] == ["job_finished", str(job), "COMPLETED"]
    story = [(event["kind"], event["job"]["state"]) for event in told if event["kind"] != "job_changed"]
    assert [kind for kind, _ in story] == ["job_submitted", "job_started", "job_ending", "job_finished"]
    assert (story[0][1], story[1][1], story[3][1]) == ("PENDING", "RUNNING", "COMPLETED")
    assert told[1]["kind"] == "job_changed"
    assert {event["job"]["name"] for event in told} == {name}


def test_changes_to_the_cluster_are_told(api):
    commands = {
        "node_changed": "scontrol update NodeName=n1 State=DRAIN Reason=test",
        "accounts_changed": "sacctmgr -i add account physics",
        "reservations_changed": f"scontrol create reservation StartTime=now Duration=9 Licenses=matlab Users={USER}",
        "config_changed": "scontrol update PartitionName=urgent MaxTime=20",
        "cluster_changed": "muster cluster pause",
    }
    with api.events() as events:
        for kind, command in commands.items():
            run(*command.split())
            assert until(events, kind)[-1].get("node") == ("n1" if kind == "node_changed" else None)
        api.call("PATCH", "/licenses/ansys", {"total": 5}).expect(204)
        until(events, "licenses_changed")
    run("muster", "cluster", "resume")
    run("scontrol", "update", "NodeName=n1", "State=RESUME")


def test_filters_pick_and_any_cursor_resumes(api):
    start, other, array = present(api), api.submit(hold=True), api.submit(script=QUICK, array="1-3")
    wait_for("the tasks", lambda: len(api.ids(id=array, state="completed")) == 3)
    api.cancel(other)
    told = replay(api, start, "job_finished", other)
    # Several events of one log entry must be among them.
    assert any(event["cursor"].endswith("-2") for event in told)
    for place, event in enumerate(told[:-1], 1):
        assert replay(api, event["cursor"], "job_finished", other) == told[place:]
    with api.events(told[-2]["cursor"], after=start) as events:
        assert until(events, "job_finished", other) == told[-1:]

    assert replay(api, start, "job_finished", other, job=other) == [told[0], told[-1]]
    finished = replay(api, start, "job_finished", other, job=[array, other], kind="job_finished")
    assert sorted(event["job"]["label"] for event in finished[:-1]) == [f"{array}_{task}" for task in (1, 2, 3)]


def test_a_bad_filter_is_refused(api):
    future = f"after={present(api)}000"
    for query, status in [("after=x", 400), ("kind=x", 400), ("recent=x", 400), (future, 422)]:
        api.call("GET", f"/events?{query}").expect(status)
        assert attempt("muster", "watch", f"--{query}").returncode != 0


def test_a_cursor_of_another_cluster_begins_with_a_gap(api):
    assert [event["kind"] for event in replay(api, "1-1", "gap")] == ["gap"]


def test_a_stream_can_begin_with_the_latest_events(api):
    jobs = [api.submit(hold=True) for _ in range(3)]
    with api.events(recent=2) as events, watch("--json", "--recent=2") as watched:
        told = until(events, "job_submitted", jobs[-1])
        assert submitted(told) == jobs[1:]
        assert until(watched, "job_submitted", jobs[-1]) == told


def test_one_user_has_a_bounded_number_of_streams(cluster, api):
    def has_none():
        return "\nmuster_watches 0" in api.fetch("GET", "/metrics").text

    wait_for("the streams of earlier tests to be gone", has_none)
    with ExitStack() as streams:
        for _ in range(256):
            streams.enter_context(api.events())
        api.call("GET", "/events").expect(429)
        api.get("/jobs")
    wait_for("the closed streams to be gone", has_none)


def test_nothing_is_lost_or_repeated_across_a_leader_kill(cluster, api):
    leader, start = cluster.leader(), present(api)
    with watch("--json", f"--after={start}") as watched, cluster.api(leader).events(after=start) as doomed:
        jobs = [api.submit(script=QUICK) for _ in range(3)]
        told = until(doomed, "job_submitted", jobs[-1])
        # Every replica dies in turn, so the one that `muster watch` uses does too.
        for replica in [leader, *cluster.followers()]:
            cluster.kill(replica)
            jobs += [int(run("sbatch", "--parsable", "-o/dev/null", "--wrap=true")) for _ in range(2)]
            if replica == leader:
                with suppress(IncompleteRead, ConnectionError):
                    told.extend(event for event in doomed if event["kind"] != "cursor")
                with api.events(told[-1]["cursor"]) as resumed:
                    told += until(resumed, "job_submitted", jobs[-1])
                cluster.revive(replica)
                # It has forgotten its own events, and was down for the later ones.
                for each in cluster.addresses:
                    assert replay(cluster.api(each), start, "job_submitted", jobs[-1]) == told
            else:
                cluster.revive(replica)
            assert submitted(until(watched, "job_submitted", jobs[-1])) == (jobs if replica == leader else jobs[-2:])
    assert submitted(told) == jobs[:5]
    assert len({event["cursor"] for event in told}) == len(told)


def test_a_gap_is_told_once_every_replica_has_forgotten(cluster, api):
    start = present(api)
    api.cancel(api.submit(hold=True))
    cluster.kill(*cluster.addresses)
    cluster.revive(*cluster.addresses)
    with api.events(after=start, kind="job_submitted") as events, watch("--json", f"--after={start}") as watched:
        assert [event["kind"] for event in until(events, "gap")] == ["gap"]
        assert next(watched)["kind"] == "gap"
        job = api.submit(hold=True)
        assert (
            submitted(until(events, "job_submitted", job)) == submitted(until(watched, "job_submitted", job)) == [job]
        )


def test_a_stream_ends_when_its_token_is_revoked(cluster):
    api = cluster.api(cluster.leader(), new_token())
    with api.events() as events:
        assert next(events)["kind"] == "cursor"
        run("muster", "token", "revoke", "--all")
        cluster.token = new_token()
        # A heartbeat comes every two seconds, and the token is checked every five.
        assert sum(event["kind"] == "cursor" for event in events) <= 4
    api.call("GET", "/events").expect(401)
