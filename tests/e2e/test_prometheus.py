"""A real Prometheus scrapes the binary, and runs the chart's rules and dashboard."""

import json
import shutil
from pathlib import Path

import traffic
from charts import MONITORING, dashboard, render
from harness import HTTP, eventually, free_port, output, running

JOB = "prod/ads-sordino"


def test_the_rules_pass_their_tests(tmp_path):
    rules = render(MONITORING)["PrometheusRule"]["spec"]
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


def test_the_metrics_lint_and_every_query_of_the_chart_finds_data(
    service, proxy, decide, stack, tmp_path
):
    sordino = proxy(service().port)
    bodies = [*traffic.bodies(300), "not json", '{"policy_variant":"fixed_\\"a\\\\"}']
    decide(sordino.port, bodies)
    output(
        ["promtool", "check", "metrics"],
        input=HTTP.get(f"http://127.0.0.1:{sordino.admin}/metrics").text,
    )

    target = {"targets": [f"127.0.0.1:{sordino.admin}"], "labels": {"namespace": "prod"}}
    scrape = {"job_name": JOB, "scrape_interval": "1s", "static_configs": [target]}
    (tmp_path / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [scrape]}))
    port = free_port()
    flags = [f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    stack.enter_context(
        running(["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"], port)
    )

    def values(query):
        response = HTTP.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": query})
        found = response.json()["data"]["result"] if response.is_success else []
        return [series["value"][1] for series in found if series["value"][1] != "NaN"]

    eventually("a scrape", lambda: values("sordino_requests_total"))
    decide(sordino.port, bodies)
    manifests = render(MONITORING)
    panels = dashboard(manifests)["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    # Without its threshold, an alert's expression has a value if it names real series.
    alerts = manifests["PrometheusRule"]["spec"]["groups"][0]["rules"]
    queries += [" ".join(alert["expr"].split()[:-2]) for alert in alerts]
    assert len(queries) > len(panels) + len(alerts)
    for query in queries:
        for variable, value in {"$job": JOB, "$variant": ".+", "$__rate_interval": "1m"}.items():
            query = query.replace(variable, value)
        eventually(query, lambda query=query: values(query))
