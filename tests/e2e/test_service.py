"""The Python service behind the binary."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

import traffic
from harness import EXAMPLE, SORDINO, eventually, free_port, refuses, running, samples, uvicorn

BODIES = list(traffic.bodies(2000))
FIXED = '{"request_id":"r","segment_id":"de","policy_variant":"fixed_v1"}'


def is_incomplete(body):
    return not set(traffic.ACTIONS) <= set(json.loads(body).get("posteriors") or {})


@pytest.mark.parametrize(
    ("treatment", "guard"), [("fill", "original"), ("annotate", "trusting"), ("strip", "trusting")]
)
def test_no_warning_no_other_answer_and_no_lost_count(service, proxy, decide, treatment, guard):
    bodies = BODIES + [FIXED[:-1] + ',"posteriors":{}}', FIXED[:-1] + ',"posteriors":null}']
    alone, behind = service(guard), service(guard)
    policies = {"fixed_*": "fixed", "holdout": "fixed", "thompson_*": "learned"}
    rules = {name: {"policy": policy, "treatment": treatment} for name, policy in policies.items()}
    sordino = proxy(behind.port, decision={"variants": rules})

    answers = decide(alone.port, bodies)
    assert {status for status, _ in answers} == {200}
    assert decide(sordino.port, bodies) == answers
    assert (alone.warnings(), behind.warnings()) == (sum(map(is_incomplete, bodies)), 0)
    assert sordino.metric("requests_total", treatment=treatment) > 0

    old = samples(alone.port, "posteriors_missing_total")
    counted = {(k["version"], k["segment"], k["action"]): 0 for k, _ in old}
    for labels, value in samples(sordino.admin, "sordino_missing_posteriors_total"):
        counted[labels["variant"], labels["segment"], labels["action"]] += value
    assert counted == {(k["version"], k["segment"], k["action"]): value for k, value in old}


@pytest.mark.parametrize(
    ("server", "keep_alive"), [("uvicorn", 5), ("uvicorn", 1), ("gunicorn", 2)]
)
def test_callers_that_pause_around_the_servers_keep_alive_lose_nothing(
    service, proxy, stack, server, keep_alive
):
    if server == "uvicorn":
        port = service("removed", f"--timeout-keep-alive={keep_alive}").port
    else:
        port = free_port()
        gunicorn = [sys.executable, "-m", "gunicorn", f"--bind=127.0.0.1:{port}", "--threads=8"]
        app = [f"--keep-alive={keep_alive}", f"--pythonpath={EXAMPLE.parents[1]}/tests/e2e"]
        stack.enter_context(running([*gunicorn, *app, "wsgi_ok:app"], port))

    sordino = proxy(port)

    def call(pause):
        connection, statuses = HTTPConnection("127.0.0.1", sordino.port), []
        for wait in [pause] * (10 // keep_alive) + [0]:
            connection.request("POST", "/v1/decide", FIXED, {"content-type": "application/json"})
            response = connection.getresponse()
            statuses.append((response.status, response.read()))
            time.sleep(wait)
        return {status for status, _ in statuses}

    pauses = [keep_alive + offset / 2000 for offset in range(-12, 12)]
    with ThreadPoolExecutor(len(pauses)) as callers:
        assert set().union(*callers.map(call, pauses)) == {200}


def test_a_restarted_service_on_a_unix_socket_is_found_again(proxy, decide, tmp_path):
    socket = tmp_path / "service.sock"
    sordino = proxy(f"unix:{socket}")
    for _ in range(2):
        eventually("sordino refuses too", lambda: refuses(sordino.port))
        with running(uvicorn(0, f"--uds={socket}")):
            eventually("the service answers", lambda: decide(sordino.port, [FIXED])[0][0] == 200)


@pytest.mark.parametrize(
    ("priors", "status", "learned", "fixed"),
    [
        ({}, 0, "safe", "safe"),
        ({"pod_3": {"alpha": 50, "beta": 1}}, 1, "changed", "safe"),
        ({"pod_3": {"alpha": 0, "beta": 1}}, 1, "changed", "changed"),
    ],
    ids=["the service's fallback", "another prior", "a prior that fails the schema"],
)
def test_replay_against_the_service_judges_the_prior(
    service, config, priors, status, learned, fixed
):
    against = ["--against", f"http://127.0.0.1:{service().port}", "--rate=5000"]
    command = [SORDINO, "replay", "--json", "--config", config(decision={"priors": priors})]
    done = subprocess.run(
        [*command, *against, EXAMPLE / "traffic.jsonl"], capture_output=True, check=False
    )
    results = {v["variant"]: v["comparison"]["result"] for v in json.loads(done.stdout)["variants"]}
    assert (done.returncode, results["thompson_v1"], results["fixed_v1"]) == (
        status,
        learned,
        fixed,
    )


def test_the_sample_file_is_what_its_generator_writes():
    assert (EXAMPLE / "traffic.jsonl").read_text().splitlines() == list(traffic.bodies(1000))
