"""An ordinary user may do and see through the API what the commands let them, and no more."""

import os
import pwd
import subprocess

import pytest
from cluster import run
from rest_client import IDLE_JOB, until
from served_cluster import new_token, served

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")

NOBODY = pwd.getpwnam("nobody")
SETTINGS = """
PrivateData=jobs,events,reservations,users,accounts
AuthAltParameters=max_token_lifespan=3600
JobSubmitPlugins=lua
PartitionName=staff Nodes=n1 AllowGroups=root
"""
POLICY = """
function slurm_job_submit(job_desc, part_list, submit_uid)
  if job_desc.name == "forbidden" then
    slurm.user_msg("not that name")
    return ESLURM_NOT_SUPPORTED
  end
  job_desc.comment = "seen from " .. submit_uid
  slurm.user_msg("welcome")
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  if job_desc.name == "forbidden" then return ESLURM_NOT_SUPPORTED end
end
"""


@pytest.fixture(scope="module")
def cluster():
    with served(replicas=1, files={"slurm.conf": SETTINGS, "job_submit.lua": POLICY}) as cluster:
        yield cluster


@pytest.fixture
def root(cluster):
    return cluster.api(cluster.leader())


@pytest.fixture
def user(cluster):
    return cluster.api(cluster.leader(), new_token("username=nobody"))


def as_nobody(*command):
    identity = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []}
    return subprocess.run(command, cwd="/", capture_output=True, text=True, check=False, **identity)


def test_a_user_makes_tokens_only_for_themselves_and_within_the_longest_lifespan(cluster):
    token = as_nobody("scontrol", "token").stdout.strip().removeprefix("SLURM_JWT=")
    session = cluster.api(cluster.leader(), token).get("/session")
    assert (session["uid"], session["operator"], session["administrator"]) == (NOBODY.pw_uid, False, False)
    for setting, cause in [("username=root", "another user"), ("lifespan=3601", "max_token_lifespan")]:
        result = as_nobody("scontrol", "token", setting)
        assert (result.returncode, result.stdout) == (1, "")
        assert cause in result.stderr


def test_a_job_runs_as_the_holder_of_the_token(user):
    ids = f"{NOBODY.pw_uid} {NOBODY.pw_gid} {NOBODY.pw_dir}"
    job = user.submit(script=f'#!/bin/sh\ntest "$(id -u) $(id -G) $HOME" = "{ids}"')
    assert user.job_in(job, "COMPLETED")["user"] == "nobody"


@pytest.mark.parametrize("option", ["--partition=staff", "--nice=-5", "--uid=0", "--gid=0"])
def test_what_sbatch_refuses_is_refused(user, option):
    assert as_nobody("sbatch", "--hold", option, "--wrap=true").returncode != 0
    assert user.call("POST", "/jobs", IDLE_JOB | {"hold": True, "options": [option]}).status in (403, 422)


def test_a_user_changes_nothing_that_is_not_theirs(root, user):
    job = root.submit(hold=True)
    requests = [
        ("DELETE", f"/jobs/{job}"),
        ("PATCH", f"/jobs/{job}", {"name": "mine"}),
        *(("POST", f"/jobs/{job}/{action}") for action in ["hold", "release", "requeue"]),
        ("POST", f"/jobs/{job}/signal", {"signal": "KILL"}),
        ("PATCH", "/nodes/n1", {"state": "drain", "reason": "mine"}),
        ("PATCH", "/partitions/main", {"settings": ["State=DOWN"]}),
        ("PATCH", "/licenses/ansys", {"total": 99}),
        ("POST", "/reservations", {"duration": 60, "nodes": "n1", "users": ["nobody"]}),
        ("DELETE", "/reservations/any"),
    ]
    assert [(request, status) for request in requests if (status := user.call(*request).status) != 403] == []
    assert root.get(f"/jobs/{job}")["reason"] == "JobHeldUser"


def test_an_owner_releases_their_own_hold_but_not_an_operators(root, user):
    job = user.submit(options=["--begin=now+1hour"], time_limit=60)
    user.call("POST", f"/jobs/{job}/hold").expect(204)
    user.call("POST", f"/jobs/{job}/release").expect(204)
    root.call("POST", f"/jobs/{job}/hold").expect(204)
    user.call("POST", f"/jobs/{job}/release").expect(403)
    user.call("PATCH", f"/jobs/{job}", {"settings": ["Priority=99999"]}).expect(403)
    user.cancel(job)


