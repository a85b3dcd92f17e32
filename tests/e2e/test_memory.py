"""Whatever thousands of callers do, the process stays inside the chart's memory limit."""

import asyncio
import re
import resource
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml

from harness import HTTP, RIG, ROOT, eventually, free_port, nginx, output, running
from peers import node

pytestmark = pytest.mark.release

CALLERS = 4000
# With an empty SETTINGS frame.
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
VALUES = yaml.safe_load((ROOT / "charts/sordino/values.yaml").read_text())
LIMIT_MIB = int(VALUES["resources"]["limits"]["memory"].removesuffix("Mi"))


@pytest.fixture(autouse=True)
def many_files():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def mib(sordino, key):
    status = Path(f"/proc/{sordino.process.pid}/status").read_text()
    return int(status.split(f"{key}:")[1].split()[0]) / 1024


def in_kernel(sordino):
    """The MiB in its sockets' buffers, which a container's limit counts too."""
    sockets = output(["ss", "--tcp", "--numeric", "--memory", "--processes", "--oneline"])
    own = (line for line in sockets.splitlines() if f"pid={sordino.process.pid}," in line)
    sizes = (re.search(r"skmem:\(r(\d+),.*,f(\d+),w(\d+),", line).groups() for line in own)
    return sum(int(size) for three in sizes for size in three) / (1 << 20)


@contextmanager
def stays_inside_the_limit(sordino, what):
    done, totals = threading.Event(), []

    def measure():
        while not done.wait(0.2):
            totals.append((mib(sordino, "VmRSS"), in_kernel(sordino)))

    with ThreadPoolExecutor() as threads:
        measuring = threads.submit(measure)
        try:
            yield
        finally:
            done.set()
        measuring.result()
    rss, kernel = max(totals, key=sum)
    refused = sordino.metric("requests_refused_total")
    reset = sordino.metric("connections_closed_total", reason="backlog")
    print(f"{what}: {rss:.0f} + {kernel:.0f} MiB, {refused:.0f} refused, {reset:.0f} reset")
    assert max(rss + kernel, mib(sordino, "VmHWM")) < LIMIT_MIB


def post(size, headers=b""):
    body = b'{"policy_variant":"fixed_v1","pad":"%s"}' % (b"x" * size)
    return b"POST /v1/decide HTTP/1.1\r\nhost: t\r\n%scontent-length: %d\r\n\r\n%s" % (
        headers,
        len(body),
        body,
    )


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def http2(streams, frames_each):
    """gRPC calls that fill their windows."""
    # From HPACK's static table: POST, http, /, and the names :authority and content-type.
    head = b"\x83\x86\x84\x01\x01t\x0f\x10\x10application/grpc"
    ids = range(1, 2 * streams, 2)
    heads = [frame(1, 4, stream, head) for stream in ids]
    data = [frame(0, 0, stream, bytes(16384)) for stream in ids] * frames_each
    return b"".join([frame(4, 1, 0), *heads, *data])


async def connect(port):
    caller = socket.socket()
    # Small buffers keep what the kernel holds for thousands of sockets within reason.
    caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    caller.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32768)
    caller.setblocking(False)
    await asyncio.get_running_loop().sock_connect(caller, ("127.0.0.1", port))
    return caller


async def send(caller, request):
    with suppress(ConnectionError):
        await asyncio.get_running_loop().sock_sendall(caller, request)


@pytest.mark.parametrize("size", [64 << 10, 200 << 10])
def test_idle_callers_that_once_sent_much_hold_little(proxy, stack, size):
    port = free_port()
    stack.enter_context(running([RIG, "upstream", f"--port={port}"], port))
    sordino, request = proxy(port), post(size)

    async def call():
        caller = stack.enter_context(await connect(sordino.port))
        await send(caller, request)
        return await asyncio.get_running_loop().sock_recv(caller, 12)

    async def crowd():
        return await asyncio.gather(*(call() for _ in range(CALLERS)))

    assert set(asyncio.run(crowd())) == {b"HTTP/1.1 200"}
    eventually("memory is given back", lambda: mib(sordino, "VmRSS") <= 64, seconds=30)
    eventually("all are parked", lambda: sordino.metric("memory_bytes") < CALLERS * 8192)
    print(f"idle: {mib(sordino, 'VmRSS'):.0f} MiB, peak: {mib(sordino, 'VmHWM'):.0f} MiB")
    assert sordino.metric("connections") == CALLERS and mib(sordino, "VmHWM") < LIMIT_MIB


CROWDS = {
    "64 KiB bodies": (CALLERS, post(64 << 10)),
    "100 KiB heads": (CALLERS, post(0, b"x: %s\r\n" % (b"x" * (100 << 10)))),
    "unfinished heads": (CALLERS, b"GET / HTTP/1.1\r\nx: " + b"x" * (120 << 10)),
    "a thousand headers": (CALLERS, post(0, b"".join(b"h%d:\r\n" % n for n in range(990)))),
    "unfinished bodies": (CALLERS, post(100 << 10)[:-1]),
    "unread responses": (CALLERS, b"GET /flood HTTP/1.1\r\nhost: t\r\n\r\n"),
    "many HTTP/2 connections": (CALLERS, http2(1, 8)),
    "many HTTP/2 streams": (16, http2(256, 15)),
}


