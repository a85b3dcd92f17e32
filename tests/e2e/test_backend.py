"""From an anomaly's log line to its trace, in MLflow."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from playwright.sync_api import sync_playwright

from browser import launch
from charts import TOOLS, containers, environment, render
from harness import HTTP, eventually, free_port, log_lines, running

LOST = '{"request_id":"r-17","segment_id":"de","policy_variant":"thompson_v1"}'
# As Finagle sends them, for a trace that it does not sample.
B3 = {
    "x-b3-traceid": "463ac35c9f6413ad",
    "x-b3-spanid": "a2fb4a1d1a96d312",
    "x-b3-sampled": "false",
    "user-agent": "player/4.2",
}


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
    env["OTEL_PROPAGATORS"] = "tracecontext,b3multi"
    sordino = proxy(service().port, env, tracing={"sample_ratio": 0})
    decide(sordino.port, [LOST])
    decide(sordino.port, [LOST], B3)
    eventually("two lines", lambda: len(log_lines(tmp_path / "sordino.log", "anomaly")) == 2)
    trace_id, of_b3 = (line["trace_id"] for line in log_lines(tmp_path / "sordino.log", "anomaly"))

    def stored(trace_id):
        query = f"trace_id=tr-{trace_id}&allow_partial=true"
        response = HTTP.get(f"{url}/api/3.0/mlflow/traces/get?{query}")
        trace = response.is_success and response.json()["trace"]
        return trace and len(trace.get("spans", [])) == 2 and trace

    assert of_b3 == B3["x-b3-traceid"].zfill(32)
    continued = json.dumps(eventually("the B3 caller's trace", lambda: stored(of_b3)))
    assert "missing_posteriors" in continued and "player/4.2" in continued

    trace = eventually("the trace is stored", lambda: stored(trace_id))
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


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_real_grpc_server_takes_the_export_after_a_refusal(
    compression, service, proxy, decide, stack, tmp_path
):
    received = []

    def export(message, context):
        received.append(message)
        if len(received) == 1:
            context.abort(grpc.StatusCode.UNAVAILABLE, "starting")
        return b""

    server = grpc.server(ThreadPoolExecutor(1))
    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    name = "opentelemetry.proto.collector.trace.v1.TraceService"
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, methods)])
    endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    stack.callback(server.stop, 0)

    tracing = {"endpoint": endpoint, "protocol": "grpc", "compression": compression}
    sordino = proxy(service().port, tracing=tracing)
    decide(sordino.port, [LOST])
    eventually("the export", lambda: sordino.metric("spans_exported_total") == 2)
    [line] = log_lines(tmp_path / "sordino.log", "anomaly")
    assert len(received) == 2 and bytes.fromhex(line["trace_id"]) in received[1]
