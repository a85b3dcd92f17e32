"""sordino beside nginx, nginx with Lua and HAProxy: CPU per request, added latency and memory."""

import argparse
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import measure
from harness import EXAMPLE, SORDINO, Sidecar, output, pinned, sidecar
from measure import (
    MEASURED_CORE,
    OTHER_CORE,
    PAUSE_SECONDS,
    WARM_UP,
    body,
    interval,
    load,
    protobuf_body,
    ratios,
    require,
    spread,
    table,
    upstream_stats,
)
from others import Started, peer

WRK_SCRIPT = """wrk.method, wrk.body = "POST", [[{body}]]
wrk.headers["Content-Type"] = "application/json"
"""
CANDIDATES = [*(f"ad-{n:06}" for n in range(99)), "pod_3"]
BODIES = {
    "fixed": body("fixed_v1").encode(),
    "learned": body("thompson_v1", posteriors=True).encode(),
    # It gets the same edit as the fixed request, so the anomaly is the only difference.
    "anomaly": body("thompson_v1").encode(),
    "Twirp": protobuf_body("fixed_v1"),
    "gRPC": protobuf_body("fixed_v1"),
    "batch of 20": f'{{"requests":[{",".join([body("fixed_v1")] * 20)}]}}'.encode(),
    "100 candidates": measure.compact(
        {"policy_variant": "fixed_v1", "candidates": CANDIDATES}
    ).encode(),
    "4 KiB": body("fixed_v1", 4 << 10).encode(),
    "64 KiB": body("fixed_v1", 64 << 10).encode(),
    "640 KiB": body("fixed_v1", 640 << 10).encode(),
}
FLAGS = {
    "Twirp": ["--protocol=twirp", "--path=/twirp/ads.v1.AdLoad/Decide"],
    "gRPC": ["--protocol=grpc", "--path=/ads.v1.AdLoad/Decide"],
    "batch of 20": ["--path=/v1/decide-batch"],
    "100 candidates": ["--path=/rank"],
}
# What 8 other callers send, as fast as they can, beside small requests.
NEIGHBOURS = {"900 KB": [], "900 KB gzipped": ["--gzip"]}
PLAIN, BY_WRK = "sordino, no profile", "fixed, from wrk"
CASES = {
    "nginx": [name for name in BODIES if name not in ["anomaly", "gRPC"]],
    "nginx, grpc_pass": ["gRPC"],
    "sordino": list(BODIES),
    PLAIN: ["fixed", "learned", "64 KiB"],
    # A larger body does not fit in HAProxy's buffer.
    "HAProxy": ["fixed", "learned", "4 KiB"],
    "relay": ["fixed", "learned"],
    "nginx + Lua": ["fixed", "learned", "100 candidates", "64 KiB"],
    "sordino, all traced": ["fixed"],
    "nginx, Unix socket": ["fixed"],
    "sordino, Unix socket": ["fixed"],
}
CPU_SECONDS, LATENCY_SECONDS = 0.4, 1.0
COMPARED = ["relay", "nginx", "sordino", "HAProxy", "nginx + Lua"]

Readings = dict[tuple[str, str], list[float]]


