"""When an app stops or sheds its connections, real clients move to another pod as they do directly."""

import json
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle

import grpc
import pytest
import urllib3

from harness import GO_PEERS, HTTP, free_port, nginx, running
from peers import grpcio

# Between two calls. sordino needs up to 10 ms to notice the end of a service to which it has no
# connection, and more on a machine that is busy with other tests.
PAUSE = 0.05


def by_nginx(keep_alive):
    def client(ports, stack, directory):
        port = free_port()
        servers = "".join(f"server 127.0.0.1:{pod} max_fails=0;" for pod in ports)
        reuse = 'proxy_http_version 1.1; proxy_set_header Connection "";' if keep_alive else ""
        config = f"""upstream pods {{ {servers} {"keepalive 4;" if keep_alive else ""} }}
            server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://pods; {reuse} }} }}"""
        stack.enter_context(nginx(directory, config, port))
        return lambda: HTTP.post(f"http://127.0.0.1:{port}/port").text

    return client


def grpcio_caller(target, stack, *options):
    options = [("grpc.default_authority", "ads"), ("grpc.use_local_subchannel_pool", 1), *options]
    method = stack.enter_context(grpc.insecure_channel(target, options)).unary_unary("/T/Port")

    def call():
        answer = method.future(b"", timeout=10)
        return answer.details() if answer.exception() else answer.result().decode()

    return call


def by_grpcio(policy):
    def client(ports, stack, _):
        config = json.dumps({"loadBalancingConfig": [{policy: {}}]})
        target = "ipv4:" + ",".join(f"127.0.0.1:{port}" for port in ports)
        return grpcio_caller(target, stack, ("grpc.service_config", config))

    return client


def by_go(kind):
    def client(ports, stack, _):
        command = [GO_PEERS / "caller", kind, *(f"127.0.0.1:{port}" for port in ports)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        caller = stack.enter_context(subprocess.Popen(command, text=True, **pipes))

        def call():
            print(file=caller.stdin, flush=True)
            return caller.stdout.readline().strip()

        return call

    return client


CLIENTS = {
    "nginx": by_nginx(keep_alive=False),
    "nginx with keep-alive": by_nginx(keep_alive=True),
    "net/http": by_go("http"),
    "grpcio round_robin": by_grpcio("round_robin"),
    "grpcio pick_first": by_grpcio("pick_first"),
    "grpc-go round_robin": by_go("round_robin"),
    "grpc-go pick_first": by_go("pick_first"),
}


def outcomes(call, count):
    return Counter(time.sleep(PAUSE) or call() for _ in range(count))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stops", "is killed"])
@pytest.mark.parametrize("client", CLIENTS)
def test_no_call_fails_when_one_of_two_apps_ends(client, ending, front, app, stack, tmp_path):
    def start():
        port = free_port()
        if client.startswith("grpc"):
            return port, stack.enter_context(running(grpcio(port), port))
        return app(port=port)

    (doomed, process), (healthy, _) = start(), start()
    call = CLIENTS[client]([front(doomed), front(healthy)], stack, tmp_path)
    before = outcomes(call, 6)
    process.send_signal(ending)
    process.wait()
    assert before[str(doomed)] > 0 and before.keys() <= {str(doomed), str(healthy)}
    assert outcomes(call, 10) == {str(healthy): 10}


def test_urllib3_with_connect_retries_loses_nothing_through_a_restart(front, app):
    port, process = app()
    retries = urllib3.Retry(connect=100, read=0, other=0, backoff_factor=0.05, backoff_max=0.2)
    pool = urllib3.HTTPConnectionPool("127.0.0.1", front(port), retries=retries)

    def call():
        return pool.request("POST", "/port").status

    assert outcomes(call, 5) == {200: 5}
    process.terminate()
    process.wait()
    restart = threading.Timer(0.5, lambda: app(port=port))
    restart.start()
    assert outcomes(call, 10) == {200: 10}
    restart.join()


def balance(listener, ports):
    """Deals connections out to the pods in turn, as a Service does."""

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    with suppress(OSError):
        for port in cycle(ports):
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, sink in [ends, ends[::-1]]:
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=copy, args=(source, sink), daemon=True).start()


def test_max_connection_age_spreads_one_channel_over_both_pods(front, stack):
    ports = [free_port(), free_port()]
    for port in ports:
        stack.enter_context(running(grpcio(port, "grpc.max_connection_age_ms=400"), port))
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    threading.Thread(target=balance, args=(listener, list(map(front, ports))), daemon=True).start()
    calls = outcomes(grpcio_caller(f"127.0.0.1:{listener.getsockname()[1]}", stack), 80)
    assert calls.keys() == set(map(str, ports)) and min(calls.values()) >= 24, calls
