"""Whatever thousands of callers do, the process stays inside the chart's memory limit."""

import asyncio
import resource
import socket
import struct
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from harness import RIG, ROOT, eventually, free_port, running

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

    asyncio.run(run())
    refused = sordino.metric("requests_refused_total")
    print(f"{crowd}: peak {mib(sordino, 'VmHWM'):.0f} MiB, {refused:.0f} refused")
    assert 48 < mib(sordino, "VmHWM") < LIMIT_MIB
    stack.callback(sordino.process.kill)