def test_private_jobs_are_in_no_answer(root, user):
    secret, own = root.submit(name="secret"), user.submit()
    root.job_in(secret, "RUNNING")
    assert own in user.ids()
    assert user.ids() == sorted(map(int, as_nobody("squeue", "-h", "--states=all", "--format=%A").stdout.split()))
    assert user.get("/jobs", search="secret")["total"] == 0
    assert {job["user"] for job in user.get("/history")["jobs"]} == {"nobody"}
    assert user.ids("/history", id=secret) == []
    for below in ["", "/why"]:
        user.call("GET", f"/jobs/{secret}{below}").expect(404)
    assert user.call("GET", f"/jobs/{secret}/script").status in (403, 404)


def test_private_accounts_and_reservations_are_left_out(root, user):
    run("sacctmgr", "-i", "add", "account", "hidden")
    run("sacctmgr", "-i", "add", "user", "daemon", "account=hidden")
    root.call(
        "POST", "/reservations", {"name": "hidden", "duration": 60, "licenses": "matlab", "users": ["root"]}
    ).expect(201)
    for path in ["/accounts", "/reservations"]:
        assert "hidden" in root.call("GET", path).text
        assert "hidden" not in user.call("GET", path).text


def test_private_events_are_left_out(root, user):
    with root.events() as all_events, user.events() as own_events, root.events(uid=NOBODY.pw_uid) as filtered:
        secret = root.submit(hold=True)
        root.call("PATCH", "/nodes/n2", {"state": "drain", "reason": "secret"}).expect(204)
        own = user.submit(hold=True)
        everything = until(all_events, "job_submitted", own)
        assert any(event.get("node") == "n2" for event in everything)
        assert any(event.get("job", {}).get("id") == secret for event in everything)
        expected = [event for event in everything if event.get("job", {}).get("uid") == NOBODY.pw_uid]
        assert until(own_events, "job_submitted", own) == until(filtered, "job_submitted", own) == expected


def test_the_submit_policy_changes_and_refuses(user):
    submitted = user.call("POST", "/jobs", IDLE_JOB | {"hold": True}).expect(201)
    assert submitted["notes"] == ["welcome"]
    assert user.get(f"/jobs/{submitted['id']}")["comment"] == f"seen from {NOBODY.pw_uid}"
    problem = user.call("POST", "/jobs", IDLE_JOB | {"name": "forbidden"}).expect(422)
    assert problem["details"][0] == "not that name"
    assert problem["message"] in as_nobody("sbatch", "-Jforbidden", "--wrap=true").stderr
    user.call("PATCH", f"/jobs/{submitted['id']}", {"name": "forbidden"}).expect(422, problem["code"])


def test_a_key_is_its_users_own(root, user):
    jobs = {api.call("POST", "/jobs", IDLE_JOB | {"hold": True}, key="same").expect(201)["id"] for api in (root, user)}
    assert len(jobs) == 2


def test_rights_follow_the_accounts_while_a_token_lasts(cluster, root):
    other, job = cluster.api(cluster.leader(), new_token("username=bin")), root.submit(hold=True)
    run("sacctmgr", "-i", "add", "user", "bin", "account=root", "adminlevel=operator")
    other.call("PATCH", f"/jobs/{job}", {"comment": "by an operator"}).expect(200)
    run("sacctmgr", "-i", "modify", "user", "bin", "set", "adminlevel=none")
    other.call("DELETE", f"/jobs/{job}").expect(403)


def test_a_site_can_hide_its_nodes_and_leave_tokens_to_administrators():
    settings = "PrivateData=nodes,partitions\nAuthAltParameters=disable_token_creation\n"
    with served(replicas=1, files={"slurm.conf": settings}) as cluster:
        assert "disable_token_creation" in as_nobody("scontrol", "token").stderr
        user = cluster.api(cluster.leader(), new_token("username=nobody"))
        for path in ["/nodes", "/nodes/n1", "/gres"]:
            user.call("GET", path).expect(403, "access_denied")
        assert user.get("/partitions") == {"partitions": []}
        assert "permission denied" in as_nobody("sinfo").stderr
