"""Nothing but health, metrics, the document and the console's files answers without a good token."""

import json
import re

import pytest
from cluster import USER, run, wait_for
from rest_client import PREFIX, Api
from served_cluster import ROOT, new_token

CONSOLE = ROOT / "web/console"
METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
UNKNOWN = ["/nothing", "/api", "/api/v1", "/api/v1/", "/api/v2/jobs", "/metrics/", "/../Cargo.toml", "//api/v1/jobs"]


def token_ids():
    return {token["id"] for token in json.loads(run("muster", "token", "list", "--json"))}


def expired(api):
    token = new_token("lifespan=1")
    wait_for("the token to expire", lambda: Api(api.address, token).call("GET", "/session").status != 200)
    return token


def revoked(api):
    before, token = token_ids(), new_token()
    Api(api.address, token).get("/session")
    run("muster", "token", "revoke", *(token_ids() - before))
    return token


BAD_TOKENS = {
    "none": lambda api: None,
    "made up": lambda api: "secret",
    "altered": lambda api: api.token[:-8] + "A" * 8,
    "unsigned": lambda api: api.token.rpartition(".")[0] + ".",
    "expired": expired,
    "revoked": revoked,
    "join": lambda api: json.loads(run("muster", "token", "create", "login", "front", "--json"))["token"],
}


@pytest.mark.parametrize("kind", BAD_TOKENS)
def test_every_path_and_method_refuses(api, kind):
    job, stranger = api.submit(hold=True), Api(api.address, BAD_TOKENS[kind](api))
    documented = [re.sub(r"\{\w+\}", str(job), path) for path in api.get("/openapi.json")["paths"]]
    assert f"{PREFIX}/jobs/{job}/release" in documented
    for path in documented + UNKNOWN:
        for method in METHODS:
            reply = stranger.fetch(method, path)
            assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), (method, path)
            assert method == "HEAD" or json.loads(reply.text)["code"] == "unauthorized"
    assert api.get(f"/jobs/{job}")["reason"] == "JobHeldUser"


def test_a_token_counts_only_as_a_bearer_header(api):
    stranger, path = Api(api.address), f"{PREFIX}/session"
    stranger.fetch("GET", f"{path}?access_token={api.token}&token={api.token}").expect(401)
    for headers in [{"Cookie": f"token={api.token}"}, {"Authorization": f"Basic {api.token}"}]:
        stranger.fetch("GET", path, headers=headers).expect(401)
    assert stranger.fetch("GET", path, headers={"Authorization": f"bearer {api.token}"}).expect(200)["user"] == USER


def test_the_open_paths_answer_on_every_replica(cluster):
    files = {f"/{file.relative_to(CONSOLE)}" for file in CONSOLE.rglob("*") if file.is_file()} - {"/index.html"}
    for address in cluster.addresses.values():
        for path in ["/healthz", "/readyz", "/metrics", f"{PREFIX}/openapi.json", "/", *files]:
            assert Api(address).fetch("GET", path).status == 200, path
            assert Api(address).fetch("POST", path).status in (401, 405), path


def test_a_preflight_has_no_content(api):
    headers = {"Origin": "http://localhost", "Access-Control-Request-Method": "DELETE"}
    reply = Api(api.address).fetch("OPTIONS", f"{PREFIX}/jobs/1", headers=headers)
    assert (reply.status, reply.text) == (204, "")
    assert "Authorization" in reply.headers["Access-Control-Allow-Headers"]
    assert "Access-Control-Allow-Credentials" not in reply.headers


def test_a_new_token_works_at_once_on_every_replica_and_is_stored_nowhere(cluster):
    token = new_token("lifespan=600")
    for replica in cluster.addresses:
        api = cluster.api(replica, token)
        session = api.get("/session")
        assert (session["user"], session["administrator"]) == (USER, True)
        assert 500 < session["expires"] - api.get("/status")["now"] <= 600
    secret = token.rpartition(".")[2].encode()
    written = [*cluster.directory.glob("state/**/*.log"), *cluster.directory.glob("log/*")]
    assert len(written) > 6
    assert [file for file in written if secret in file.read_bytes()] == []


def test_with_a_token_a_wrong_path_or_method_is_told_apart(api):
    api.call("GET", "/nothing").expect(404, "not_found")
    api.call("PUT", "/jobs").expect(405, "method_not_allowed")