@dataclass
class Bench:
    directory: Path
    upstream: int
    collector: int
    # The binary that is built without a profile.
    plain: str

    @contextmanager
    def proxy(self, name: str) -> Iterator[Started]:
        unix = f"unix:{self.directory}/upstream.sock" if "Unix" in name else None
        if name.startswith("sordino"):
            env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.collector}"}
            env |= {"OTEL_TRACES_SAMPLER_ARG": "1"} if "traced" in name else {}
            config, upstream = self.directory / "sordino.yaml", unix or self.upstream
            program = [self.plain if name == PLAIN else SORDINO]
            with sidecar(config, upstream, program, env=env, core=MEASURED_CORE) as started:
                yield started.process.pid, started.port
                check_tracing(started, 1 if "traced" in name else 0.01)
                require(started.metric("uninspected_total") == 0, "a body was not inspected")
            return

        with peer(name, unix or f"127.0.0.1:{self.upstream}", self.directory, MEASURED_CORE) as it:
            yield it

    def by_wrk(self, started: Started) -> float:
        """CPU per fixed request, in microseconds."""
        pid, port = started
        script = self.directory / "fixed.lua"
        script.write_text(WRK_SCRIPT.format(body=BODIES["fixed"].decode()))
        command = ["wrk", "--threads=1", "--connections=32", "--duration=1s", f"--script={script}"]
        upstream_stats(self.upstream)
        before = measure.cpu_seconds(pid)
        printed = output(pinned([*command, f"http://127.0.0.1:{port}/v1/decide"], OTHER_CORE))
        spent = measure.cpu_seconds(pid) - before
        require("Non-2xx" not in printed and "errors" not in printed, printed)
        return spent / upstream_stats(self.upstream)["requests"] * 1e6

    def run(self, name: str, started: Started, request: str, **options: float) -> dict[str, float]:
        pid, port = started
        bodies, flags = self.directory / request, FLAGS.get(request, [])
        # So that nginx and HAProxy have their pools of connections to the upstream.
        load(port, bodies, *flags, seconds=0.05)
        upstream_stats(self.upstream)
        before = measure.cpu_seconds(pid)
        result = load(port, bodies, WARM_UP, *flags, **options)
        served = result["served"]
        result["cpu_us"] = (measure.cpu_seconds(pid) - before) / served * 1e6

        fills = "sordino" in name or "Lua" in name
        expected = {
            "requests": served,
            "complete": served * (fills or request == "learned"),
            "classified": served * (fills or name == "HAProxy"),
            "duplicates": 0,
            "refused": 0,
        }
        got = upstream_stats(self.upstream)
        require(got == expected, f"{name} did not do its work on {request}: {got}, not {expected}")
        return result

    def beside(self, port: int, flags: list[str]) -> float:
        """The p50 of small requests, while others send large ones."""
        with ThreadPoolExecutor() as threads:
            large = self.directory / "900 KB"
            others = threads.submit(load, port, large, *flags, connections=8, seconds=0.9)
            small = load(port, self.directory / "fixed", connections=8, rate=300, seconds=0.8)
            others.result()
        return small["p50_us"]


def check_tracing(started: Sidecar, ratio: float) -> None:
    # The last batch is still waiting, so only the bulk can be asked for.
    expected = 2 * ratio * started.metric("responses_total")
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
    for name in ["relay", "nginx", "sordino", PLAIN]:
        readings[name, BY_WRK].append(bench.by_wrk(proxies[name]))
    straight = measure.p50_after_a_pause(bench.upstream, bench.directory / "fixed")
    for name in COMPARED:
        through = measure.p50_after_a_pause(proxies[name][1], bench.directory / "fixed")
        readings[name, "paused"].append(through - straight)
    paced = {"rate": rate, "seconds": LATENCY_SECONDS}
    direct = load(bench.upstream, bench.directory / "fixed", WARM_UP, **paced)
    for name in COMPARED:
        result = bench.run(name, proxies[name], "fixed", **paced)
        readings[name, "paced"].append(result["cpu_us"])
        for quantile in ["p50", "p99"]:
            readings[name, quantile].append(result[f"{quantile}_us"] - direct[f"{quantile}_us"])
    for neighbours, flags in NEIGHBOURS.items():
        for name in ["nginx", "sordino"]:
            readings[name, neighbours].append(bench.beside(proxies[name][1], flags))


def memory(bench: Bench, readings: Readings) -> None:
    """A peak, so each reading needs a new process."""
    for name in COMPARED * 2:
        for connections in [32, 1000]:
            with bench.proxy(name) as started:
                bench.run(name, started, "fixed", seconds=1.5, connections=connections)
                readings[name, f"RSS, {connections:,}"].append(measure.rss_mib(started[0]))


