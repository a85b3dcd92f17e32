"""Under load, a real service is replaced by one that refuses an action, and is then rolled back."""

import itertools
import json
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import httpx
import pytest

from harness import (
    EXAMPLE,
    GO_PEERS,
    HTTP,
    eventually,
    free_port,
    log_lines,
    refuses,
    running,
    sidecar,
    uvicorn,
)
from peers import HERE
from test_rpc import CLIENTS, Refused, adload

CALLERS = 4
GO = GO_PEERS / "retiring"
RETIRING = [sys.executable, HERE / "retiring.py"]
ACTIONS = ["no_ad", "pod_1", "pod_2", "pod_3"]


def over_http(port, stack):
    client = stack.enter_context(httpx.Client(trust_env=False, timeout=30))
    url = f"http://127.0.0.1:{port}/v1/decide"
    return lambda variant: client.post(url, json={"policy_variant": variant}).raise_for_status()


def over_grpc(method, request):
    def client(port, stack):
        channel = stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}"))
        call = channel.unary_unary(f"/ads.v1.AdLoad/{method}")
        return lambda it: call(request(it).SerializeToString(), timeout=30, wait_for_ready=True)

    return client


def single(variant):
    return adload.DecideRequest(policy_variant=variant)


def over_connect(port, stack):
    call = CLIENTS["connect"](port, stack)
    return lambda variant: call("Decide", single(variant))


def over_twirp(port, stack):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    client = stack.enter_context(subprocess.Popen([GO, "twirp-client", str(port)], **pipes))

    def call(variant):
        print(variant, file=client.stdin)
        if (error := client.stdout.readline()) != "<nil>\n":
            raise Refused(error)

    return call


# Each is a server, its client, and the status that its refusal counts as.
PEERS = {
    "fastapi": ([*RETIRING, "fastapi"], over_http, 422),
    "fastify": (["node", HERE / "retiring.mjs"], over_http, 400),
    "grpcio-abort": ([*RETIRING, "abort"], over_grpc("Decide", single), 400),
    "grpcio-set-code": ([*RETIRING, "set_code"], over_grpc("Decide", single), 400),
    "grpc-go": ([GO, "grpc"], over_grpc("Decide", single), 400),
    "twirp": ([GO, "twirp"], over_twirp, 400),
    "connect-go": ([GO, "connect"], over_connect, 400),
    "connect-go-grpc": ([GO, "connect"], over_grpc("Decide", single), 400),
}


def config(upstream):
    """`holdout` has no need of the action that is retired."""

    def route(actions, **keys):
        fills = {"policy": "fixed", "treatment": "fill"}
        variants = {"fixed_v1": fills, "holdout": fills | {"actions": actions[:3]}}
        return {"actions": actions, "prior": {"alpha": 1, "beta": 1}, "variants": variants} | keys

    def rpc(method, **keys):
        schema = {"file": str(EXAMPLE / "adload.proto"), "method": f"ads.v1.AdLoad/{method}"}
        return route([it.upper() for it in ACTIONS], protobuf=schema, **keys)

    routes = {
        "json": route(ACTIONS, paths=["/v1/decide"]),
        "rpc": rpc("Decide"),
    }
    return json.dumps({"upstream": {"url": f"http://127.0.0.1:{upstream}"}, "routes": routes})


class Load:
    def __init__(self):
        self.sent, self.failures = [], []

    @contextmanager
    def on(self, client, port):
        done = threading.Event()

        def keep_calling():
            with ExitStack() as stack:
                call = client(port, stack)
                for variant in itertools.islice(itertools.cycle(["fixed_v1", "holdout"]), 10**6):
                    if done.is_set():
                        return
                    try:
                        call(variant)
                    except (httpx.HTTPError, grpc.RpcError, Refused) as error:
                        self.failures.append(error)
                    self.sent.append(variant)

        with ThreadPoolExecutor(CALLERS) as threads:
            callers = [threads.submit(keep_calling) for _ in range(CALLERS)]
            try:
                yield
            finally:
                done.set()
            for caller in callers:
                caller.result()

    def wait_for(self, more):
        wanted = len(self.sent) + more
        eventually("the load gets on", lambda: len(self.sent) >= wanted)


