"""The API while replicas die."""

from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from itertools import cycle

from cluster import wait_for
from rest_client import IDLE_JOB, Api


def test_retries_under_a_key_make_each_job_once_across_a_leader_kill(cluster, api):
    leader, survivors = cluster.leader(), cluster.followers()

    def submit(number):
        replicas = cycle([leader, *survivors])

        def attempt():
            submission = IDLE_JOB | {"name": f"keyed-{number}", "hold": True}
            try:
                reply = cluster.api(next(replicas)).call("POST", "/jobs", submission, key=f"keyed-{number}")
            except (OSError, HTTPException):
                return None
            return None if reply.status in (429, 503) else reply.expect(201)["id"]

        if number == 40:
            cluster.kill(leader)
        return wait_for("an answer", attempt)

    with ThreadPoolExecutor(8) as pool:
        answered = list(pool.map(submit, range(80)))
    listed = [(job["name"], job["id"]) for job in api.get("/jobs", search="keyed-", limit=1000)["jobs"]]
    assert sorted(listed) == sorted((f"keyed-{number}", job) for number, job in enumerate(answered))
    cluster.revive(leader)
    assert [submit(number) for number in range(10)] == answered[:10]


def test_without_a_quorum_only_health_metrics_and_the_status_answer(cluster, api):
    survivor, *others = [*cluster.followers(), cluster.leader()]
    cluster.kill(*others)
    wait_for("the survivor to notice", lambda: cluster.readiness(survivor) == 503)
    assert api.fetch("GET", "/healthz").status == 200
    assert "\nmuster_ready 0" in api.fetch("GET", "/metrics").text
    status = api.get("/status")
    assert status["leader"] is None
    assert [replica["name"] for replica in status["replicas"] if replica["role"] == "unreachable"] == sorted(others)

    submission = IDLE_JOB | {"name": "in doubt", "hold": True}
    requests = [("GET", "/jobs"), ("GET", "/nodes"), ("GET", "/events"), ("POST", "/jobs", submission, "doubt")]
    with ThreadPoolExecutor(len(requests)) as pool:
        for reply in pool.map(lambda request: api.call(*request), requests):
            reply.expect(503, "service_unavailable")
            assert reply.headers["Retry-After"] == "1"
    Api(api.address).call("GET", "/status").expect(401)
    # It may have been made since this replica last heard, so the caller is not told to throw it away.
    Api(api.address, "unknown").call("GET", "/status").expect(503)

    cluster.revive(*others)
    assert [api.call("POST", "/jobs", submission, key="doubt").expect(201)["id"]] == api.ids(name="in doubt")
