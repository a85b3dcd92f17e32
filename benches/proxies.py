"""sordino beside nginx, nginx with Lua and HAProxy: CPU per request, added latency and memory."""

import argparse
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import measure
from harness import EXAMPLE, Sidecar, free_port, running, sidecar
from measure import MEASURED_CORE, body, load, require, spread, table, upstream_stats

PEERS = Path(__file__).parent / "peers"
BODIES = {
    "fixed": body("fixed_v1"),
    "learned": body("thompson_v1", posteriors=True),
    # It gets the same edit as the fixed request, so the anomaly is the only difference.
    "anomaly": body("thompson_v1"),
    "4 KiB": body("fixed_v1", 4 << 10),
    "64 KiB": body("fixed_v1", 64 << 10),
    "640 KiB": body("fixed_v1", 640 << 10),
}
SIZES = [name for name in BODIES if name != "anomaly"]
CASES = {
    "nginx": SIZES,
    "sordino": list(BODIES),
    # A larger body does not fit in HAProxy's buffer.
    "HAProxy": SIZES[:3],
    "nginx + Lua": SIZES,
    "sordino, all traced": ["fixed"],
    "nginx, Unix socket": ["fixed"],
    "sordino, Unix socket": ["fixed"],
}
COMPARED = ["nginx", "sordino", "HAProxy", "nginx + Lua"]

Readings = dict[tuple[str, str], list[float]]


@dataclass
class Bench:
    directory: Path
    upstream: int
    collector: int
    seconds: float

    @contextmanager
    def proxy(self, name: str) -> Iterator[tuple[int, int]]:
        """Starts a new process, and gives its pid and port."""
        unix = f"unix:{self.directory}/upstream.sock" if "Unix" in name else None
        if name.startswith("sordino"):
            env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.collector}"}
            env |= {"OTEL_TRACES_SAMPLER_ARG": "1"} if "traced" in name else {}
            config, upstream = EXAMPLE / "sordino.yaml", unix or self.upstream
            with sidecar(config, upstream, env=env, core=MEASURED_CORE) as started:
                yield started.process.pid, started.port
                check_tracing(started, 1 if "traced" in name else 0.01)
            return

        port, template = free_port(), "haproxy.cfg" if name == "HAProxy" else "nginx.conf"
        modules = [f"load_module /usr/lib/nginx/modules/{m}_module.so;" for m in LUA_MODULES]
        text = (PEERS / template).read_text()
        for key, value in {
            "PORT": str(port),
            "UPSTREAM": unix or f"127.0.0.1:{self.upstream}",
            "DIRECTORY": str(self.directory),
            "MODULES": "\n".join(modules) if "Lua" in name else "",
            "TREATMENT": FILL if "Lua" in name else "proxy_request_buffering off;",
        }.items():
            text = text.replace(f"@{key}@", value)
        path = self.directory / template
        path.write_text(text)
        command = ["haproxy", "-f"] if name == "HAProxy" else ["nginx", "-e", "stderr", "-c"]
        env = {"LUA_PATH": f"{self.directory}/?.lua;;"}
        with running([*command, path], port, env=env, core=MEASURED_CORE) as process:
            yield process.pid, port

    def run(self, name: str, request: str, **options: float) -> dict[str, float]:
        bodies = self.directory / f"{request}.jsonl"
        with self.proxy(name) as (pid, port):
            load(port, bodies, seconds=0.4, **options)
            upstream_stats(self.upstream)
            before = measure.cpu_seconds(pid)
            result = load(port, bodies, seconds=self.seconds, **options)
            result["cpu_us"] = (measure.cpu_seconds(pid) - before) / result["ok"] * 1e6
            result["rss"] = measure.rss_mib(pid)

        fills = "sordino" in name or "Lua" in name
        expected = {
            "requests": result["ok"],
            "complete": result["ok"] * (fills or request == "learned"),
            "classified": result["ok"] * (fills or name == "HAProxy"),
            "duplicates": 0,
        }
        got = upstream_stats(self.upstream)
        require(got == expected, f"{name} did not do its work on {request}: {got}, not {expected}")
        return result


LUA_MODULES = ["ndk_http", "ngx_http_lua"]
FILL = 'access_by_lua_block { require("fill")() }'


