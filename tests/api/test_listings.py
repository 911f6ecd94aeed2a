"""Filters and paging of jobs, history and nodes."""

import os

import pytest
from cluster import USER, run, wait_for
from served_cluster import served


@pytest.fixture(scope="module")
def api():
    with served(replicas=1, files={"slurm.conf": "MinJobAge=1\n"}) as cluster:
        yield cluster.api(cluster.leader())


@pytest.fixture(scope="module")
def jobs(api):
    """By name. Those that have ended are only in history."""
    run("sacctmgr", "-i", "add", "account", "general,physics")
    run("sacctmgr", "-i", "add", "user", USER, "account=general,physics")
    done = "#!/bin/sh\ntrue"
    fields = {
        "tasks": {"script": done, "array": "0-6:2", "hold": True},
        "failed": {"script": "#!/bin/sh\nfalse", "partition": "urgent"},
        "more": {"script": done, "array": "7-9"},
        "gpu": {"gres": "gpu:1", "licenses": "ansys"},
        "a,b": {"hold": True, "comment": "Needle", "partition": "urgent"},
        "licensed": {"hold": True, "licenses": "matlab", "account": "physics"},
        "waiting": {"hold": True, "array": "1-50"},
    }
    jobs = {name: api.submit(**{"name": name, "account": "general"} | more) for name, more in fields.items()}
    # Its tasks get higher ids than the jobs that were submitted after it.
    api.call("POST", f"/jobs/{jobs['tasks']}/release").expect(204)
    wait_for("the ended jobs to leave the queue", lambda: api.get("/jobs")["total"] == 4)
    api.job_in(jobs["gpu"], "RUNNING")
    return jobs


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ({"state": "running"}, "gpu"),
        ({"state": "PD,R", "user": USER}, "gpu a,b licensed waiting"),
        ({"state": ["pending", "failed"], "partition": "main"}, "licensed waiting"),
        ({"user": "nobody"}, ""),
        ({"uid": os.getuid(), "state": "running"}, "gpu"),
        ({"uid": 54321}, ""),
        ({"name": ["a,b", "gpu"]}, "gpu a,b"),
        ({"name": "licen"}, ""),
        ({"account": "physics"}, "licensed"),
        ({"qos": "none"}, ""),
        ({"reservation": "none"}, ""),
        ({"node": "n2"}, "gpu"),
        ({"node": "n1"}, ""),
        ({"node": "n[1-2]"}, "gpu"),
        ({"license": "matlab"}, "licensed"),
        ({"gres": "gpu"}, "gpu"),
        ({"search": "nEEd"}, "a,b"),
        ({"search": "ICENS"}, "licensed"),
    ],
    ids=str,
)
def test_the_queue_is_filtered(api, jobs, query, names):
    page = api.get("/jobs", **query)
    assert ([job["name"] for job in page["jobs"]], page["total"]) == (names.split(), len(names.split()))


@pytest.mark.parametrize("limit", [1, 2, 3, 4, 5])
def test_pages_of_the_queue_have_each_job_once(api, jobs, limit):
    expected = sorted(map(int, run("squeue", "--noheader", "--format=%A").split()))
    pages = list(api.pages("/jobs", limit=limit))
    assert [job["id"] for page in pages for job in page["jobs"]] == expected
    assert {page["total"] for page in pages} == {4}
    assert all(0 < len(page["jobs"]) <= limit for page in pages)
    assert api.ids(limit=limit, descending="true") == expected[::-1]


def test_a_limit_of_zero_only_counts(api, jobs):
    page = api.get("/jobs", limit=0, id=f"{jobs['gpu']},{jobs['waiting']}")
    assert (page["jobs"], page["total"], page["next"]) == ([], 2, None)


@pytest.mark.parametrize("limit", [1, 2, 3, 5, 100])
def test_pages_of_history_are_what_sacct_lists(api, jobs, limit):
    every = ",".join(map(str, jobs.values()))
    for query, options in [({}, []), ({"id": every}, [f"--jobs={every}"])]:
        listed = [job for page in api.pages("/history", limit=limit, **query) for job in page["jobs"]]
        expected = run("sacct", "-nXP", "--starttime=now-1hour", "--format=JobID,State", *options).split()
        assert [f"{job['label']}|{job['state']}" for job in listed] == expected
        assert len(listed) >= 9


def test_history_is_filtered(api, jobs):
    def names(**query):
        return [job["name"] for job in api.get("/history", **query)["jobs"]]

    now = api.get("/status")["now"]
    assert names(state="failed") == names(partition="urgent", node="n2") == ["failed"]
    assert names(state="failed", node="n[1-2]") == ["failed"]
    assert names(name="more") == names(id=jobs["more"]) == ["more"] * 3
    assert names(id=f"{jobs['tasks']}_4") == ["tasks"]
    assert names(uid=54321) == names(until=now - 3600) == names(account="none") == names(qos="none") == []


def test_a_job_that_has_left_the_queue_is_still_shown_and_explained(api, jobs):
    assert api.get(f"/jobs/{jobs['failed']}")["exit_code"] == 1
    for label in [str(jobs["failed"]), *(f"{jobs['tasks']}_{task}" for task in (0, 2, 4, 6))]:
        assert api.get(f"/jobs/{label}")["label"] == label
        assert api.get(f"/jobs/{label}/why")["job"]["label"] == label
    api.call("GET", f"/jobs/{jobs['tasks']}_1").expect(404)


def test_a_page_follows_on_though_the_queue_changes(api, jobs):
    first, second, third = (api.submit(hold=True, name="moving") for _ in range(3))
    page = api.get("/jobs", name="moving", state="pending", limit=2)
    api.cancel(first)
    api.cancel(second)
    assert [job["id"] for job in api.get("/jobs", name="moving", after=page["next"])["jobs"]] == [third]
    api.cancel(third)
    wait_for("them to leave the queue", lambda: not api.ids(name="moving"))


@pytest.mark.parametrize("limit", [1, 2, 7, 8])
def test_nodes_are_filtered_and_paged(api, jobs, limit):
    def names(**query):
        return [node["name"] for page in api.pages("/nodes", limit=limit, **query) for node in page["nodes"]]

    spares = [f"spare{number}" for number in range(1, 6)]
    assert names() == ["n1", "n2", *spares]
    assert names(state="future") == spares
    assert names(state="IDLE,mixed") == names(partition="main") == ["n1", "n2"]
    assert names(partition="urgent") == names(state="mixed") == ["n2"]
    assert names(name="spare[2-4],n1") == ["n1", *spares[1:4]]


@pytest.mark.parametrize("path", ["/jobs", "/history", "/nodes"])
@pytest.mark.parametrize("query", ["limit=5001", "limit=-1", "after=nonsense", "state=nonsense", "colour=red"])
def test_a_bad_query_is_refused(api, path, query):
    api.call("GET", f"{path}?{query}").expect(400, "bad_request")
