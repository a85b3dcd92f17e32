"""From an anomaly's log line to its trace, in Jaeger and in MLflow."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
W3C = {"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00"}


@pytest.fixture
def jaeger(stack, tmp_path):
    """Gives the port of each protocol, and a function that waits for a trace's spans."""
    ports = {name: free_port() for name in ["grpc", "http/protobuf", "query", "unused"]}
    at = {name: {"endpoint": f"127.0.0.1:{port}"} for name, port in ports.items()}
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": at["grpc"], "http": at["http/protobuf"]}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "memory"}},
        "extensions": {
            "jaeger_storage": {"backends": {"memory": {"memory": {"max_traces": 1000}}}},
            "jaeger_query": {
                "storage": {"traces": "memory"},
                "http": at["query"],
                "grpc": at["unused"],
            },
        },
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {
                "traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}
            },
            "telemetry": {"metrics": {"level": "none"}, "logs": {"level": "error"}},
        },
    }
    (tmp_path / "jaeger.yaml").write_text(json.dumps(config))
    command = [TOOLS / "jaeger/jaeger", f"--config={tmp_path}/jaeger.yaml"]
    stack.enter_context(running(command, ports["query"], env={"OTEL_TRACES_SAMPLER": "always_off"}))

    def spans(trace_id, count):
        def stored():
            answer = HTTP.get(f"http://127.0.0.1:{ports['query']}/api/traces/{trace_id}").json()
            return answer["data"] and len(answer["data"][0]["spans"]) == count and answer["data"][0]

        trace = eventually("the trace is stored", stored)
        for span in trace["spans"]:
            tags = span["tags"] + trace["processes"][span["processID"]]["tags"]
            span["tags"] = {tag["key"]: tag["value"] for tag in tags}
        return sorted(
            trace["spans"], key=lambda it: (it["tags"]["span.kind"] != "server", it["startTime"])
        )

    return ports, spans


@pytest.mark.release
@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_jaeger_has_a_logged_trace_under_a_w3c_and_a_b3_caller_and_both_tries_of_a_resend(
    protocol, jaeger, proxy, decide, stack, tmp_path
):
    (ports, spans), port, log = jaeger, free_port(), tmp_path / "sordino.log"
    service = ["node", Path(__file__).with_name("retiring.mjs"), str(port)]
    stack.enter_context(running(service, port, env={"RETIRED": "pod_3"}))
    otlp = {"endpoint": f"http://$(K8S_NODE_IP):{ports[protocol]}", "protocol": protocol}
    env = environment(containers(render({"otlp": otlp}))["sordino"])
    env |= {"OTEL_PROPAGATORS": "tracecontext,b3multi", "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
    rules = {
        "thompson_*": {"policy": "learned"},
        "fixed_*": {"policy": "fixed", "treatment": "fill"},
    }
    sordino = proxy(port, env, tracing={"sample_ratio": 0}, decision={"variants": rules})

    w3c_trace, w3c_parent = W3C["traceparent"].split("-")[1:3]
    callers = [(W3C, w3c_trace, w3c_parent), (B3, B3["x-b3-traceid"].zfill(32), B3["x-b3-spanid"])]
    for number, (headers, trace_id, parent) in enumerate(callers):
        decide(sordino.port, [LOST], headers | {"user-agent": "player/4.2"})
        [line] = eventually("a line", lambda number=number: log_lines(log, "anomaly")[number:])
        server, client = spans(line["trace_id"], 2)
        assert (line["trace_id"], server["operationName"]) == (trace_id, "POST /v1/decide")
        parents = [span["references"][0]["spanID"] for span in [server, client]]
        assert parents == [parent, server["spanID"]]
        expected = {"sordino.variant": "thompson_v1", "sordino.posteriors": "absent"}
        expected |= {
            "sordino.caller": "player/4.2",
            "sordino.request_id": "r-17",
            "k8s.pod.name": "ads-1",
        }
        assert server["tags"].items() >= expected.items()
        assert "missing_posteriors" in json.dumps(server["logs"])

    assert decide(sordino.port, ['{"policy_variant":"fixed_v1"}'])[0][0] == 200
    [line] = eventually("a line", lambda: log_lines(log, "edit_refused"))
    server, edit, original = (span["tags"] for span in spans(line["trace_id"], 3))
    assert [it["http.response.status_code"] for it in [edit, original, server]] == [400, 200, 200]
    assert (server["sordino.edit"], original["http.request.resend_count"]) == ("resent", 1)
    assert sordino.metric("spans_dropped_total") == 0


@pytest.mark.release
def test_mlflow_has_a_logged_trace_with_its_attributes(service, proxy, decide, stack, tmp_path):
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
