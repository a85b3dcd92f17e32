"""Real services that warn of a surplus or an absent field go quiet, and answer as before."""

import json
import sys
from pathlib import Path

import grpc
import pytest
from google.protobuf.type_pb2 import Field
from playwright.sync_api import expect

from charts import TOOLS
from harness import HTTP, eventually, free_port, output, running, sidecar
from on_call import screenshots


@pytest.fixture
def before(stack, tmp_path):
    """Starts a sidecar that has one route with these keys."""

    def start(port, **route):
        (tmp_path / "sordino.yaml").write_text(json.dumps({"decision": route}))
        return stack.enter_context(sidecar(tmp_path / "sordino.yaml", port))

    return start


@pytest.fixture
def fussy(stack, tmp_path):
    """Gives its two ports, and a function that counts its warnings."""
    port, grpc_port, log = free_port(), free_port(), tmp_path / "warnings"
    command = [sys.executable, "-m", "uvicorn", f"--app-dir={Path(__file__).parent}", "fussy:app"]
    env = {"GRPC_PORT": str(grpc_port), "WARNINGS": str(log)}
    stack.enter_context(running([*command, f"--port={port}", "--log-level=error"], port, env=env))
    return port, grpc_port, lambda: log.read_text().count("WARNING")


def test_a_get_loses_a_parameter_and_gains_a_header(fussy, before):
    port, _, warnings = fussy
    edits = {"drop": ["query:ignore_throttled"], "defaults": {"header:accept-version": "0.4"}}
    sordino = before(port, paths=["/search"], methods=["GET"], **edits)

    def answers(port):
        urls = [f"http://127.0.0.1:{port}/search?ignore_throttled=true&q=é+{n}" for n in range(20)]
        return [HTTP.get(url).json() for url in urls]

    assert (answers(port), warnings()) == (answers(sordino.port), 40)
    assert warnings() == 40


def test_a_grpc_call_loses_a_deprecated_field(fussy, before):
    _, port, warnings = fussy
    source = """syntax = "proto3"; package t; message Field { string type_url = 6; }
        service Fields { rpc Describe(Field) returns (Field); }"""
    schema = {"source": source, "method": "t.Fields/Describe"}
    sordino = before(port, protobuf=schema, drop=["type_url"])

    def answers(port):
        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            call = channel.unary_unary("/t.Fields/Describe", Field.SerializeToString)
            return [call(Field(name=f"n{n}", type_url="old"), timeout=30) for n in range(20)]

    assert (answers(port), warnings()) == (answers(sordino.port), 20)
    assert warnings() == 20


def test_the_page_names_the_variant_the_field_and_the_caller(upstream, before, decide, watch):
    keys = {"defaults": {"client.version": "0"}, "required": ["client.version"]}
    sordino = before(upstream, paths=["/v1/decide"], **keys)
    page = watch(sordino)
    decide(sordino.port, ['{"policy_variant": "holdout"}'] * 120, {"user-agent": "ios/9.1"})
    notice = page.locator("#findings .notice[data-condition=missing_field]")
    for text in ["holdout", "client.version", "ios/9.1"]:
        expect(notice).to_contain_text(text)
    screenshots(page, "missing-field")


SAVE_MODEL = """
import sys, mlflow, pandas

class Doubler(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        return model_input["x"] * 2

signature = mlflow.models.infer_signature(pandas.DataFrame({"x": [1.5]}))
mlflow.pyfunc.save_model(sys.argv[1], python_model=Doubler(), signature=signature, pip_requirements=[])
"""


@pytest.mark.release
def test_mlflows_model_server_no_longer_warns_of_an_extra_column(before, stack, tmp_path):
    programs, port, log = TOOLS / "mlflow/bin", free_port(), tmp_path / "mlflow.log"
    output([programs / "python", "-c", SAVE_MODEL, tmp_path / "model"])
    serve = [programs / "mlflow", "models", "serve", "-m", tmp_path / "model", f"--port={port}"]
    env = {"MLFLOW_DISABLE_TELEMETRY": "true", "PATH": f"{programs}:/usr/bin:/bin"}
    stderr = stack.enter_context(log.open("wb"))
    stack.enter_context(running([*serve, "--env-manager=local"], port, env=env, stderr=stderr))
    eventually(
        "it is up", lambda: HTTP.get(f"http://127.0.0.1:{port}/ping").is_success, seconds=180
    )
    sordino = before(port, paths=["/invocations"], drop=["dataframe_records.*.session"])

    def predictions(port):
        rows = [[{"x": n + 0.5, "session": "s"}, {"session": "t", "x": 1.5}] for n in range(20)]
        url = f"http://127.0.0.1:{port}/invocations"
        return [HTTP.post(url, json={"dataframe_records": it}).json()["predictions"] for it in rows]

    def warnings():
        return log.read_text().count("extra inputs")

    assert (predictions(port), warnings()) == (predictions(sordino.port), 20)
    assert warnings() == 20
