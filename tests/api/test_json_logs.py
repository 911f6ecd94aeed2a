"""The daemons' logs, as JSON and as text."""

import json

from cluster import USER, wait_for
from served_cluster import served

HOSTILE = 'x" job=999\n{"job":999,"message":"forged"}\r\x1b[31m'


def live_a_life(api, directory):
    """Returns a job that was held, changed, preempted, run again and cancelled, and its preemptor."""
    # A job is RUNNING before its node has heard of it, so each run leaves a mark.
    script = "#!/bin/sh\ntouch run-${SLURM_RESTART_COUNT:-0}\nexec sleep 600"
    job = api.submit(script=script, working_directory=str(directory), name=HOSTILE, hold=True, gres="gpu:2")
    api.call("PATCH", f"/jobs/{job}", {"comment": HOSTILE}).expect(200)
    api.call("POST", f"/jobs/{job}/release").expect(204)
    wait_for("the first run", (directory / "run-0").exists)
    preemptor = api.submit(script="#!/bin/sh\ntrue", partition="urgent", gres="gpu:2")
    api.job_in(preemptor, "COMPLETED")
    wait_for("the second run", (directory / "run-1").exists)
    api.cancel(job)
    api.job_in(job, "CANCELLED")
    api.call("PATCH", "/nodes/n1", {"state": "drain", "reason": HOSTILE}).expect(204)
    return job, preemptor


def test_one_id_finds_the_whole_story_of_a_job(tmp_path):
    with served(MUSTER_LOG_FORMAT="json") as cluster:
        job, preemptor = live_a_life(cluster.api(cluster.leader()), tmp_path)
        for replica in cluster.addresses:
            cluster.api(replica).job_in(job, "CANCELLED")
        cluster.down()
        logs = {log.stem: [*map(json.loads, log.read_text().splitlines())] for log in cluster.directory.glob("log/*")}

    for lines in logs.values():
        assert all({"timestamp", "level", "message"} <= line.keys() for line in lines)
        assert {line["job"] for line in lines if "job" in line} <= {job, preemptor}
    for replica in cluster.addresses:
        story = [line for line in logs[replica] if line.get("job") == job and line["message"] != "eligible"]
        messages = "submitted updated released started ending requeued started ending finished"
        assert [line["message"] for line in story] == messages.split()
        assert story[0]["name"] == HOSTILE
        assert (story[3]["first_node"], story[4]["cause"], story[4]["for_job"]) == ("n2", "Preempted", preemptor)
        assert (story[-1]["state"], story[-1]["by"]) == ("Cancelled", USER)
    on_node = [line["message"] for line in logs["agent-n2"] if line.get("job") == job]
    assert on_node == ["starting a run", "a run has ended"] * 2


def test_no_name_forges_a_line_of_text(tmp_path):
    with served(replicas=1) as cluster:
        job, _ = live_a_life(cluster.api(cluster.leader()), tmp_path)
        text = (cluster.directory / "log/controller-1.log").read_bytes().decode()
    assert not {"\r", "\x1b"} & set(text)
    assert all(line[:4].isdigit() for line in text.splitlines())
    assert f" submitted job={job} " in text
    assert 'name="x\\" job=999\\n' in text
