"""In trouble, callers fare no worse behind sordino than on a direct connection."""

import asyncio
import re
import socket
import subprocess
import time
from http.client import HTTPConnection

import httpx
import pytest

from harness import HTTP, SORDINO, eventually, free_port, nginx, running
from peers import node

FIXED = b'{"policy_variant":"fixed_v1"}'
REQUEST = b"POST /v1/decide HTTP/1.1\r\nhost: t\r\ncontent-length: %d\r\n\r\n" % len(FIXED) + FIXED


@pytest.mark.release
def test_a_burst_that_the_service_shrugs_off_is_no_outage(app, proxy):
    async def call(port, delay):
        await asyncio.sleep(delay)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(REQUEST)
        try:
            return await asyncio.wait_for(reader.readexactly(12), 1) == b"HTTP/1.1 200"
        except TimeoutError:
            return False
        finally:
            writer.close()

    # Two seconds at 120 a second, four at 400, and six at 120.
    times = [n / 120 for n in range(240)] + [2 + n / 400 for n in range(1600)]
    times += [6 + n / 120 for n in range(720)]
    ports = [app()[0], proxy(app()[0]).port]

    async def both():
        # At the same time, so that both meet the same machine.
        runs = (asyncio.gather(*(call(port, at) for at in times)) for port in ports)
        return await asyncio.gather(*runs)

    direct, behind = asyncio.run(both())
    print(f"answers: {sum(direct)} direct, {sum(behind)} behind sordino")
    assert sum(direct) < len(times), "the burst overloads the service"
    assert sum(behind) >= 0.95 * sum(direct)
    assert sum(behind[-600:]) >= 0.95 * sum(direct[-600:]) > 0, "it recovers within a second"


def test_one_callers_failing_background_task_costs_no_other_its_request(app, proxy):
    port, _ = app()
    for target in [port, proxy(port).port] * 3:
        a, b = HTTPConnection("127.0.0.1", target), HTTPConnection("127.0.0.1", target)
        for connection, path in [(a, "/fails-later"), (b, "/slow?seconds=0.4")]:
            connection.request("POST", path)
            response = connection.getresponse()
            assert (response.status, response.read()) == (200, b"null")


def test_when_one_of_two_apps_is_killed_its_callers_move_to_the_other(app, proxy):
    def failures(front):
        (doomed, process), (healthy, _) = app(), app()
        endpoints = [front(doomed), front(healthy)]
        clients = [httpx.Client(trust_env=False) for _ in range(10)]
        streams, failed = {}, 0
        for turn in range(300):
            if turn == 100:
                process.kill()
                process.wait()
            number = turn % len(clients)
            # As behind a Service, an open connection stays with its pod, and a new one is sent
            # to a pod that is ready.
            stream = streams.get(number)
            stays = turn < 100 or stream and not stream.get_extra_info("is_readable")
            port = endpoints[number % 2] if stays else endpoints[1]
            try:
                response = clients[number].get(f"http://127.0.0.1:{port}/peer")
                failed += response.status_code != 200
                is_open = stays and response.headers.get("connection") != "close"
                streams[number] = response.extensions["network_stream"] if is_open else None
            except httpx.TransportError:
                failed, streams[number] = failed + 1, None
        return failed

    assert failures(lambda port: proxy(port).port) <= failures(lambda port: port) + 1


@pytest.mark.parametrize("peer", ["127.0.0.2", "127.0.0.3"], ids=["the ingress", "anyone else"])
def test_uvicorn_sees_the_same_caller_as_it_does_directly(app, proxy, peer):
    direct, _ = app("--forwarded-allow-ips=127.0.0.2")
    behind, _ = app("--forwarded-allow-ips=127.0.0.2,127.0.0.6")
    sordino = proxy(behind, forwarded={"trusted": ["127.0.0.2"]}, upstream={"source": "127.0.0.6"})
    claims = {"x-forwarded-for": "192.0.2.1", "x-forwarded-proto": "https"}
    with httpx.Client(transport=httpx.HTTPTransport(local_address=peer)) as client:
        for headers in [claims, {}]:
            seen = [
                client.get(f"http://127.0.0.1:{port}/peer", headers=headers).json()
                for port in [direct, sordino.port]
            ]
            believed = headers and peer == "127.0.0.2"
            expected = ("192.0.2.1", "https") if believed else (peer, "http")
            assert [(it["host"], it["scheme"]) for it in seen] == [expected] * 2


def test_a_flood_does_not_take_a_steady_callers_place_at_a_server_with_a_limit(front, stack):
    port = free_port()
    stack.enter_context(running(node("limited", port), port))
    port = front(port)
    steady = HTTPConnection("127.0.0.1", port, timeout=10)

    def post():
        steady.request("POST", "/v1/decide", FIXED)
        response = steady.getresponse()
        response.read()
        return response.status

    statuses = [post()]
    for _ in range(8):
        for _ in range(6):
            time.sleep(0.2)
            for _ in range(10):
                flooding = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                flooding.sendall(b"GET /hold HTTP/1.1\r\nhost: t\r\n\r\n")
        statuses.append(post())
    assert statuses == [200] * 9


def test_nginxs_early_413_reaches_a_caller_that_pauses_between_its_writes(front, stack, tmp_path):
    port = free_port()
    server = f"server {{ listen 127.0.0.1:{port}; client_max_body_size 1k; }}"
    stack.enter_context(nginx(tmp_path, server, port))

    def slowly():
        for _ in range(4):
            yield bytes(10_000)
            time.sleep(0.4)

    connection = HTTPConnection("127.0.0.1", front(port))
    connection.request("POST", "/upload", slowly(), {"content-length": "40000"})
    assert connection.getresponse().status == 413


@pytest.mark.release
def test_a_slow_answer_arrives_and_an_idle_connection_stays_open(app, proxy):
    port, _ = app("--timeout-keep-alive=620")
    ports = [port, proxy(port).port]
    slow, idle = ([HTTPConnection("127.0.0.1", port) for port in ports] for _ in range(2))
    for connections, seconds in [(slow, 80), (idle, 0)]:
        for connection in connections:
            connection.request("POST", f"/slow?seconds={seconds}")
    assert [connection.getresponse().read() for connection in idle + slow] == [b"null"] * 4
    for connection in idle:
        connection.request("GET", "/peer")
        assert connection.getresponse().status == 200


def test_with_few_descriptors_streams_get_a_quick_503_and_the_probes_answer(app, proxy, tmp_path):
    sordino = proxy(app()[0], program=["prlimit", "--nofile=1024", SORDINO])
    (tmp_path / "body").write_bytes(FIXED)
    load = ["h2load", "--requests=1024", "--clients=4", "--max-concurrent-streams=256"]
    url = f"http://127.0.0.1:{sordino.port}/slow?seconds=5"
    with subprocess.Popen([*load, f"--data={tmp_path}/body", url], stdout=subprocess.PIPE) as run:
        eventually("some are refused", lambda: sordino.metric("requests_refused_total"))
        assert HTTP.get(f"http://127.0.0.1:{sordino.admin}/healthz").status_code == 200
        assert HTTP.get(f"http://127.0.0.1:{sordino.port}/peer").status_code == 200
        assert sordino.metric("requests_in_flight") > 500
        report = run.stdout.read().decode()
    ok, refused = map(int, re.findall(r"(\d+) 2xx.* (\d+) 5xx", report)[0])
    assert (ok + refused, refused) == (1024, sordino.metric("requests_refused_total"))
    assert sordino.metric("accept_errors_total") == sordino.metric("upstream_errors_total") == 0