@pytest.mark.parametrize("crowd", CROWDS)
def test_callers_that_wait_stay_inside_the_limit(proxy, stack, crowd):
    callers, request = CROWDS[crowd]
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=8192))
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32768)
    listener.setblocking(False)
    sordino = proxy(listener.getsockname()[1])
    flood = b"HTTP/1.1 200 OK\r\ncontent-length: 99999999\r\n\r\n" + bytes(8 << 20)

    async def serve(tasks):
        """It reads nothing."""
        while True:
            accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
            stack.enter_context(accepted)
            if b"flood" in request[:16]:
                tasks.append(asyncio.create_task(send(accepted, flood)))

    async def run():
        tasks = []
        tasks.append(asyncio.create_task(serve(tasks)))
        for _ in range(callers):
            caller = stack.enter_context(await connect(sordino.port))
            if "HTTP/2" in crowd:
                await send(caller, PREFACE)
                await asyncio.get_running_loop().sock_recv(caller, 1024)
            tasks.append(asyncio.create_task(send(caller, request)))
        peaks = [0, mib(sordino, "VmHWM")]
        while peaks[-1] > peaks[-2] + 1:
            await asyncio.sleep(2)
            peaks.append(mib(sordino, "VmHWM"))

    with stays_inside_the_limit(sordino, crowd):
        asyncio.run(run())
    assert mib(sordino, "VmHWM") > 32, "the crowd is a burden"
    stack.callback(sordino.process.kill)


def get(stream, path):
    return frame(1, 5, stream, b"\x82\x86\x01\x01t\x04%c%s" % (len(path), path))


def hoarder(port, streams, stack):
    """It reads its socket, and opens none of its streams' windows."""
    caller = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
    calls = b"".join(get(stream, b"/flood") for stream in range(1, 2 * streams, 2))
    caller.sendall(PREFACE + frame(4, 1, 0) + frame(8, 0, 0, b"\x7f\0\0\0") + calls)

    def discard():
        with suppress(OSError):
            while caller.recv(1 << 20):
                pass

    threading.Thread(target=discard, daemon=True).start()
    return caller


def over_http2(port, path, *flags):
    curl = ["curl", "--silent", "--noproxy", "*", "--http2-prior-knowledge", "--max-time", "60"]
    return output([*curl, *flags, f"http://127.0.0.1:{port}{path}"])


@pytest.mark.parametrize(("connections", "streams"), [(6, 90), (4, 200), (8, 2000)])
def test_http2_crowds_that_read_nothing_leave_another_caller_alone(
    connections, streams, proxy, stack
):
    port = free_port()
    stack.enter_context(running(node("events", port), port))
    sordino = proxy(port, upstream={"protocol": "http2"}, shutdown={"timeout": "0s"})
    answers, stream = [], 2 * streams + 1
    with stays_inside_the_limit(sordino, f"{connections} x {streams} unread streams"):
        crowd = [hoarder(sordino.port, streams, stack) for _ in range(connections)]
        for _ in range(20):
            # For 12 s in all, the crowd also starts and cancels calls.
            for _ in range(60):
                for caller in crowd:
                    with suppress(OSError):
                        caller.sendall(get(stream, b"/flood") + frame(3, 0, stream, b"\0\0\0\x08"))
                stream += 2
                time.sleep(0.01)
            answers.append(over_http2(sordino.port, "/"))
        size = over_http2(sordino.port, "/download", "-o", "/dev/null", "-w", "%{size_download}")
    assert (answers, int(size)) == (["ok"] * 20, (125 << 20) + 2)


@pytest.mark.parametrize("callers", [50, 1500])
def test_callers_that_do_not_read_a_large_response_leave_another_alone(
    callers, proxy, stack, tmp_path
):
    port = free_port()
    with (tmp_path / "large").open("wb") as large:
        large.truncate(1 << 30)
    (tmp_path / "small").write_text("ok")
    server = f"server {{ listen 127.0.0.1:{port} backlog=4096 sndbuf=64k; root {tmp_path}; }}"
    stack.enter_context(nginx(tmp_path, server, port))
    sordino = proxy(port, shutdown={"timeout": "0s"})
    with stays_inside_the_limit(sordino, f"{callers} unread responses"):
        for _ in range(callers):
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", sordino.port)))
            caller.sendall(b"GET /large HTTP/1.1\r\nhost: t\r\n\r\n")
            assert caller.recv(12) == b"HTTP/1.1 200"
        url = f"http://127.0.0.1:{sordino.port}/small"
        assert [time.sleep(0.1) or HTTP.get(url).text for _ in range(20)] == ["ok"] * 20