def check_tracing(started: Sidecar, ratio: float) -> None:
    # The last batch is still waiting, so only the bulk can be asked for.
    expected = 2 * ratio * started.metric("requests_total")
    exported, dropped = (
        started.metric("spans_exported_total"),
        started.metric("spans_dropped_total"),
    )
    require(
        dropped == 0 and exported >= 0.8 * expected - 512, f"{exported=} {dropped=} {expected=}"
    )


def one_round(bench: Bench, rate: float, readings: Readings) -> None:
    for request in BODIES:
        for name in (name for name, requests in CASES.items() if request in requests):
            result = bench.run(name, request)
            readings[name, request].append(result["cpu_us"])
            if request == "fixed":
                readings[name, "RSS, 32"].append(result["rss"])
    direct = load(bench.upstream, bench.directory / "fixed.jsonl", seconds=bench.seconds, rate=rate)
    for name in COMPARED:
        result = bench.run(name, "fixed", rate=rate)
        readings[name, "paced"].append(result["cpu_us"])
        for quantile in ["p50", "p99"]:
            readings[name, quantile].append(result[f"{quantile}_us"] - direct[f"{quantile}_us"])
        readings[name, "RSS, 1,000"].append(bench.run(name, "fixed", connections=1000)["rss"])


def report(readings: Readings, rate: float) -> None:
    def cell(name: str, key: str, digits: int = 1) -> str:
        return spread(readings[name, key], digits) if (name, key) in readings else ""

    table(["CPU per request, µs", *BODIES], [[n, *(cell(n, r) for r in BODIES)] for n in CASES])
    columns = {
        "p50": f"added p50 at {rate:,.0f}/s, µs",
        "p99": "added p99, µs",
        "paced": "CPU per request at that rate, µs",
        "RSS, 32": "RSS at 32 connections, MiB",
        "RSS, 1,000": "at 1,000",
    }
    table(["", *columns.values()], [[n, *(cell(n, key) for key in columns)] for n in COMPARED])

    def ratio(what: str, a: tuple[str, str], b: tuple[str, str], target: float) -> list[str]:
        ratios = [x / y for x, y in zip(readings[a], readings[b], strict=True)]
        return [
            what,
            spread(ratios, 2),
            f"≤ {target}",
            "met" if median(ratios) <= target else "missed",
        ]

    def against(peer: str, key: str, target: float, what: str = "CPU") -> list[str]:
        return ratio(f"{what} against {peer}, {key}", ("sordino", key), (peer, key), target)

    usual, unix = ("sordino", "fixed"), ("sordino, Unix socket", "fixed")
    rows = [
        against("nginx", "fixed", 1.1),
        against("nginx", "learned", 1.1),
        ratio(
            "CPU against nginx, both on a Unix socket", unix, ("nginx, Unix socket", "fixed"), 1.1
        ),
        against("HAProxy", "fixed", 1.0),
        against("HAProxy", "learned", 1.0),
        against("nginx + Lua", "fixed", 0.7),
        against("nginx + Lua", "64 KiB", 0.5),
        against("nginx", "p99", 1.1, "added latency"),
        ratio("every request an anomaly, against none", ("sordino", "anomaly"), usual, 1.1),
        ratio("every request traced, against 1%", ("sordino, all traced", "fixed"), usual, 1.6),
    ]
    table(["sordino", "ratio", "target", ""], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each measurement")
    parser.add_argument("--rate", type=float, default=10_000, help="for the latencies")
    arguments = parser.parse_args()

    readings: Readings = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        # nginx's worker is not root, and has to reach the Lua module and the socket.
        directory = Path(name)
        directory.chmod(0o755)
        os.umask(0)
        shutil.copy(PEERS / "fill.lua", directory)
        for request, text in BODIES.items():
            (directory / f"{request}.jsonl").write_text(text)
        with (
            measure.rig_upstream(f"--unix={directory}/upstream.sock") as upstream,
            measure.rig_upstream() as collector,
        ):
            bench = Bench(directory, upstream, collector, arguments.seconds)
            for number in range(arguments.rounds):
                print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
                one_round(bench, arguments.rate, readings)
    print(f"{measure.hardware()}. Median (lowest–highest) of {arguments.rounds} rounds.")
    report(readings, arguments.rate)


if __name__ == "__main__":
    main()
