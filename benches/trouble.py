"""The soak's runs with trouble in them. Where callers can fail without sordino too, the same run is
made straight to the upstream."""

import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import measure
from harness import EXAMPLE, HTTP, eventually, free_port, nginx, output, sidecar
from measure import body, try_load, upstream_stats

# What is checked, the figure, and whether it holds.
Check = tuple[str, str, bool]

RESTARTS = 20
# It ends each HTTP/2 connection after 1,000 requests, and refuses the streams that follow.
NGINX = """keepalive_requests 1000;
upstream rig {{ server 127.0.0.1:{upstream}; keepalive 256; }}
server {{
  listen 127.0.0.1:{port} http2;
  location / {{ proxy_pass http://rig; proxy_http_version 1.1; proxy_set_header Connection ""; }}
}}"""


@contextmanager
def workspace() -> Iterator[tuple[Path, int]]:
    """A directory with a file of bodies, and an upstream."""
    with tempfile.TemporaryDirectory() as name, measure.rig_upstream() as upstream:
        Path(name, "bodies").write_text(body("fixed_v1"))
        yield Path(name), upstream


def wait_for_requests(upstream: int, count: float) -> None:
    url = f"http://127.0.0.1:{upstream}/count"
    eventually("the load gets on", lambda: int(HTTP.get(url).text) >= count)


def through_restarts(port: int, upstream: int, bodies: Path, requests: int) -> tuple[int, int]:
    """The failures of callers that stay, beside callers that leave, and the duplicates."""
    with ThreadPoolExecutor() as threads:
        staying = threads.submit(
            try_load, port, bodies, "--ids", requests=requests, seconds=300, rate=10_000
        )
        leaving = threads.submit(
            try_load, port, bodies, "--leave", requests=requests // 50, seconds=300, rate=200
        )
        for number in range(1, RESTARTS + 1):
            wait_for_requests(upstream, 0.8 * requests * number / RESTARTS)
            HTTP.get(f"http://127.0.0.1:{upstream}/restart")
        leaving.result()
        return int(staying.result()["failed"]), upstream_stats(upstream)["duplicates"]


def leaving_and_restarts(requests: int) -> list[Check]:
    with workspace() as (directory, upstream):
        direct, _ = through_restarts(upstream, upstream, directory / "bodies", requests)
        with sidecar(EXAMPLE / "sordino.yaml", upstream) as started:
            failed, twice = through_restarts(started.port, upstream, directory / "bodies", requests)
            eventually("nothing is left in flight", lambda: not started.metric("connections"))
    return [
        (f"failed in {RESTARTS} restarts, and direct", f"{failed}, {direct}", failed <= direct),
        ("delivered twice in those", f"{twice}", twice == 0),
    ]


def refusals(requests: int, suspends: bool) -> list[Check]:
    """An action is retired and brought back, ten times."""
    with workspace() as (directory, upstream), ThreadPoolExecutor() as threads:
        config, bodies = directory / "sordino.yaml", directory / "bodies"
        switch = f"safeguard: {{suspend: {str(suspends).lower()}}}\n"
        config.write_text((EXAMPLE / "sordino.yaml").read_text() + switch)
        with sidecar(config, upstream) as started:
            sending = threads.submit(
                try_load, started.port, bodies, "--ids", requests=requests, seconds=300, rate=10_000
            )
            for number in range(1, 21):
                wait_for_requests(upstream, 0.8 * requests * number / 20)
                HTTP.get(f"http://127.0.0.1:{upstream}/retire")
            failed, stats = sending.result()["failed"], upstream_stats(upstream)
            resent = started.metric("resent_total", outcome="accepted")
            rss = measure.rss_mib(started.process.pid)
    beside = f"beside refusals, with suspend {'on' if suspends else 'off'}"
    is_each_once = stats["requests"] == requests and stats["duplicates"] == 0
    return [
        (f"failed {beside}", f"{failed}", failed == 0),
        ("accepted, each once", f"{stats['requests']:,}", is_each_once),
        ("refused, and resent", f"{stats['refused']:,}", 0 < stats["refused"] == resent),
        ("peak RSS, MiB", f"{rss:.1f}", rss < 32),
    ]


def goaways(requests: int) -> list[Check]:
    def answered(port: int, path: str) -> int:
        load = ["h2load", f"--requests={requests}", "--clients=4", "--max-concurrent-streams=32"]
        report = output([*load, f"--data={directory}/bodies", f"http://127.0.0.1:{port}{path}"])
        return int(re.findall(r"(\d+) 2xx", report)[0])

    checks = []
    with workspace() as (directory, upstream):
        port, config = free_port(), directory / "sordino.yaml"
        text = (EXAMPLE / "sordino.yaml").read_text()
        # h2load never reconnects, so these GOAWAYs are kept from it.
        settings = "upstream:\n  protocol: http2\n  share_connections: true\n"
        config.write_text(text.replace("upstream:\n", settings))
        with (
            nginx(directory, NGINX.format(upstream=upstream, port=port), port),
            sidecar(config, port) as started,
        ):
            for path in ["/v1/decide", "/other"]:
                direct = answered(port, path)
                upstream_stats(upstream)
                ok, delivered = answered(started.port, path), upstream_stats(upstream)["requests"]
                what = f"through GOAWAYs to {path}: answered, delivered, and answered direct"
                checks.append(
                    (what, f"{ok:,}, {delivered:,}, {direct:,}", ok == delivered == requests)
                )
    return checks
