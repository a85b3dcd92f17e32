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

from harness import EXAMPLE, GO_PEERS, eventually, free_port, log_lines, refuses, running, sidecar
from peers import HERE
from test_rpc import CLIENTS, Refused, adload

CALLERS = 4
GO = GO_PEERS / "retiring"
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


def batch(variant):
    return adload.DecideBatchRequest(requests=[single(variant)] * 3)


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
    "fastapi": ([sys.executable, HERE / "retiring.py", "fastapi"], over_http, 422),
    "fastify": (["node", HERE / "retiring.mjs"], over_http, 400),
    "grpcio": (
        [sys.executable, HERE / "retiring.py", "grpcio"],
        over_grpc("DecideBatch", batch),
        400,
    ),
    "grpc-go": ([GO, "grpc"], over_grpc("Decide", single), 400),
    "twirp": ([GO, "twirp"], over_twirp, 400),
    "connect-go": ([GO, "connect"], over_connect, 400),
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
        "batch": rpc("DecideBatch", each="requests"),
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
