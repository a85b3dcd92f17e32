"""A real Prometheus scrapes the binary, and runs the chart's rules and dashboard."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import traffic
from charts import MONITORING, dashboard, render
from harness import HTTP, eventually, free_port, output, running
from manual import blocks

JOB = "prod/ads-sordino"
# By their hashes, a share of a half has the first name and not the second.
ENFORCING, OBSERVING = "ads-0", "ads-3"
GUARD = {"enabled": True, "guardMetric": 'posteriors_missing_total{job="app"}'}
WITH_GUARD = MONITORING | {"prometheusRule": GUARD}


def test_the_rules_pass_their_tests(tmp_path):
    rules = render(WITH_GUARD)["PrometheusRule"]["spec"]
    assert all(rule["annotations"]["runbook"] for rule in rules["groups"][0]["rules"])
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    output(["promtool", "check", "rules", tmp_path / "rules.yaml"])
    output(
        [
            "promtool",
            "test",
            "rules",
            shutil.copy(Path(__file__).with_name("alerts.yaml"), tmp_path),
        ]
    )


@dataclass
class Prometheus:
    port: int

    def values(self, query):
        for variable, value in {"$job": JOB, "$variant": ".+", "$__rate_interval": "1m"}.items():
            query = query.replace(variable, value)
        response = HTTP.get(f"http://127.0.0.1:{self.port}/api/v1/query", params={"query": query})
        found = response.json()["data"]["result"] if response.is_success else []
        return [float(series["value"][1]) for series in found if series["value"][1] != "NaN"]


def scraping(jobs, stack, directory):
    """`jobs` has the port of each pod, by the name of the job."""

    def job(name, ports):
        targets = [
            {"targets": [f"127.0.0.1:{port}"], "labels": {"namespace": "prod", "pod": pod}}
            for pod, port in ports.items()
        ]
        return {"job_name": name, "scrape_interval": "1s", "static_configs": targets}

    config = {"scrape_configs": [job(name, ports) for name, ports in jobs.items()]}
    (directory / "prometheus.yaml").write_text(json.dumps(config))
    port = free_port()
    flags = [f"--config.file={directory}/prometheus.yaml", f"--storage.tsdb.path={directory}/data"]
    stack.enter_context(
        running(["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"], port)
    )
    prometheus = Prometheus(port)
    targets = sum(len(ports) for ports in jobs.values())
    eventually("each target is scraped", lambda: prometheus.values("sum(up)") == [targets])
    return prometheus


def test_the_metrics_lint_and_the_dashboard_shows_an_enforcing_and_an_observing_pod(
    service, proxy, decide, stack, tmp_path
):
    apps = {pod: service() for pod in [ENFORCING, OBSERVING]}
    fields = {"drop": ["debug"], "defaults": {"surface": "tv"}, "required": ["request_id"]}
    pods = {
        pod: proxy(app.port, {"K8S_POD_NAME": pod}, enforce_share=0.5, decision=fields)
        for pod, app in apps.items()
    }
    jobs = {
        JOB: {pod: sordino.admin for pod, sordino in pods.items()},
        "app": {pod: app.port for pod, app in apps.items()},
    }
    bodies = [*traffic.bodies(100), "not json", '{"policy_variant":"fixed_\\"a\\\\"}']
    bodies.append('{"policy_variant":"fixed_v1","request_id":"r","segment_id":"de","debug":1}')
    prometheus = scraping(jobs, stack, tmp_path)

    def under_load(query):
        for sordino in pods.values():
            decide(sordino.port, bodies)
        return [value for value in prometheus.values(query) if value > 0]

    manifests = render(WITH_GUARD)
    panels = dashboard(manifests)["panels"]
    compared = [target["expr"] for panel in panels[:3] for target in panel["targets"]]
    assert len(compared) == 6
    for query in compared:
        eventually(query, lambda query=query: under_load(query))
    assert apps[ENFORCING].warnings() == 0 < apps[OBSERVING].warnings()
    assert prometheus.values(f'sordino_enforcing{{pod="{ENFORCING}"}}') == [1]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    for query in queries + blocks("docs/telemetry.md", "promql"):
        eventually(query, lambda query=query: prometheus.values(query))

    # The guard moves only where sordino observes, which is no reason for its alert.
    alerts = manifests["PrometheusRule"]["spec"]["groups"][0]["rules"]
    assert prometheus.values("sum(rate(posteriors_missing_total[1m]))")[0] > 0
    assert prometheus.values(alerts[-1]["expr"]) == []
    for name in set(re.findall(r"sordino_\w+", " ".join(alert["expr"] for alert in alerts))):
        assert prometheus.values(name), f"no series is called {name}"
    for sordino in pods.values():
        page = HTTP.get(f"http://127.0.0.1:{sordino.admin}/metrics").text
        output(["promtool", "check", "metrics"], input=page)
