"""The files of deploy/monitoring and the table in docs/monitoring.md, against a real Prometheus."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
import yaml
from cluster import USER, run, wait_for
from rest_client import Api
from served_cluster import ROOT, served

pytestmark = pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")

FILES = ROOT / "deploy/monitoring"
MANUAL = (ROOT / "docs/monitoring.md").read_text()
RULES = [rule for group in yaml.safe_load((FILES / "alerts.yml").read_text())["groups"] for rule in group["rules"]]
PANELS = {
    panel["title"]: panel["targets"]
    for panel in json.loads((FILES / "dashboard.json").read_text())["panels"]
    if panel["type"] != "row"
}
MIB = 1 << 20


class Prometheus(Api):
    def query(self, expression):
        expression = expression.replace("$cluster", "lab").replace("$__rate_interval", "5m")
        return self.fetch("GET", f"/api/v1/query?{urlencode({'query': expression})}").expect(200)["data"]["result"]

    def panel(self, title):
        """Its values by their legends."""
        values = [
            (
                re.sub(r"{{(\w+)}}", lambda it, row=row: row["metric"][it[1]], target.get("legendFormat", "")),
                row["value"][1],
            )
            for target in PANELS[title]
            for row in self.query(target["expr"])
        ]
        assert len(dict(values)) == len(values), values
        return {legend: float(value) for legend, value in values}

    def alerts(self):
        """Those that are pending or firing."""
        labels = [row["metric"] for row in self.query("ALERTS")]
        return {(each["alertname"], each["cluster"], each.get("instance") or each.get("kind")) for each in labels}


def settles(find, expected):
    """Prometheus is a scrape behind the cluster."""
    try:
        wait_for(str(expected), lambda: find() == expected)
    except TimeoutError:
        assert find() == expected


@contextmanager
def scraping(directory, clusters):
    """The example's configuration, with a dev cluster's addresses and plain HTTP, and in a hurry."""
    config = yaml.safe_load((FILES / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(FILES / name) for name in config["rule_files"]]
    [job] = config["scrape_configs"]
    del job["scheme"], job["tls_config"]
    job["static_configs"] = [
        {"targets": [*cluster.addresses.values()], "labels": {"cluster": name}} for name, cluster in clusters.items()
    ]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    log = directory / "log"
    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]
    with log.open("w") as output, subprocess.Popen(command, cwd=directory, stderr=output) as process:
        try:
            wait_for("Prometheus", lambda: "Server is ready" in log.read_text())
            yield Prometheus(re.search(r'"Listening on" address=(\S+)', log.read_text())[1])
        finally:
            process.kill()


@pytest.fixture(scope="module")
def other():
    """A second cluster, whose one job must show up nowhere."""
    with served(replicas=1) as cluster:
        api = cluster.api(cluster.leader())
        api.job_in(api.submit(licenses="ansys", gres="gpu:1", tasks=4), "RUNNING")
        yield cluster


@pytest.fixture(scope="module")
def cluster(other):
    with served() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def prometheus(cluster, other, tmp_path_factory):
    with scraping(tmp_path_factory.mktemp("prometheus"), {"lab": cluster, "other": other}) as prometheus:
        # A rate needs a sample from before the work.
        wait_for("a scrape of each replica", lambda: len(prometheus.query("muster_ready")) == 4)
        api = cluster.api(cluster.leader())
        api.job_in(api.submit(script="#!/bin/sh\nfalse"), "FAILED")
        api.job_in(api.submit(gres="gpu:2"), "RUNNING")
        api.job_in(api.submit(gres="gpu:1", partition="urgent", licenses="ansys:3", cpus_per_task=2), "RUNNING")
        api.submit(licenses="ansys:2", array="1-5")
        api.submit(licenses="ansys:2", hold=True)
        api.call("POST", "/reservations", {"duration": 3600, "licenses": "matlab", "users": [USER]}).expect(201)
        api.call("PATCH", "/nodes/n1", {"state": "drain", "reason": "test"}).expect(204)
        settles(lambda: prometheus.panel("Nodes")["drained"], 1)
        yield prometheus


def test_promtool_accepts_the_files_and_every_alert_has_a_unit_test():
    run("promtool", "check", "config", FILES / "prometheus.yml")
    run("promtool", "check", "rules", FILES / "alerts.yml")
    run("promtool", "test", "rules", FILES / "alerts.test.yml")
    tested = set(re.findall(r'alertname="(\w+)"', (FILES / "alerts.test.yml").read_text()))
    assert tested == {rule["alert"] for rule in RULES} == set(re.findall(r"^\| `(Muster\w+)`", MANUAL, re.M))


def test_promtool_accepts_the_metrics(cluster, prometheus):
    for replica in cluster.addresses:
        run("promtool", "check", "metrics", stdin=cluster.api(replica).fetch("GET", "/metrics").text)


def test_the_manual_lists_exactly_the_metrics_and_their_labels(prometheus):
    served = {}
    for row in prometheus.query('{__name__=~"muster_.*"}'):
        labels = row["metric"]
        name = re.sub(r"_(bucket|sum|count)$", "", labels.pop("__name__"))
        served.setdefault(name, set()).update(labels.keys() - {"job", "instance", "cluster", "le"})
    rows = re.findall(r"^\| `(muster_\w+)` \|([^|]*)\|", MANUAL, re.M)
    assert {name: set(re.findall(r"`(\w+)`", labels)) for name, labels in rows} == served


def test_every_selector_of_the_rules_and_the_dashboard_finds_series(prometheus):
    for expression in [each["expr"] for each in RULES] + [
        each["expr"] for targets in PANELS.values() for each in targets
    ]:
        prometheus.query(expression)
        selectors = re.findall(r"\b(?:muster_\w+|up)\b(?:\{.*?\})?", expression)
        assert selectors
        for selector in selectors:
            assert prometheus.query(selector), selector


@pytest.mark.parametrize(
    ("title", "expected"),
    {
        "Replicas ready": {"": 3},
        "Running jobs": {"": 1},
        "Pending jobs": {"": 7},
        "CPUs allocated": {"": 0.25},
        "Alarms": {},
        "Nodes down or silent": {},
        "Running jobs by partition": {"urgent": 1},
        "Pending jobs by partition": {"main": 7},
        "Nodes": {"drained": 1, "mixed": 1, "future": 5},
        "CPUs": {"allocated": 2, "idle": 2, "unavailable": 4},
        "Memory": {"allocated": 200 * MIB, "idle": 7800 * MIB, "unavailable": 8000 * MIB},
        "GPUs and other GRES": {"gpu a100 allocated": 1, "gpu a100 configured": 2},
        "Licenses": {"ansys allocated": 3, "matlab reserved": 1, "ansys configured": 4, "matlab configured": 2},
        "Jobs waiting that need GRES or licenses": {"gpu": 1, "ansys": 5},
        "Log entries behind": {},
        "Agents and event streams": {"agents": 2},
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_panel_counts_the_cluster_once(prometheus, title, expected):
    settles(lambda: {legend: value for legend, value in prometheus.panel(title).items() if value}, expected)


def test_every_panel_has_data_and_rates_are_not_added_up(cluster, prometheus):
    for title, targets in PANELS.items():
        for target in targets:
            values = [float(row["value"][1]) for row in prometheus.query(target["expr"])]
            assert values and all(value >= 0 for value in values), title
    assert prometheus.panel("Leader")[cluster.addresses[cluster.leader()]] == 1
    wait_for("a wait", lambda: prometheus.panel("Longest wait")["main"] > 0)

    leader = f'instance="{cluster.addresses[cluster.leader()]}"'
    for title, series, counts in [
        ("Job events a minute", "job_events", {"submitted": 9, "started": 3, "requeued": 1, "finished": 1}),
        ("Jobs finished a minute", "jobs_finished", {"failed": 1}),
        ("Preemptions a minute", "preemptions", {"requeue": 1}),
    ]:
        for replica in cluster.addresses:
            page = cluster.api(replica).fetch("GET", "/metrics").text
            found = re.findall(rf'^muster_{series}_total{{\w+="(\w+)"}} ([1-9]\d*)$', page, re.M)
            assert {label: int(count) for label, count in found} == counts
        [target] = PANELS[title]
        ratios = prometheus.query(f"sum({target['expr']}) / sum(rate(muster_{series}_total{{{leader}}}[5m]))")
        assert float(ratios[0]["value"][1]) == pytest.approx(60)


def test_alerts_follow_a_pause_and_the_loss_of_replicas(cluster, prometheus):
    settles(prometheus.alerts, set())
    run("muster", "cluster", "pause")
    settles(prometheus.alerts, {("MusterAlarm", "lab", "paused")})
    run("muster", "cluster", "resume")

    first, second = cluster.leader(), cluster.followers()[0]
    down = [("MusterReplicaDown", "lab", cluster.addresses[replica]) for replica in (first, second)]
    cluster.kill(first)
    settles(prometheus.alerts, {down[0], ("MusterNoReplicaToSpare", "lab", None)})
    settles(lambda: prometheus.panel("Pending jobs"), {"": 7})
    cluster.kill(second)
    settles(prometheus.alerts, {*down, ("MusterNoQuorum", "lab", None)})
    assert prometheus.panel("Replicas ready") == {"": 0}
    cluster.revive(first, second)
    settles(prometheus.alerts, set())
