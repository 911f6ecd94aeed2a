"""Submitting a job, and acting on it."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import pytest
from cluster import USER, queue, run, wait_for
from rest_client import IDLE_JOB, PREFIX

MIB = 1 << 20
SCRIPT = """#!/bin/sh
#SBATCH --job-name=script --comment=script --time=7 --cpus-per-task=2 --output=out-%j
printf '%s|' "$PWD" "$GREETING" "$USER" "$SLURM_CPUS_PER_TASK" "${OF_THE_DAEMONS-unset}" "$@"
exit 3
"""


def test_a_job_runs_with_its_directives_options_fields_and_environment(api, tmp_path):
    (tmp_path / "below").mkdir()
    submission = {
        "script": SCRIPT,
        "working_directory": str(tmp_path),
        "arguments": ["two words", "--hold"],
        "environment": {"GREETING": "a=b,\nç"},
        "options": ["--job-name=options", "--comment", "options", "-D", "below", "-C", "fast"],
        "name": "field",
    }
    reply = api.call("POST", "/jobs", submission)
    number = reply.expect(201)["id"]
    assert reply.headers["Location"] == f"{PREFIX}/jobs/{number}"
    job = api.job_in(number, "FAILED")
    expected = {"name": "field", "comment": "options", "time_limit": 420, "cpus": 2, "nodes": "n1", "exit_code": 3}
    assert {key: job[key] for key in expected} == expected
    assert job["output"] == f"{tmp_path}/below/out-{number}"
    output = (tmp_path / f"below/out-{number}").read_text()
    assert output == f"{tmp_path}/below|a=b,\nç|{USER}|2|unset|two words|--hold|"
    assert api.get(f"/jobs/{number}/script")["script"] == SCRIPT
    assert [(step["id"], step["exit_code"]) for step in api.get(f"/jobs/{number}/why")["steps"]] == [("batch", 3)]


def test_the_fields_mean_what_the_options_of_sbatch_do(api):
    first = api.submit(hold=True)
    fields = {"node_count": 1, "tasks": 2, "cpus_per_task": 2, "memory_per_node": 500, "time_limit": 61}
    fields |= {"gres": "gpu:2", "licenses": "ansys:3,matlab", "partition": "urgent", "dependency": f"afterok:{first}"}
    number = api.submit(**fields)
    options = f"-N1 -n2 -c2 --mem=500 -t2 --gres=gpu:2 -Lansys:3,matlab -purgent -dafterok:{first} -o/dev/null"
    twin = run("sbatch", "--parsable", *options.split(), "--wrap=true").strip()
    columns = "%D %C %c %m %l %b %W %P %E"
    assert queue(columns, f"--jobs={number}") == queue(columns, f"--jobs={twin}")
    job = api.get(f"/jobs/{number}")
    assert (job["cpus"], job["memory"], job["time_limit"], job["reason"]) == (4, 500, 120, "Dependency")
    assert [(each["name"], each["count"]) for each in job["gres"]] == [("gpu", 2)]
    assert [(each["name"], each["count"]) for each in job["licenses"]] == [("ansys", 3), ("matlab", 1)]


def test_a_job_can_start_steps(api, tmp_path):
    environment = {"PATH": run("printenv", "PATH").strip()}
    script = "#!/bin/sh\nsrun printenv SLURMD_NODENAME"
    api.job_in(api.submit(script=script, node_count=2, output=f"{tmp_path}/out", environment=environment), "COMPLETED")
    assert sorted((tmp_path / "out").read_text().split()) == ["n1", "n2"]


@pytest.mark.parametrize(
    ("fields", "status", "code"),
    [
        ({"nmae": "typo"}, 400, "bad_request"),
        ({"tasks": -1}, 400, "bad_request"),
        ({"script": "hostname"}, 422, "invalid_request"),
        ({"working_directory": "relative"}, 422, "invalid_request"),
        ({"name": "a\0b"}, 422, "invalid_request"),
        ({"environment": {"A=B": "c"}}, 422, "invalid_request"),
        ({"options": ["--no-such-option"]}, 422, "invalid_request"),
        ({"options": ["stray"]}, 422, "invalid_request"),
        ({"options": ["--comment"]}, 422, "invalid_request"),
        ({"options": ["--wrap=true"]}, 422, "invalid_request"),
        ({"options": ["--wait"]}, 422, "invalid_request"),
        ({"options": ["--test-only"]}, 422, "invalid_request"),
        ({"options": ["--clusters=other"]}, 422, "invalid_request"),
        ({"partition": "nowhere"}, 422, "invalid_partition"),
        ({"licenses": "nothing"}, 422, "invalid_license"),
    ],
    ids=str,
)
def test_a_bad_submission_is_refused(api, tmp_path, fields, status, code):
    before = api.ids()
    api.call("POST", "/jobs", IDLE_JOB | {"working_directory": str(tmp_path)} | fields).expect(status, code)
    assert api.ids() == before


def test_a_replica_reads_no_file_for_its_caller(api, tmp_path):
    file = tmp_path / "nodes"
    file.write_text("n1\n")
    for option in ["nodefile", "nodelist", "exclude", "export-file"]:
        api.call("POST", "/jobs", IDLE_JOB | {"options": [f"--{option}={file}"]}).expect(422)
        api.call("POST", "/jobs", IDLE_JOB | {"script": f"#!/bin/sh\n#SBATCH --{option}={file}\ntrue"}).expect(422)
    job = api.submit(hold=True)
    for key in ["ReqNodeList", "ExcNodeList"]:
        api.call("PATCH", f"/jobs/{job}", {"settings": [f"{key}={file}"]}).expect(422)
    api.call("POST", "/reservations", {"duration": 60, "nodes": str(file), "users": [USER]}).expect(422)


def test_sizes_are_limited(api):
    def script_of(size):
        return "#!/bin/sh\n".ljust(size, "#")

    job = api.submit(script=script_of(4 * MIB), hold=True)
    assert len(api.get(f"/jobs/{job}/script")["script"]) == 4 * MIB
    for fields in [
        {"script": script_of(4 * MIB + 1)},
        {"environment": {"A": "a" * 2 * MIB}},
        {"options": ["-H"] * 1001},
    ]:
        api.call("POST", "/jobs", IDLE_JOB | fields).expect(422)
    # The answer comes before any of the body is sent.
    api.fetch("POST", f"{PREFIX}/jobs", headers={"Content-Length": str(8 * MIB + 1)}).expect(413)
    api.call("POST", "/jobs", repeat(b" " * (8 * MIB + 1), 1)).expect(413)
    api.call("POST", "/jobs", "[" * 100_000, key="deep").expect(400)
    for key in ["", "k" * 256]:
        api.call("POST", "/jobs", IDLE_JOB, key=key).expect(400)
    assert api.ids(state="pending") == [job]


def test_a_key_makes_one_job_whichever_replicas_are_asked_at_once(cluster, api):
    submission = IDLE_JOB | {"name": "once", "hold": True}
    with ThreadPoolExecutor(12) as pool:
        replicas = [*cluster.addresses] * 4
        replies = pool.map(lambda name: cluster.api(name).call("POST", "/jobs", submission, key="once"), replicas)
    assert [*{reply.expect(201)["id"] for reply in replies}] == api.ids(name="once")
    api.call("POST", "/jobs", json.dumps(submission, indent=2), key="once").expect(422)
    assert len(api.ids(name="once")) == 1


def test_a_key_is_refused_for_another_request(api):
    job = api.call("POST", "/jobs", IDLE_JOB | {"hold": True}, key="reused").expect(201)["id"]
    for request in [("POST", "/jobs", IDLE_JOB), ("DELETE", f"/jobs/{job}")]:
        assert "Idempotency-Key" in api.call(*request, key="reused").expect(422)["message"]
    assert api.ids(state="pending,running") == [job]


def test_a_repeated_change_is_answered_and_not_made_again(api):
    job = api.submit(options=["--begin=now+1hour"])
    api.call("POST", f"/jobs/{job}/hold", key="hold").expect(204)
    api.call("POST", f"/jobs/{job}/release").expect(204)
    api.call("POST", f"/jobs/{job}/hold", key="hold").expect(204)
    assert not api.get(f"/jobs/{job}")["held"]


def test_update_changes_only_what_is_given(api):
    other, job = api.submit(hold=True), api.submit(hold=True, name="old", comment="note")
    update = {"name": "new = name", "time_limit": 90, "partition": "urgent", "settings": ["NumTasks=2"]}
    api.call("PATCH", f"/jobs/{job}", update).expect(200)
    assert queue("%j|%l|%P|%C|%k", f"--jobs={job}") == ["new = name|2:00|urgent|2|note"]
    api.call("PATCH", f"/jobs/{job}", {"comment": ""}).expect(200)
    assert api.get(f"/jobs/{job}")["comment"] is None
    api.call("PATCH", f"/jobs/{job}", {"partition": "nowhere"}).expect(422, "invalid_partition")
    api.call("PATCH", f"/jobs/{job}", {"settings": ["Colour=red"]}).expect(422)
    api.call("PATCH", f"/jobs/{job}", {"settings": [f"JobId={other}"], "comment": "astray"})
    assert api.get(f"/jobs/{other}")["comment"] is None


def test_hold_release_requeue_and_cancel(api):
    job = api.submit(hold=True)
    assert api.get(f"/jobs/{job}")["held"]
    api.call("POST", f"/jobs/{job}/release").expect(204)
    api.job_in(job, "RUNNING")
    api.call("POST", f"/jobs/{job}/requeue").expect(204)
    wait_for("a second run", lambda: api.job_in(job, "RUNNING")["restarts"] == 1)
    api.cancel(job)
    assert api.job_in(job, "CANCELLED")["ended"]
    api.call("DELETE", f"/jobs/{job}").expect(409, "job_finished")


@pytest.mark.parametrize("job", ["999999", "0", "x", "1,2", "18446744073709551616"])
def test_an_unknown_job_is_not_found(api, job):
    for method, below in [("GET", ""), ("GET", "/why"), ("GET", "/script"), ("DELETE", ""), ("POST", "/hold")]:
        api.call(method, f"/jobs/{job}{below}").expect(404, "invalid_job_id")


def test_one_task_of_an_array_is_cancelled_alone(api):
    array = api.submit(array="1-3", hold=True)
    assert api.get(f"/jobs/{array}")["count"] == 3
    api.cancel(f"{array}_2")
    assert queue("%K %T", f"--jobs={array}") == ["1 PENDING", "2 CANCELLED", "3 PENDING"]
    assert api.get(f"/jobs/{array}_2")["label"] == api.get(f"/jobs/{array}_2/why")["job"]["label"] == f"{array}_2"
    assert api.get(f"/jobs/{array}_3")["state"] == "PENDING"


def test_a_signal_reaches_the_script(api, tmp_path):
    script = "#!/bin/sh\ntrap 'exit 7' USR1\ntouch ready\nwhile :; do sleep 0.1; done"
    job = api.submit(script=script, working_directory=str(tmp_path))
    wait_for("the script's trap", (tmp_path / "ready").exists)
    api.call("POST", f"/jobs/{job}/signal", {"signal": "NOSUCH"}).expect(422)
    api.call("POST", f"/jobs/{job}/signal", {"signal": "USR1", "batch": True}).expect(204)
    assert api.job_in(job, "FAILED")["exit_code"] == 7


def test_why_names_the_shortage_and_its_holder(api):
    holder = api.submit(licenses="ansys:3", time_limit=600)
    api.job_in(holder, "RUNNING")
    job = api.submit(licenses="ansys:2", time_limit=600)
    wait_for("a planned start", lambda: api.ids(planned="true") == [job])
    why = api.get(f"/jobs/{job}/why")
    assert why["job"]["reason"] == "Licenses"
    assert why["job"]["expected_start"] >= api.get(f"/jobs/{holder}")["expected_end"]
    assert why["shortages"] == [{"tres": "license/ansys", "needed": 2, "free": 1, "total": 4}]
    assert [(each["id"], each["amount"]) for each in why["holders"]] == [(holder, 3)]
    assert why["sentences"][0] in " ".join(run("muster", "why", str(job)).split())
