"""Real gRPC, WebSocket and curl clients through the binary."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from websockets.sync.client import connect
from websockets.sync.server import serve

from harness import HTTP, SORDINO, eventually, free_port, output, running
from troubled import troubled_app


def test_grpc_streams_and_statuses_pass(proxy, stack):
    def chat(requests, context):
        context.set_trailing_metadata([("x-sum", "7")])
        yield from (request.upper() for request in requests)

    def refuse(request, context):
        context.abort(grpc.StatusCode.PERMISSION_DENIED, "no")

    methods = {
        "Chat": grpc.stream_stream_rpc_method_handler(chat),
        "Refuse": grpc.unary_unary_rpc_method_handler(refuse),
    }
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("T", methods)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    stack.callback(server.stop, None)

    with grpc.insecure_channel(f"127.0.0.1:{proxy(port).port}") as channel:
        call = channel.stream_stream("/T/Chat")(iter([b"a", b"b" * 2_000_000]), timeout=30)
        assert list(call) == [b"A", b"B" * 2_000_000]
        assert dict(call.trailing_metadata()) == {"x-sum": "7"}
        for _ in range(50):
            with pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary("/T/Refuse")(b"x", timeout=30)
            assert refusal.value.code() == grpc.StatusCode.PERMISSION_DENIED


def test_a_websocket_echoes_and_closes_cleanly(proxy):
    def echo(socket):
        for message in socket:
            socket.send(message)

    port = free_port()
    with serve(echo, "127.0.0.1", port) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with connect(f"ws://127.0.0.1:{proxy(port).port}/ws", proxy=None) as socket:
            for message in ["text", b"\0" * 500_000]:
                socket.send(message)
                assert socket.recv(30) == message
        assert socket.close_code == 1000


@pytest.mark.parametrize(
    "flags",
    [
        "--http1.0",
        "--http2",
        "--http2-prior-knowledge",
        "-H expect:100-continue",
        "-H transfer-encoding:chunked",
    ],
)
def test_each_way_that_curl_posts_is_judged(service, proxy, flags):
    behind = service()
    url = f"http://127.0.0.1:{proxy(behind.port).port}/v1/decide"
    body = '{"request_id":"r","segment_id":"de","policy_variant":"fixed_v1"}'
    assert "pod_1" in output(
        ["curl", "--fail", "--noproxy", "*", *flags.split(), "--json", body, url]
    )
    assert behind.warnings() == 0


def test_a_grpc_call_with_a_long_deadline_runs_once_and_each_failure_has_its_status(proxy, stack):
    runs = []

    def slow(request, context):
        runs.append(request)
        time.sleep(2)
        return request

    handler = grpc.method_handlers_generic_handler(
        "T", {"Slow": grpc.unary_unary_rpc_method_handler(slow)}
    )
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    stack.callback(server.stop, None)
    backoff = {"initialBackoff": "0.1s", "maxBackoff": "0.1s", "backoffMultiplier": 1}
    retry = {"maxAttempts": 3, "retryableStatusCodes": ["UNAVAILABLE"], **backoff}
    config = json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": retry}]})
    sordino = proxy(port, upstream={"timeout": "1s"})

    with grpc.insecure_channel(
        f"127.0.0.1:{sordino.port}", [("grpc.service_config", config)]
    ) as channel:
        call = channel.unary_unary("/T/Slow")
        assert (call(b"a", timeout=20), runs) == (b"a", [b"a"])
        assert call.future(b"b").code() == grpc.StatusCode.DEADLINE_EXCEEDED
        assert runs == [b"a", b"b"]
        server.stop(None).wait()
        failed = call.future(b"c", timeout=20)
        assert failed.code() == grpc.StatusCode.UNAVAILABLE


def test_ipv6_works_on_both_sides(stack, config):
    service, port, admin = free_port(), free_port(), free_port()
    stack.enter_context(running(troubled_app(service, "--host=::1")))
    addresses = [f"--listen=[::1]:{port}", f"--admin-listen=[::1]:{admin}"]
    command = [SORDINO, "run", f"--config={config()}", f"--upstream=http://[::1]:{service}"]
    stack.enter_context(running([*command, *addresses]))
    eventually("an answer", lambda: HTTP.get(f"http://[::1]:{port}/peer").status_code == 200)
    assert HTTP.get(f"http://[::1]:{port}/peer").json()["forwarded_for"] == "::1"
    assert HTTP.get(f"http://[::1]:{admin}/readyz").status_code == 200
