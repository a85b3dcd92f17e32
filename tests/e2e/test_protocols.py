"""Real gRPC, WebSocket and curl clients through the binary."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from websockets.sync.client import connect
from websockets.sync.server import serve

from harness import free_port, output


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