@pytest.mark.parametrize("peer", PEERS)
def test_a_release_that_retires_an_action_fails_no_caller(peer, stack, tmp_path):
    server, client, status = PEERS[peer]
    old, new, load = free_port(), free_port(), Load()
    calls, log, path = (tmp_path / name for name in ["calls", "sordino.log", "config.yaml"])
    stdout = stack.enter_context(calls.open("ab"))

    def release(port, retired=""):
        env = {"RETIRED": retired, "PYTHONPATH": str(EXAMPLE)}
        return running([*server, str(port)], port, stdout, env)

    def is_suspended():
        return sordino.metric("edits_suspended", variant="fixed_v1")

    stack.enter_context(release(old))
    path.write_text(config(old))
    sordino = stack.enter_context(sidecar(path, None, stdout=stack.enter_context(log.open("wb"))))
    with release(new, retired="pod_3"), load.on(client, sordino.port):
        load.wait_for(200)
        path.with_suffix(".new").write_text(config(new))
        path.with_suffix(".new").replace(path)
        sordino.process.send_signal(signal.SIGHUP)
        replaced = time.monotonic()
        eventually("edits are suspended", is_suspended, pause=0.01)
        took, resent = time.monotonic() - replaced, sordino.metric("resent_total")
        load.wait_for(1500)
        later = sordino.metric("resent_total") - resent

    eventually("the port closes", lambda: refuses(sordino.port))
    with release(new):
        eventually("the port opens", lambda: not refuses(sordino.port))
        with load.on(client, sordino.port):
            eventually("edits resume", lambda: not is_suspended())
            load.wait_for(100)

    arrived = calls.read_text().splitlines()
    extra = len(arrived) - len(load.sent)
    print(f"{peer}: suspended in {took:.2f} s; {len(load.sent)} sent, {extra} more arrived")
    assert load.failures == []
    assert extra == sordino.metric("resent_total", outcome="accepted") and later < 15
    assert "holdout 0" not in arrived and "fixed_v1 0" not in arrived[-50:]
    [line] = log_lines(log, "edits_suspended")
    assert (line["variant"], line["status"]) == ("fixed_v1", status)


def before_go(kind, env, text, stack, tmp_path):
    """A sidecar before the Go service. `text` gives the config for the service's port."""
    port, path = free_port(), tmp_path / "config.yaml"
    stack.enter_context(running([GO, kind, str(port)], port, env=env))
    path.write_text(text(port))
    return port, stack.enter_context(sidecar(path, port))


@pytest.mark.parametrize(
    ("env", "most"), [({"RETIRED": "pod_3", "SILENT": "1"}, 25), ({"MAX_BYTES": "40"}, 0)]
)
def test_a_refusal_that_names_nothing_fails_few_callers_and_one_of_size_none(
    env, most, stack, tmp_path
):
    _, sordino = before_go("connect", env, config, stack, tmp_path)
    call, failed = over_connect(sordino.port, stack), 0
    for _ in range(200):
        try:
            call("fixed_v1")
        except Refused:
            failed += 1
    print(f"{env}: {failed} failed")
    assert min(most, 1) <= failed <= most
    assert sordino.metric("edits_suspended", variant="fixed_v1") == 1


def test_a_go_service_that_reads_keys_without_case_gets_the_callers_value(stack, tmp_path):
    def with_a_default(port):
        document = json.loads(config(port))
        document["routes"]["json"]["defaults"] = {"context.device": "unknown"}
        return json.dumps(document)

    port, sordino = before_go("json", {}, with_a_default, stack, tmp_path)

    def read(port, **members):
        body = {"policy_variant": "fixed_v1"} | members
        return HTTP.post(f"http://127.0.0.1:{port}/v1/decide", json=body).json()

    own = {"context": {"Device": "ios"}, "Posteriors": {"no_ad": {"alpha": 7}}}
    assert read(sordino.port, **own) == read(port, **own)
    assert read(port, **own)["context"]["device"] == "ios"
    filled = read(sordino.port)
    assert (filled["context"]["device"], len(filled["posteriors"])) == ("unknown", 4)


def test_verify_passes_the_example_service_and_stops_a_release_that_decides_by_the_fill(
    stack, tmp_path
):
    port, path, log = free_port(), tmp_path / "config.yaml", tmp_path / "service.log"
    path.write_text((EXAMPLE / "sordino.yaml").read_text() + "mode: verify\n")
    stdout = stack.enter_context(log.open("ab"))
    client = stack.enter_context(httpx.Client(trust_env=False, timeout=30))
    sordino_log = stack.enter_context((tmp_path / "sordino.log").open("wb"))

    def decide(count):
        url, body = f"http://127.0.0.1:{sordino.port}/v1/decide", {"policy_variant": "fixed_v1"}
        bodies = (body | {"request_id": f"r{it}", "segment_id": "de"} for it in range(count))
        return [client.post(url, json=it).json()["action"] for it in bodies]

    with running(uvicorn(port), port, stdout):
        sordino = stack.enter_context(sidecar(path, port, stdout=sordino_log))
        assert decide(400) == ["pod_1"] * 400
        [line] = eventually("a line", lambda: log_lines(tmp_path / "sordino.log", "edits_verified"))
        assert line["compared_decisions"]
        assert len(log_lines(log, "posteriors missing")) == line["unedited"]
        decide(200)
        assert len(log_lines(log, "posteriors missing")) == line["unedited"]

    eventually("the port closes", lambda: refuses(sordino.port))
    with running(uvicorn(port, module="deciding"), port, stdout, {"PYTHONPATH": str(HERE)}):
        eventually("the port opens", lambda: not refuses(sordino.port))
        changed = sum(action != "pod_1" for action in decide(300))
    print(f"{changed} decisions changed")
    [line] = log_lines(tmp_path / "sordino.log", "edits_suspended")
    assert line["cause"] == "changed" and 0 < changed <= 30