def report(readings: Readings, rate: float) -> None:
    def cell(name: str, key: str) -> str:
        return spread(readings[name, key], 0) if (name, key) in readings else ""

    def ratio(name: str, key: str, peer: str, peers_key: str = "") -> str:
        ours, theirs = readings.get((name, key)), readings.get((peer, peers_key or key))
        return interval(ratios(ours, theirs)) if ours and theirs else ""

    def cpu(key: str) -> list[str]:
        nginx = "nginx, grpc_pass" if key == "gRPC" else "nginx"
        others = [
            ratio("sordino", key, peer) for peer in [nginx, "relay", "HAProxy", "nginx + Lua"]
        ]
        return [key, cell("sordino", key), *others, ratio(PLAIN, key, nginx)]

    heading = [
        "CPU per request",
        "sordino, µs",
        "÷ nginx",
        "÷ the relay",
        "÷ HAProxy",
        "÷ nginx + Lua",
    ]
    table(
        [*heading, "with no profile, ÷ nginx"],
        (cpu(key) for key in [BY_WRK, *BODIES] if key != "anomaly"),
    )
    rows = {
        f"at {rate:,.0f} a second, ÷ nginx": ratio("sordino", "paced", "nginx"),
        "every request an anomaly ÷ none": ratio("sordino", "anomaly", "sordino", "fixed"),
        "every request traced ÷ 1%": ratio("sordino, all traced", "fixed", "sordino"),
        "÷ nginx, both on a Unix socket": ratio(
            "sordino, Unix socket", "fixed", "nginx, Unix socket"
        ),
    }
    table(["CPU per fixed request", "ratio"], rows.items())
    latencies = {"added p50": "p50", "added p99": "p99", "added p50 after a pause": "paused"} | {
        f"p50 beside {n}": n for n in NEIGHBOURS
    }
    table(
        ["latency", "sordino ÷ nginx"],
        [[text, ratio("sordino", key, "nginx")] for text, key in latencies.items()],
    )
    columns = {
        "p50": f"added p50 at {rate:,.0f}/s, µs",
        "p99": "added p99, µs",
        "paced": "CPU per request at that rate, µs",
        "paused": f"added p50 after a pause of {PAUSE_SECONDS} s, µs",
        **{key: f"p50 beside {key}, µs" for key in NEIGHBOURS},
        "RSS, 32": "RSS at 32 connections, MiB",
        "RSS, 1,000": "at 1,000",
    }
    table(
        ["", *COMPARED],
        [[text, *(cell(n, key) for n in COMPARED)] for key, text in columns.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plain", help="the binary that is built without a profile")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--rate", type=float, default=5_000, help="for the latencies")
    arguments = parser.parse_args()

    readings: Readings = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        # nginx's worker is not root, and has to reach the socket.
        os.umask(0)
        shutil.copy(EXAMPLE / "adload.proto", directory)
        rank = "  rank: {paths: [/rank], fields: {candidates: candidates}}\n"
        (directory / "sordino.yaml").write_text((EXAMPLE / "sordino-rpc.yaml").read_text() + rank)
        for request, text in BODIES.items():
            (directory / request).write_bytes(text)
        (directory / "900 KB").write_text(body("fixed_v1", 900_000))
        with (
            measure.rig_upstream(f"--unix={directory}/upstream.sock") as upstream,
            measure.rig_upstream() as collector,
        ):
            bench = Bench(directory, upstream, collector, arguments.plain)
            memory(bench, readings)
            with ExitStack() as stack:
                proxies = {name: stack.enter_context(bench.proxy(name)) for name in CASES}
                for name, started in proxies.items():
                    bench.run(name, started, CASES[name][0], seconds=1)
                for number in range(arguments.rounds):
                    print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
                    one_round(bench, proxies, arguments.rate, readings)
                # Each sidecar's spans are checked as it stops, and a loss fails the run after this.
                print(f"{measure.hardware()}. {arguments.rounds} rounds. {measure.SPREAD}")
                report(readings, arguments.rate)


if __name__ == "__main__":
    main()
