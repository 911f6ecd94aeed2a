"""schemathesis against the served document. API_FUZZ_SEED and API_FUZZ_EXAMPLES give other and longer runs."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from cluster import USER, run
from rest_client import PREFIX
from served_cluster import served


def populate(api):
    """Makes what fuzzing.toml names."""
    api.job_in(api.submit(script="#!/bin/sh\nfalse"), "FAILED")
    api.job_in(api.submit(gres="gpu:1", licenses="ansys:3"), "RUNNING")
    api.submit(licenses="ansys:2")
    api.submit(array="1-9", hold=True)
    api.submit(script="#!/bin/sh\n#SBATCH -n1 -H\n#SBATCH hetjob\n#SBATCH -n1\ntrue", hold=True)
    reservation = {"name": "course", "duration": 3600, "licenses": "matlab", "users": [USER]}
    api.call("POST", "/reservations", reservation).expect(201)


def fuzz(api, directory, *options):
    """Returns the requests that it made, with their answers."""
    command = [
        *(Path(sys.executable).with_name("schemathesis"), f"--config-file={Path(__file__).with_name('fuzzing.toml')}"),
        *("run", f"http://{api.address}{PREFIX}/openapi.json", f"--header=Authorization: Bearer {api.token}"),
        f"--seed={os.environ.get('API_FUZZ_SEED', 1)}",
        f"--max-examples={os.environ.get('API_FUZZ_EXAMPLES', 50)}",
        *("--request-timeout=60", "--suppress-health-check=all", "--no-color", "--report-har-path=calls.har", *options),
    ]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads((directory / "calls.har").read_text())["log"]["entries"]


def operation_of(operations, request):
    path = re.sub(r"^http://[^/]*|\?.*", "", request["url"])
    matching = (each for each in operations if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", each[1]), path))
    return next((each for each in matching if each[0] == request["method"]), None)


# A run by hand may be of any length, and each request has a limit of its own.
@pytest.mark.timeout(0)
def test_no_request_gets_a_server_error_or_an_undocumented_answer(tmp_path, record_property):
    with served(replicas=1) as cluster:
        api = cluster.api(cluster.leader())
        populate(api)
        # No route lifts a pause, so no fuzzed job can run.
        run("muster", "cluster", "pause")
        # Signals go first too, since the other operations may end the one running job.
        calls = fuzz(api, tmp_path, f"--include-path={PREFIX}/jobs/{{id}}/signal") + fuzz(api, tmp_path)
        assert '\nmuster_job_events_total{event="started"} 2\n' in api.fetch("GET", "/metrics").text
        paths = api.get("/openapi.json")["paths"]

    operations = {(method.upper(), path) for path in paths for method in paths[path]} - {("GET", f"{PREFIX}/events")}
    served_well = Counter(
        operation_of(operations, call["request"]) for call in calls if call["response"]["status"] < 300
    )
    record_property("measured", f"{len(calls)} fuzzed requests, of which {served_well.total()} succeeded")
    assert operations - served_well.keys() == set()
