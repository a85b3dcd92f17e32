"""sordino beside nginx, nginx with Lua and HAProxy: CPU per request, added latency and memory."""

import argparse
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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
CPU_SECONDS, LATENCY_SECONDS = 0.5, 1.5
COMPARED = ["nginx", "sordino", "HAProxy", "nginx + Lua"]

# A pid and a port.
Started = tuple[int, int]
Readings = dict[tuple[str, str], list[float]]


@dataclass
class Bench:
    directory: Path
    upstream: int
    collector: int

    @contextmanager
    def proxy(self, name: str) -> Iterator[Started]:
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
        path = self.directory / f"{port}-{template}"
        path.write_text(text)
        command = ["haproxy", "-f"] if name == "HAProxy" else ["nginx", "-e", "stderr", "-c"]
        env = {"LUA_PATH": f"{self.directory}/?.lua;;"}
        with running([*command, path], port, env=env, core=MEASURED_CORE) as process:
            yield process.pid, port

    def run(self, name: str, started: Started, request: str, **options: float) -> dict[str, float]:
        pid, port = started
        bodies = self.directory / f"{request}.jsonl"
        # So that every proxy begins with open connections to the upstream.
        load(port, bodies, seconds=0.05)
        upstream_stats(self.upstream)
        before = measure.cpu_seconds(pid)
        result = load(port, bodies, **options)
        result["cpu_us"] = (measure.cpu_seconds(pid) - before) / result["ok"] * 1e6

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


def one_round(bench: Bench, proxies: dict[str, Started], rate: float, readings: Readings) -> None:
    """The turns are short, so that both sides of a ratio meet the same machine."""
    for request in BODIES:
        for name in (name for name in proxies if request in CASES[name]):
            result = bench.run(name, proxies[name], request, seconds=CPU_SECONDS)
            readings[name, request].append(result["cpu_us"])
    paced = {"rate": rate, "seconds": LATENCY_SECONDS}
    direct = load(bench.upstream, bench.directory / "fixed.jsonl", **paced)
    for name in COMPARED:
        result = bench.run(name, proxies[name], "fixed", **paced)
        readings[name, "paced"].append(result["cpu_us"])
        for quantile in ["p50", "p99"]:
            readings[name, quantile].append(result[f"{quantile}_us"] - direct[f"{quantile}_us"])


def memory(bench: Bench, readings: Readings) -> None:
    """A peak, so each reading needs a new process."""
    for name in COMPARED * 3:
        for connections in [32, 1000]:
            with bench.proxy(name) as started:
                bench.run(name, started, "fixed", seconds=2, connections=connections)
                readings[name, f"RSS, {connections:,}"].append(measure.rss_mib(started[0]))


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

    def row(what: str, shown: str, value: float, target: float) -> list[str]:
        return [what, shown, f"≤ {target}", "met" if value <= target else "missed"]

    def ratio(what: str, a: tuple[str, str], b: tuple[str, str], target: float) -> list[str]:
        ratios = [x / y for x, y in zip(readings[a], readings[b], strict=True)]
        return row(what, spread(ratios, 2), median(ratios), target)

    def rss(connections: str, target: float) -> list[str]:
        peak = median(readings["sordino", f"RSS, {connections}"])
        return row(f"RSS at {connections} connections, MiB", f"{peak:.1f}", peak, target)

    # In one round an added p99 can be near zero or below it, so this is a ratio of medians.
    p99 = median(readings["sordino", "p99"]) / median(readings["nginx", "p99"])

    def against(peer: str, key: str, target: float) -> list[str]:
        return ratio(f"CPU against {peer}, {key}", ("sordino", key), (peer, key), target)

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
        row("added p99 against nginx's", f"{p99:.2f}", p99, 1.1),
        ratio("every request an anomaly, against none", ("sordino", "anomaly"), usual, 1.1),
        ratio("every request traced, against 1%", ("sordino, all traced", "fixed"), usual, 1.6),
        rss("32", 16),
        rss("1,000", 48),
    ]
    table(["sordino", "measured", "target", ""], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--rate", type=float, default=5_000, help="for the latencies")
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
            bench = Bench(directory, upstream, collector)
            memory(bench, readings)
            with ExitStack() as stack:
                proxies = {name: stack.enter_context(bench.proxy(name)) for name in CASES}
                for name, started in proxies.items():
                    bench.run(name, started, "fixed", seconds=1)
                for number in range(arguments.rounds):
                    print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
                    one_round(bench, proxies, arguments.rate, readings)
    print(f"{measure.hardware()}. {arguments.rounds} rounds. {measure.SPREAD}")
    report(readings, arguments.rate)


if __name__ == "__main__":
    main()
