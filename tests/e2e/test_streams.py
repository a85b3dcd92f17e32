"""Streams, deadlines and a service's stop, with real peers, directly and behind sordino."""

import socket
import subprocess
import time

import pytest

from harness import GO_PEERS, HTTP, eventually, free_port, output, running, samples


@pytest.fixture
def server(stack):
    def start(role):
        port = free_port()
        stack.enter_context(running([GO_PEERS / "streams", role, str(port)], port))
        return port

    return start


def answers(role, port):
    return output([GO_PEERS / "streams", role, str(port)]).split()


def test_connect_reaches_a_service_that_speaks_only_http2_also_in_full_duplex(server, front):
    port = front(server("connect-server"))
    assert answers("connect-unary", port) == ["one"]
    assert answers("connect-duplex", port) == ["one", "two", "three"]


def test_a_sparse_stream_outlives_the_services_graceful_stop(server, front):
    port = front(server("grpc-server"), limits={"idle_timeout": "1s", "stream_timeout": "1s"})
    assert answers("grpc-sparse", port) == ["event"] * 16


def test_a_call_that_misses_its_deadline_is_never_called_cancelled_or_broken(server, proxy):
    port = server("grpc-server")
    sordino = proxy(port)
    for target in [port, sordino.port]:
        assert answers("grpc-hurried", target) == ["DeadlineExceeded"] * 100
    # The last call may still be counted after its caller has gone, so one scrape has to tell.
    errors = samples(sordino.admin, "sordino_upstream_errors_total")
    assert {labels["reason"] for labels, count in errors if count} <= {"timeout"}


# It closes its port on SIGTERM, serves its open connections, and exits with the last of them.
PATIENT_SERVER = """
import http.server, signal, sys, threading

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
server.daemon_threads = False
signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=server.shutdown).start())
server.serve_forever(0.01)
server.server_close()
"""
POST = b"POST / HTTP/1.1\r\nhost: t\r\ncontent-length: 0\r\n\r\n"


@pytest.fixture
def patient(stack):
    port = free_port()
    command = ["python", "-c", PATIENT_SERVER, str(port)]
    return port, stack.enter_context(running(command, port, stderr=subprocess.DEVNULL))


def status(connection):
    connection.sendall(POST)
    return connection.recv(4096)[9:12]


def refuses(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_a_server_that_waits_for_its_connections_stops_once_its_callers_have_left(patient, front):
    port, process = patient
    with socket.create_connection(("127.0.0.1", front(port))) as caller:
        assert status(caller) == b"200"
        # By then sordino has retired the connection, and keeps it open to learn the keep-alive.
        time.sleep(1.5)
    process.terminate()
    assert process.wait(20) == 0


def test_a_server_that_has_closed_its_port_goes_on_serving_its_open_connections(patient, front):
    port, process = patient
    front_port = front(port)
    with socket.create_connection(("127.0.0.1", front_port)) as caller:
        assert status(caller) == b"200"
        process.terminate()
        eventually("the port closes", lambda: refuses(front_port))
        assert [status(caller) for _ in range(40)] == [b"200"] * 40
        time.sleep(1.5)
        assert status(caller) == b"200"
    assert process.wait(20) == 0


def wake_ups(pid):
    lines = output(["sh", "-c", f"grep -h ^voluntary_ctxt /proc/{pid}/task/*/status"]).splitlines()
    return sum(int(line.split()[1]) for line in lines)


def test_an_idle_sidecar_sleeps_although_callers_are_connected(app, proxy, stack):
    sordino = proxy(app("--timeout-keep-alive=60")[0], upstream={"idle_timeout": "30s"})
    assert HTTP.get(f"http://127.0.0.1:{sordino.port}/peer").status_code == 200
    for _ in range(20):
        caller = stack.enter_context(socket.create_connection(("127.0.0.1", sordino.port)))
        assert status(caller)
    time.sleep(1)
    before, start = wake_ups(sordino.process.pid), time.monotonic()
    time.sleep(2)
    assert (wake_ups(sordino.process.pid) - before) / (time.monotonic() - start) < 30
