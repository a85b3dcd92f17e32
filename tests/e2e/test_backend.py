"""From an anomaly's log line to its trace, in MLflow."""

import json
import os

from playwright.sync_api import sync_playwright

from browser import launch
from charts import TOOLS, containers, environment, render
from harness import HTTP, eventually, free_port, log_lines, running

LOST = '{"request_id":"r-17","segment_id":"de","policy_variant":"thompson_v1"}'


def test_a_logged_trace_id_is_read_back_with_its_attributes(
    service, proxy, decide, stack, tmp_path
):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    mlflow = [TOOLS / "mlflow/bin/mlflow", "server", f"--port={port}", "--workers=1"]
    mlflow += [
        f"--backend-store-uri=sqlite:///{tmp_path}/db",
        f"--artifacts-destination={tmp_path}",
    ]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    stack.enter_context(running(mlflow, port, env=quiet))
    eventually("MLflow is up", lambda: HTTP.get(f"{url}/health").is_success, seconds=180)

    otlp = {"endpoint": f"http://$(K8S_NODE_IP):{port}", "protocol": "http/protobuf"}
    env = environment(containers(render({"otlp": otlp}))["sordino"])
    env["OTEL_EXPORTER_OTLP_HEADERS"] = "x-mlflow-experiment-id=0"
    sordino = proxy(service().port, env, tracing={"sample_ratio": 0})
    decide(sordino.port, [LOST])
    trace_id = eventually("a line", lambda: log_lines(tmp_path / "sordino.log", "anomaly"))[0][
        "trace_id"
    ]

    def stored():
        response = HTTP.get(f"{url}/api/3.0/mlflow/traces/get?trace_id=tr-{trace_id}")
        return response.is_success and response.json()["trace"]

    trace = eventually("the trace is stored", stored)
    spans = {span["name"]: span for span in trace["spans"]}
    server = spans["POST /v1/decide"]
    attributes = {a["key"]: a["value"].get("string_value") for a in server["attributes"]}
    assert (
        attributes.items()
        >= {
            "sordino.variant": "thompson_v1",
            "sordino.policy": "learned",
            "sordino.posteriors": "absent",
            "sordino.treatment": "fill",
        }.items()
    )
    assert "missing_posteriors" in json.dumps(server["events"])
    assert spans["POST"]["parent_span_id"] == server["span_id"]
    assert "ads-1" in json.dumps(trace), "the pod's name is a resource attribute"

    if directory := os.environ.get("SCREENSHOTS"):
        screenshot(f"{url}/#/experiments/0/traces?selectedEvaluationId=tr-{trace_id}", directory)


def screenshot(url, directory):
    with sync_playwright() as playwright:
        page = launch(playwright).new_page(viewport={"width": 1300, "height": 760})
        page.goto(url)
        page.wait_for_timeout(15000)
        drawer = {"x": 214, "y": 8, "width": 730, "height": 500}
        page.screenshot(path=f"{directory}/trace.png", clip=drawer)
