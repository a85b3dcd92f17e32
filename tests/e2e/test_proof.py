"""From a recording of real clients to a measured proof, against the unmodified service."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import traffic as made_up
from harness import EXAMPLE, SORDINO, eventually, free_port, log_lines, output, running, sidecar
from test_rpc import BODIES, CLIENTS, adload, message

FIXED = [message(body) for body in BODIES if body["policy_variant"] == "fixed_v1"][:20]


@pytest.mark.parametrize("protocol", ["grpc-gzip", "connect-json-gzip", "twirp"])
def test_recorded_rpcs_end_in_a_measured_zero(protocol, rpc_service, stack, tmp_path):
    http_port, port, _ = rpc_service(protocol)
    config, socket, log = (tmp_path / name for name in ["config.yaml", "control.sock", "log"])
    config.write_text("{}")
    stdout, control = stack.enter_context(log.open("wb")), ["--control-socket", socket]
    sordino = stack.enter_context(sidecar(config, port, flags=control, stdout=stdout))

    schema = ["--proto", EXAMPLE / "adload.proto"]
    prefix = "/twirp" if protocol.startswith("twirp") else ""
    paths = ["--path", prefix + "/ads.v1.AdLoad/{method}"]
    flags = [*control, *paths, "--count", "21", "--redact", "segment_id", *schema]
    with subprocess.Popen([SORDINO, "record", *flags], stdout=subprocess.PIPE) as recorder:
        eventually("it records", lambda: log_lines(log, "recording"))
        call = CLIENTS[protocol](sordino.port, stack)
        call("DecideBatch", adload.DecideBatchRequest(requests=FIXED))
        for request in FIXED:
            call("Decide", request)
        (traffic := tmp_path / "traffic.jsonl").write_bytes(recorder.stdout.read())

    suggested = output([SORDINO, "suggest", *schema, traffic])
    metrics = ["--metrics-url", f"http://127.0.0.1:{http_port}/metrics"]
    against = ["--against", f"http://127.0.0.1:{port}", "--guard-metric", "posteriors_missing"]

    def prove(text):
        (proven := tmp_path / "next.yaml").write_text(text)
        command = [SORDINO, "replay", "--json", "-c", proven, *against, *metrics, traffic]
        ran = subprocess.run(command, capture_output=True, check=False)
        report = json.loads(ran.stdout)
        results = {row["comparison"]["result"] for row in report["variants"]}
        return ran.returncode, results, report["guard"]

    assert prove(suggested) == (0, {"safe"}, {"originals": 160, "treated": 0})
    assert prove(suggested.replace("- POD_3", "#"))[:2] == (1, {"noisy"})
    assert prove(suggested.replace("alpha: 1", "alpha: 0"))[:2] == (1, {"changed"})


@pytest.mark.parametrize(
    ("right", "wrong", "says"),
    [
        ("posteriors: posteriors", "posteriors: posterior", "check the posteriors' field"),
        ("- pod_1", "- POD_1", "the actions' names"),
        ("alpha: 1", "alpha: -1", "check the prior"),
    ],
)
def test_a_wrong_json_config_fails_and_says_why(right, wrong, says, service, tmp_path):
    traffic, config = tmp_path / "traffic.jsonl", tmp_path / "config.yaml"
    traffic.write_text('{"request_id": "r", "segment_id": "de", "policy_variant": "fixed_v1"}' * 20)
    suggested = output([SORDINO, "suggest", "--actions", "no_ad,pod_1,pod_2,pod_3", traffic])
    config.write_text(suggested.replace(right, wrong))
    against = ["--against", f"http://127.0.0.1:{service().port}"]
    command = [SORDINO, "replay", "-c", config, *against, "--guard-metric", "posteriors_missing"]
    ran = subprocess.run([*command, traffic], capture_output=True, text=True, check=False)
    assert (ran.returncode, says in ran.stdout) == (1, True), ran.stdout


@pytest.mark.release
def test_an_ordinary_service_is_proven_with_no_flag_but_the_guards(decide, stack, tmp_path):
    port, log, sidecar_log = free_port(), tmp_path / "service.log", tmp_path / "sordino.log"
    options = [f"--bind=127.0.0.1:{port}", "--workers=3", "-k", "uvicorn.workers.UvicornWorker"]
    paths = f"--pythonpath={EXAMPLE},{Path(__file__).parent}"
    gunicorn = [sys.executable, "-m", "gunicorn", *options, paths, "sampling:app"]
    stack.enter_context(running(gunicorn, port, stack.enter_context(log.open("ab"))))

    config = tmp_path / "sordino.yaml"
    text = (EXAMPLE / "sordino.yaml").read_text().replace("  fields: {decision: action}\n", "")
    config.write_text(text)
    control = ["--control-socket", tmp_path / "control.sock"]
    stdout = stack.enter_context(sidecar_log.open("wb"))
    sordino = stack.enter_context(sidecar(config, port, flags=control, stdout=stdout))
    healthy = [it for it in made_up.bodies(1100) if "thompson" not in it or '"pod_3"' in it][:1000]
    with (
        (traffic := tmp_path / "traffic.jsonl").open("wb") as records,
        running([SORDINO, "record", *control, "--count=1000"], stdout=records) as recorder,
    ):
        eventually("it records", lambda: log_lines(sidecar_log, "recording"))
        decide(sordino.port, healthy)
        assert recorder.wait(60) == 0

    def prove(text):
        (proven := tmp_path / "next.yaml").write_text(text)
        guard = ["--guard-log", log, "--guard-pattern", "posteriors missing"]
        command = [SORDINO, "replay", "-c", proven, f"--against=http://127.0.0.1:{port}", *guard]
        ran = subprocess.run([*command, traffic], capture_output=True, text=True, check=False)
        print(ran.stdout)
        return ran.returncode, ran.stderr.splitlines()[-1]

    assert prove(text)[0] == 0
    wrong = text.replace("{alpha: 1, beta: 1}", "{alpha: 1, beta: 9}")
    assert prove(wrong) == (1, "sordino: changed: thompson_v1")
