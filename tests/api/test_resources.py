"""Nodes, partitions, licenses, reservations and accounts are those that the commands show."""

from cluster import USER, run


def by_name(api, kind):
    return {item["name"]: item for item in api.get(f"/{kind}")[kind]}


def test_a_node_shows_its_use_and_is_drained_and_resumed(api):
    job = api.submit(gres="gpu:1", cpus_per_task=3, memory_per_node=700)
    api.job_in(job, "RUNNING")
    node = api.get("/nodes/n2")
    expected = {"state": "mixed", "allocated_cpus": 3, "allocated_memory": 700, "jobs": 1, "cpus": 4, "memory": 8000}
    assert {key: node[key] for key in expected} == expected
    gpus = {"name": "gpu", "type": "a100", "total": 2, "allocated": 1, "unavailable": 0}
    assert node["gres"] == api.get("/gres")["gres"] == [gpus]

    api.call("PATCH", "/nodes/n1", {"state": "drain"}).expect(422)
    api.call("PATCH", "/nodes/n[1-2]", {"state": "drain", "reason": "new fans"}).expect(204)
    assert run("sinfo", "-hN", "-pmain", "--format=%N %T %E").splitlines() == [
        "n1 drained new fans",
        "n2 draining new fans",
    ]
    nodes = api.get("/nodes", partition="main")["nodes"]
    assert [(node["state"], node["reason_by"]) for node in nodes] == [("drained", USER), ("draining", USER)]
    assert api.get("/gres")["gres"] == [gpus | {"unavailable": 1}]
    api.call("PATCH", "/nodes/n1,n2", {"state": "resume"}).expect(204)
    assert (api.get("/nodes/n1")["state"], api.get("/nodes/n1")["reason"]) == ("idle", None)


def test_a_partition_is_listed_and_changed(api):
    urgent = by_name(api, "partitions")["urgent"]
    assert (urgent["nodes"], urgent["max_time"], urgent["priority_tier"], urgent["default"]) == ("n2", 1800, 2, False)
    api.call("PATCH", "/partitions/urgent", {"settings": ["State=DOWN", "MaxTime=UNLIMITED"]}).expect(204)
    assert run("sinfo", "-h", "-purgent", "--format=%a %l").split() == ["down", "infinite"]
    assert by_name(api, "partitions")["urgent"] == urgent | {"state": "DOWN", "max_time": None}
    api.call("PATCH", "/partitions/urgent", {"settings": ["Colour=red"]}).expect(422)


def test_more_of_a_license_starts_its_waiter(api):
    api.job_in(api.submit(licenses="matlab:2"), "RUNNING")
    waiter = api.submit(licenses="matlab")
    assert by_name(api, "licenses")["matlab"] == {"name": "matlab", "total": 2, "allocated": 2, "reserved": 0}
    api.call("PATCH", "/licenses/matlab", {"total": 3}).expect(204)
    api.job_in(waiter, "RUNNING")
    assert "Total=3 Used=3" in run("scontrol", "show", "licenses", "matlab")


def test_a_reservation_is_made_used_and_deleted(api):
    wanted = {"name": "course", "duration": 3600, "nodes": "n1", "licenses": "ansys:2", "users": [USER]}
    assert api.call("POST", "/reservations", wanted).expect(201) == {"name": "course"}
    api.call("POST", "/reservations", wanted | {"nodes": "n2"}).expect(409, "reservation_name_taken")
    api.call("POST", "/reservations", wanted | {"name": "other"}).expect(409)
    course = by_name(api, "reservations")["course"]
    assert (course["end"] - course["start"], course["nodes"], course["cpus"], course["users"]) == (
        3600,
        "n1",
        4,
        [USER],
    )
    assert by_name(api, "licenses")["ansys"]["reserved"] == 2
    job = api.submit(options=["--reservation=course"], time_limit=60)
    assert api.job_in(job, "RUNNING")["reservation"] == "course"
    api.call("DELETE", "/reservations/course").expect(409, "reservation_in_use")
    api.cancel(job)
    api.job_in(job, "CANCELLED")
    api.call("DELETE", "/reservations/course").expect(204)

    start = course["start"] + 86_400
    later = {"start": start, "duration": 60, "node_count": 2, "users": [USER], "flags": ["MAINT"]}
    name = api.call("POST", "/reservations", later).expect(201)["name"]
    [listed] = api.get("/reservations")["reservations"]
    assert (listed["name"], listed["start"], listed["nodes"], listed["flags"]) == (name, start, "n[1-2]", ["MAINT"])
    api.call("DELETE", f"/reservations/{name}").expect(204)


def test_an_unknown_name_is_not_found(api):
    api.call("GET", "/nodes/nothing").expect(404, "invalid_node_name")
    api.call("PATCH", "/nodes/nothing", {"state": "resume"}).expect(404, "invalid_node_name")
    api.call("PATCH", "/partitions/nothing", {"settings": ["State=UP"]}).expect(404, "invalid_partition")
    api.call("PATCH", "/licenses/nothing", {"total": 1}).expect(404, "invalid_license")
    api.call("DELETE", "/reservations/nothing").expect(404, "invalid_reservation")


def test_accounts_and_shares_are_those_of_sacctmgr_and_sshare(api):
    run("sacctmgr", "-i", "add", "qos", "quick", "priority=7", "MaxJobsPerUser=2")
    run("sacctmgr", "-i", "add", "account", "physics", "description=matter", "fairshare=3", "GrpTRES=cpu=6")
    run("sacctmgr", "-i", "add", "user", "daemon", "account=physics", "adminlevel=operator")
    listed = api.get("/accounts")
    assert by_name(api, "accounts")["physics"]["description"] == "matter"
    assert {"name": "daemon", "default_account": "physics", "admin_level": "OPERATOR"} in listed["users"]
    [physics] = [each for each in listed["associations"] if (each["account"], each["user"]) == ("physics", None)]
    assert (physics["parent"], physics["shares"]) == ("root", 3)
    assert physics["limits"] == [{"name": "GrpTRES", "tres": "cpu", "value": 6}]
    [quick] = [each for each in listed["qos"] if each["name"] == "quick"]
    assert (quick["priority"], [limit["value"] for limit in quick["limits"]]) == (7, [2])

    def line(share):
        association = share["association"]
        return (
            f"{' ' * share['depth']}{association['account']}|{association['user'] or ''}|{share['normalized_shares']:f}"
        )

    expected = run("sshare", "-anP", "--format=Account,User,NormShares").splitlines()
    assert [line(share) for share in api.get("/shares")["shares"]] == expected
    assert len(expected) >= 4


def test_the_status_names_the_leader_and_the_alarms(cluster, api):
    run("muster", "cluster", "pause", "--reason=upgrade")
    status = api.get("/status")
    run("muster", "cluster", "resume")
    assert (status["cluster"], status["leader"]) == ("local", cluster.leader())
    assert sorted(replica["role"] for replica in status["replicas"]) == ["follower", "follower", "leader"]
    assert [alarm["kind"] for alarm in status["alarms"]] == ["paused"]
