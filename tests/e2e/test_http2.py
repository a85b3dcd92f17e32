"""What ordinary gRPC and HTTP/2 clients do on one connection, directly and behind sordino."""

import signal
import time
from contextlib import nullcontext

import grpc
import pytest

from harness import eventually, free_port, log_lines, output, running
from peers import grpcio, node

PINGS = ["grpc.keepalive_time_ms=2000", "grpc.http2.ping_timeout_ms=2000"]


@pytest.fixture
def server(stack):
    def start(*options):
        port = free_port()
        stack.enter_context(running(grpcio(port, *options), port))
        return port

    return start


@pytest.fixture
def channel(stack):
    return lambda port: stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}"))


def open_watches(channel):
    return int(channel.unary_unary("/T/Open")(b"", timeout=30))


def test_cancelling_500_calls_costs_the_others_nothing(front, server, channel):
    sleep = channel(front(server())).unary_unary("/T/Sleep")
    assert sleep(b"0", timeout=30) == b"0"
    staying = [sleep.future(b"2", timeout=30) for _ in range(20)]
    for _ in range(500):
        sleep.future(b"9").cancel()
    assert [call.result() for call in staying] == [b"2"] * 20


def test_calls_that_expire_while_sordino_is_paused_cost_the_others_nothing(proxy, server, channel):
    sordino = proxy(server())
    sleep = channel(sordino.port).unary_unary("/T/Sleep")
    staying = [sleep.future(b"2", timeout=30) for _ in range(20)]
    eventually("they are in flight", lambda: sordino.metric("requests_in_flight") == 20)
    sordino.process.send_signal(signal.SIGSTOP)
    expiring = [sleep.future(b"0", timeout=0.05) for _ in range(30)]
    assert {call.code() for call in expiring} == {grpc.StatusCode.DEADLINE_EXCEEDED}
    time.sleep(0.05)
    sordino.process.send_signal(signal.SIGCONT)
    assert [call.result() for call in staying] == [b"2"] * 20


def test_a_call_is_answered_beside_300_open_watches(front, server, channel):
    channel = channel(front(server()))
    watches = [channel.unary_stream("/T/Watch")(b"0") for _ in range(300)]
    eventually("all are open", lambda: open_watches(channel) == len(watches))


def test_a_node_client_that_pauses_streams_of_small_events_still_makes_calls(front, stack):
    port = free_port()
    stack.enter_context(running(node("events", port), port))
    written = output(node("pausing", front(port, upstream={"protocol": "http2"})), timeout=120)
    assert int(written) > 12 * 6000, "each stream has filled its window"


def test_a_frozen_caller_is_let_go_only_if_the_service_asks_about_it(proxy, server, channel, stack):
    asking, silent = server(*PINGS), server()
    sordino = proxy(asking)
    # A caller that is merely quiet answers the pings.
    quiet = channel(sordino.port).unary_stream("/T/Watch")(b"0")
    ports = [asking, sordino.port, proxy(silent).port]
    callers = [stack.enter_context(running(grpcio(port, "watch"))) for port in ports]
    channels = channel(asking), channel(silent)
    eventually("all are open", lambda: list(map(open_watches, channels)) == [3, 1])
    for caller in callers:
        caller.send_signal(signal.SIGSTOP)
        stack.callback(caller.kill)
    eventually(
        "sordino lets go", lambda: sordino.metric("connections_closed_total", reason="frozen")
    )
    eventually("both streams are freed", lambda: open_watches(channels[0]) == 1)
    assert quiet.is_active() and open_watches(channels[1]) == 1


def test_a_target_that_lists_addresses_is_counted_and_the_remedy_works(proxy, server, tmp_path):
    sordino = proxy(server())
    target = f"ipv4:127.0.0.1:{sordino.port},127.0.0.1:{free_port()}"
    remedy = [("grpc.default_authority", "ads")]
    for options, outcome in [([], pytest.raises(grpc.RpcError)), (remedy, nullcontext())]:
        with grpc.insecure_channel(target, options) as channel, outcome:
            open_watches(channel)
    assert sordino.metric("caller_errors_total", reason="bad_request") == 1
    [line] = eventually("a line", lambda: log_lines(tmp_path / "sordino.log", "stream_reset"))
    assert "grpc.default_authority" in line["error"]


@pytest.mark.release
def test_a_streams_first_message_may_come_after_more_than_a_minute(proxy, server, channel):
    port = server()
    watches = [channel(it).unary_stream("/T/Watch")(b"65") for it in [port, proxy(port).port]]
    assert list(map(next, watches)) == [b"first"] * 2
