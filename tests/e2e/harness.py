"""Starts programs on loopback and reads their state. Tests and benchmarks share it."""

import errno
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import httpx
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/decision-service"
SORDINO = os.environ["SORDINO"]
# Only what runs the load generator builds it.
RIG = os.environ.get("RIG", "")
GO_PEERS = Path(os.environ["TOOLS"], "go-peers")
HTTP = httpx.Client(trust_env=False, timeout=30, headers={"connection": "close"})

T = TypeVar("T")
Command = Sequence[str | Path]
Process = subprocess.Popen[bytes]

_ports_given: set[int] = set()


def free_port() -> int:
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def eventually(
    what: str, probe: Callable[[], T | None], seconds: float = 60, pause: float = 0.05
) -> T:
    """Waits until `probe` gives something true. A peer that is not up yet is waited for too."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if found := probe():
                return found
        except (ConnectionError, httpx.TransportError):
            pass
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting: {what}")
        time.sleep(pause)


def output(command: Command, **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode != 0:
        raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return str(done.stdout)


def pinned(command: Command, core: int | None) -> Command:
    return command if core is None else ["taskset", "--cpu-list", str(core), *command]


@contextmanager
def running(
    command: Command,
    port: int | None = None,
    stdout: IO[bytes] | int | None = subprocess.DEVNULL,
    env: Mapping[str, str] | None = None,
    core: int | None = None,
    stderr: IO[bytes] | None = None,
) -> Iterator[Process]:
    """Runs a server, once it listens on `port`, and ends it with SIGTERM."""
    process = subprocess.Popen(
        pinned(command, core), stdout=stdout, stderr=stderr, env=os.environ | dict(env or {})
    )

    def listens() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{command} exited with {process.returncode}")
        socket.create_connection(("127.0.0.1", port)).close()
        return True

    try:
        if port:
            eventually(f"{command[0]} listens", listens, seconds=180)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def refuses(port: int, host: str = "127.0.0.1") -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == errno.ECONNREFUSED


@contextmanager
def nginx(directory: Path, http: str, port: int) -> Iterator[Process]:
    """`http` is the inside of its `http` block."""
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    paths = "".join(f"{kind}_temp_path {directory};" for kind in kinds)
    config = directory / f"nginx-{port}.conf"
    main = (
        f"daemon off; master_process off; pid {config}.pid; events {{ worker_connections 4096; }}"
    )
    config.write_text(f"{main} http {{ access_log off; {paths} {http} }}")
    with running(["nginx", "-e", "/dev/null", "-c", config], port) as process:
        yield process


def uvicorn(port: int, *arguments: str, module: str = "service") -> Command:
    """The example service."""
    quiet = ["--no-access-log", "--log-level=warning"]
    app = ["--app-dir", str(EXAMPLE), f"{module}:app"]
    return [sys.executable, "-m", "uvicorn", *app, f"--port={port}", *quiet, *arguments]


def samples(port: int, name: str) -> list[tuple[dict[str, str], float]]:
    page = HTTP.get(f"http://127.0.0.1:{port}/metrics").text
    if f"# TYPE {name.removesuffix('_count')} " not in page:
        raise LookupError(f"there is no metric {name}")
    families = text_string_to_metric_families(page)
    return [(s.labels, s.value) for family in families for s in family.samples if s.name == name]


def metric(port: int, name: str, **labels: str) -> float:
    return sum(value for found, value in samples(port, name) if labels.items() <= found.items())


@dataclass
class Sidecar:
    process: Process
    port: int
    admin: int

    def metric(self, name: str, **labels: str) -> float:
        return metric(self.admin, f"sordino_{name}", **labels)


@contextmanager
def sidecar(
    config: Path,
    upstream: int | str | None,
    program: Command = (SORDINO,),
    flags: Command = (),
    host: str = "127.0.0.1",
    **options: Any,
) -> Iterator[Sidecar]:
    """An empty `host` listens on every address. With no `upstream`, the config's is used."""
    port, admin = free_port(), free_port()
    url = f"http://127.0.0.1:{upstream}" if isinstance(upstream, int) else upstream
    addresses = [f"--listen={host}:{port}", f"--admin-listen={host}:{admin}"]
    addresses += [f"--upstream={url}"] if url else []
    command = [*program, "run", f"--config={config}", *addresses, *flags]
    with running(command, admin, **options) as process:
        yield Sidecar(process, port, admin)


def log_lines(path: Path, event: str) -> list[dict[str, Any]]:
    whole_lines = path.read_text().split("\n")[:-1]
    return [line for line in map(json.loads, filter(None, whole_lines)) if line["event"] == event]
