"""CPU per request for many kinds of traffic, beside nginx, a TCP relay and Envoy.

The load comes from wrk and h2load. The profile is trained on none of these requests.
"""

import argparse
import gzip
import json
import random
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import yaml

import measure
from harness import EXAMPLE, Command, Sidecar, output, pinned, sidecar
from measure import MEASURED_CORE, OTHER_CORE, body, interval, ratios, require, upstream_stats
from others import Started, peer

NGINX, RELAY, ENVOY, FILLING = PEERS = [
    "nginx, adding no header",
    "relay",
    "Envoy",
    "Envoy, filling",
]
SMALL = body("fixed_v1").encode()
SAMPLED = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


@dataclass
class Kind:
    body: bytes = SMALL
    headers: dict[str, str] = field(default_factory=dict)
    path: str = "/v1/decide"
    connections: int = 32
    is_http2: bool = False
    # The peers that can do this.
    peers: list[str] = field(default_factory=lambda: PEERS)


def embedding() -> bytes:
    draws = random.Random(1)
    floats = [round(draws.gauss(0, 0.05), 6) for _ in range(1536)]
    return measure.compact({"policy_variant": "fixed_v1", "listener": floats}).encode()


def indented() -> bytes:
    """About 13 KB, with text in several scripts."""
    draws = random.Random(2)
    words = [
        "Nachtzug",
        "été",
        "東京",
        "ночь",
        "mañana",
        "live",
        "remix",
        "Ünïcode",
        "海",
        "side B",
    ]
    plays = [
        {
            "track": draws.randrange(10**9),
            "title": " ".join(draws.choices(words, k=4)),
            "heard": round(draws.random(), 3),
            "tags": draws.choices(words, k=2),
        }
        for _ in range(75)
    ]
    request = {"request_id": "r-1", "policy_variant": "fixed_v1", "history": plays}
    return json.dumps(request, indent=2, ensure_ascii=False).encode()


MANY_HEADERS = {f"x-context-{n}": f"value-{n:08}" for n in range(20)}
UNREAD = [NGINX, RELAY, ENVOY]
KINDS = {
    "a small fixed request": Kind(),
    "the same with 22 headers": Kind(headers=MANY_HEADERS),
    "its caller's trace is sampled": Kind(headers={"traceparent": SAMPLED}, peers=UNREAD),
    "1,536 floats": Kind(embedding()),
    "13 KB of indented JSON with non-ASCII text": Kind(indented()),
    "the same, gzipped": Kind(
        gzip.compress(indented()), {"content-encoding": "gzip"}, peers=UNREAD
    ),
    "1,000 busy connections": Kind(connections=1000, peers=UNREAD),
    "a connection for each request": Kind(headers={"connection": "close"}, peers=UNREAD),
    "an HTTP/2 caller": Kind(is_http2=True, peers=[NGINX, ENVOY]),
    "a GET that has no route": Kind(b"", path="/v1/status", peers=UNREAD),
    "an answer of 32 KiB": Kind(path=f"/v1/decide?answer={32 << 10}", peers=UNREAD),
    "an answer of 1 MiB": Kind(path=f"/v1/decide?answer={1 << 20}", peers=UNREAD),
}
# Keys of the route that cost something for each request.
FEATURES = {"fields.decision": {"fields": {"decision": "action"}}, "drop": {"drop": ["history"]}}


def load_command(kind: Kind, port: int, directory: Path) -> Command:
    (directory / "request").write_bytes(kind.body)
    url = f"http://127.0.0.1:{port}{kind.path}"
    headers = kind.headers | {"content-type": "application/json"}
    flags = [f"--header={name}: {value}" for name, value in headers.items()]
    if kind.is_http2:
        flags += ["--clients=4", "--max-concurrent-streams=8", "--requests=20000"]
        return ["h2load", *flags, f"--data={directory}/request", url]
    script = f'wrk.method, wrk.body = "POST", io.open("{directory}/request", "rb"):read("*a")'
    (directory / "post.lua").write_text(script if kind.body else "")
    flags += ["--threads=1", f"--connections={kind.connections}", "--duration=1s"]
    return ["wrk", *flags, f"--script={directory}/post.lua", url]


