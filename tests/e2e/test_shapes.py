"""Each shape, from a recording to a quiet service, with the config that `suggest` writes."""

import json
import os
import random
import sys
from contextlib import contextmanager
from pathlib import Path

import grpc
import httpx
import pytest
from google.protobuf.json_format import ParseDict

from bandit import ACTIONS
from harness import HTTP, SORDINO, eventually, free_port, log_lines, output, running, sidecar

HERE = Path(__file__).parent
NAMES = [f"ad-{n}" for n in range(300)] + ['say "hi"', "größe", "a\\b\n", "🎧"]
VARIANTS = ["fixed_v1", "fixed_v1", "fixed_v2", "thompson_v1"]


def request(shape, number):
    draws = random.Random(number)
    variant, names = draws.choice(VARIANTS), draws.sample(NAMES, draws.randint(1, 12))
    is_learned = variant.startswith("thompson")

    def state():
        return {"alpha": draws.randint(1, 50), "beta": draws.randint(1, 50)} if is_learned else {}

    def column():
        return [draws.randint(1, 50) for _ in ACTIONS]

    def tensor(name, data, datatype="FP32"):
        return {"name": name, "shape": [1, len(data)], "datatype": datatype, "data": data}

    body = {"request_id": f"r-{number}", "policy_variant": variant}
    match shape, is_learned:
        case "candidates", False:
            return body | {"candidates": names}
        case "candidates", True:
            return body | {"candidates": names, "posteriors": {name: state() for name in names}}
        case "inline", _:
            items = [{"id": name, "price": draws.random()} | state() for name in names]
            return body | {"items": items}
        case "columns", True:
            return body | {"alphas": column(), "state": {"betas": column()}}
        case "tensors", _:
            given = [tensor(name, column()) for name in ["alpha", "beta"] if is_learned]
            inputs = [tensor("policy_variant", [variant], "BYTES"), *given]
            return {"id": body["request_id"], "inputs": inputs}
        case "defaults", _:
            contexts = [{}, {"context": {}}, {"context": {"device": None}}]
            return body | draws.choice([*contexts, {"context": {"device": "tv"}}])
    return body


def over_http(path, answer=lambda body: body):
    def send(port, bodies):
        with httpx.Client(trust_env=False, base_url=f"http://127.0.0.1:{port}") as client:
            return [answer(client.post(path, json=it).raise_for_status().json()) for it in bodies]

    return send


def over_grpc(shape):
    kind = getattr(grpc.protos("shapes.proto"), f"{shape.title()}Request")

    def send(port, bodies):
        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            call = channel.unary_unary(f"/shapes.Shapes/{shape.title()}", kind.SerializeToString)
            return [call(ParseDict(it, kind()), timeout=30, wait_for_ready=True) for it in bodies]

    return send


@pytest.fixture
def warnings(tmp_path):
    return lambda: (tmp_path / "service.log").read_text().count("state missing")


@pytest.fixture
def shaped(stack, tmp_path):
    def start(kind):
        port, log = free_port(), stack.enter_context((tmp_path / "service.log").open("wb"))
        stack.enter_context(
            running([sys.executable, HERE / "shaped.py", kind, str(port)], port, log)
        )
        return port

    return start


@contextmanager
def serving(config, port, directory):
    (directory / "sordino.yaml").write_text(config)
    flags = [f"--control-socket={directory}/control.sock"]
    with (
        (directory / "sordino.log").open("wb") as log,
        sidecar(directory / "sordino.yaml", port, flags=flags, stdout=log) as sordino,
    ):
        eventually(
            "it is ready", lambda: HTTP.get(f"http://127.0.0.1:{sordino.admin}/readyz").is_success
        )
        yield sordino


def suggested(shape, port, send, directory, *flags):
    record = [SORDINO, "record", f"--control-socket={directory}/control.sock", "--count=300"]
    with (
        serving("{}", port, directory) as sordino,
        (directory / "traffic.jsonl").open("wb") as traffic,
        running(record, stdout=traffic) as recorder,
    ):
        eventually("it records", lambda: "recording" in (directory / "sordino.log").read_text())
        send(sordino.port, [request(shape, -n) for n in range(10_000, 10_300)])
        assert recorder.wait(30) == 0
    config = output([SORDINO, "suggest", *flags, directory / "traffic.jsonl"])
    return config.replace("mode: observe", "mode: enforce")


def assert_quiets(config, shape, port, send, directory, warnings):
    bodies = [request(shape, number) for number in range(2000)]
    before = warnings()
    direct = send(port, bodies)
    after = warnings()
    assert after - before > 1000 and len(set(map(str, direct))) > 1
    with serving(config, port, directory) as sordino:
        assert send(sordino.port, bodies) == direct
        assert sordino.metric("requests_total") == 2000
        for name in ["anomalies_total", "uninspected_total", "resent_total"]:
            assert sordino.metric(name) == 0, name
    assert warnings() == after, config
    assert log_lines(directory / "sordino.log", "anomaly") == []


@pytest.mark.parametrize("kind", [pytest.param("fastapi", marks=pytest.mark.release), "grpcio"])
@pytest.mark.parametrize("shape", ["candidates", "inline", "columns"])
def test_a_suggested_config_quiets_each_shape(shape, kind, shaped, warnings, tmp_path):
    port, send = shaped(kind), over_grpc(shape) if kind == "grpcio" else over_http(f"/{shape}")
    flags = [f"--proto={HERE}/shapes.proto"] if kind == "grpcio" else []
    config = suggested(shape, port, send, tmp_path, *flags)
    assert_quiets(config, shape, port, send, tmp_path, warnings)


def test_a_default_quiets_a_guard_about_another_field(shaped, warnings, tmp_path):
    config = (HERE / "../../config/defaults.yaml").read_text() + "mode: enforce\n"
    assert_quiets(config, "defaults", shaped("fastapi"), over_http("/quote"), tmp_path, warnings)


@pytest.mark.release
def test_a_suggested_config_quiets_a_model_in_mlserver(stack, warnings, tmp_path):
    port, model = free_port(), {"name": "bandit", "implementation": "tensor_model.Bandit"}
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port()}
    settings |= {"metrics_endpoint": None, "parallel_workers": 0, "debug": False}
    settings["metrics_dir"] = str(tmp_path)
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    (tmp_path / "model-settings.json").write_text(json.dumps(model))
    command = [
        "env",
        "-C",
        tmp_path,
        Path(os.environ["TOOLS"], "mlserver/bin/mlserver"),
        "start",
        ".",
    ]
    log = stack.enter_context((tmp_path / "service.log").open("wb"))
    stack.enter_context(running(command, port, log, {"PYTHONPATH": str(HERE)}))
    ready = f"http://127.0.0.1:{port}/v2/models/bandit/ready"
    eventually("the model is loaded", lambda: HTTP.get(ready).is_success)

    send = over_http("/v2/models/bandit/infer", lambda body: body["outputs"])
    config = suggested("tensors", port, send, tmp_path)
    assert_quiets(config, "tensors", port, send, tmp_path, warnings)

    variants = ["fixed_v1", "fixed_v2", "fixed_v1"]
    tensor = {"name": "policy_variant", "shape": [3, 1], "datatype": "BYTES", "data": variants}
    rows = {"id": "r", "inputs": [tensor]}
    with serving(config, port, tmp_path) as sordino:
        before = warnings()
        through = send(sordino.port, [rows])
        assert warnings() == before
    assert through == send(port, [rows]) and warnings() == before + 3