def cpu_us(kind: Kind, proxy: Started, upstream: int, directory: Path) -> float:
    pid, port = proxy
    upstream_stats(upstream)
    before = measure.cpu_seconds(pid)
    printed = output(pinned(load_command(kind, port, directory), OTHER_CORE))
    spent = measure.cpu_seconds(pid) - before
    has_failures = " 0 failed" not in printed if kind.is_http2 else "Non-2xx" in printed
    require(not has_failures and "Socket errors" not in printed, printed)
    return spent / upstream_stats(upstream)["requests"] * 1e6


def check_its_work(sordino: Sidecar) -> None:
    filled = sordino.metric("requests_total", treatment="fill")
    require(filled == sordino.metric("requests_total") > 0, "a request was not filled")
    for name in ["uninspected_total", "spans_dropped_total"]:
        require(sordino.metric(name) == 0, f"{name} is not 0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="a part of the name of the kinds to run")
    arguments = parser.parse_args()
    kinds = {name: kind for name, kind in KINDS.items() if arguments.only in name}

    readings: dict[tuple[str, str], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        upstream, collector = (stack.enter_context(measure.rig_upstream()) for _ in range(2))

        def start_sordino(name: str, keys: object) -> Sidecar:
            config = yaml.safe_load((EXAMPLE / "sordino.yaml").read_text())
            del config["decision"]["fields"]
            config["decision"] |= keys
            # The upstream speaks HTTP/2 too, and nginx would not use that.
            config["upstream"]["protocol"] = "http1"
            path = directory / f"{name}.yaml"
            path.write_text(json.dumps(config))
            env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector}"}
            return stack.enter_context(sidecar(path, upstream, env=env, core=MEASURED_CORE))

        def start_peer(name: str) -> Started:
            return stack.enter_context(
                peer(name, f"127.0.0.1:{upstream}", directory, MEASURED_CORE)
            )

        sidecars = {name: start_sordino(name, keys) for name, keys in FEATURES.items()}
        sidecars["sordino"] = start_sordino("sordino", {})
        proxies = {name: (it.process.pid, it.port) for name, it in sidecars.items()}
        proxies |= {name: start_peer(name) for name in PEERS}
        in_http2 = proxies | {NGINX: start_peer(f"{NGINX}, in HTTP/2")}
        for number in range(arguments.rounds):
            print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
            for name, kind in kinds.items():
                features = FEATURES if kind == Kind() else {}
                turns = ["sordino", *features, *kind.peers]
                for proxy in reversed(turns) if number % 2 else turns:
                    started = (in_http2 if kind.is_http2 else proxies)[proxy]
                    readings[proxy, name].append(cpu_us(kind, started, upstream, directory))
        report(readings, list(kinds), arguments.rounds)
        check_its_work(sidecars["sordino"])


def report(readings: dict[tuple[str, str], list[float]], kinds: list[str], rounds: int) -> None:
    def ratio(ours: str, theirs: str, kind: str) -> str:
        pair = readings[ours, kind], readings[theirs, kind]
        return interval(ratios(*pair)) if all(pair) else ""

    def row(kind: str) -> list[str]:
        against = [ratio("sordino", other, kind) for other in PEERS]
        return [kind, f"{median(readings['sordino', kind]):.0f}", *against]

    print(f"{measure.hardware()}. {rounds} rounds. {measure.SPREAD}")
    heading = ["traffic", "µs", "÷ nginx", "÷ the relay", "÷ Envoy", "÷ Envoy, filling"]
    measure.table(heading, map(row, kinds))
    rows = [[f"`{name}`", ratio(name, "sordino", next(iter(KINDS)))] for name in FEATURES]
    measure.table(["a route with", "÷ one without"], rows)


if __name__ == "__main__":
    main()
