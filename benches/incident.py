"""The incident again: the Python service with its guard, without it, and with it behind sordino."""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from matplotlib import pyplot
from matplotlib.ticker import ScalarFormatter

import measure
from harness import EXAMPLE, ROOT, free_port, pinned, running, sidecar, uvicorn
from measure import MEASURED_CORE, OTHER_CORE, body, load, require, spread, table

ORIGINAL, REMOVED, SORDINO = SETUPS = ["original guard", "guard removed", "behind sordino"]
# Of what the service can do with its original guard.
SHARES = [0.1, 0.3, 0.5, 0.7, 0.8, 0.85, 0.9, 0.95, 1.0]
CONNECTIONS = 64

Readings = dict[tuple[str, float, str], list[float]]


@dataclass
class Pod:
    port: int
    # The service's first.
    pids: list[int]
    log: Path

    def run(self, bodies: Path, **options: float) -> dict[str, float]:
        before, logged = [measure.cpu_seconds(pid) for pid in self.pids], self.warnings()
        result = load(self.port, bodies, connections=CONNECTIONS, **options)
        spent = [
            measure.cpu_seconds(pid) - then for pid, then in zip(self.pids, before, strict=True)
        ]
        return {
            "rate": result["ok"] / result["seconds"],
            "p50": result["p50_us"] / 1e3,
            "p99": result["p99_us"] / 1e3,
            "warnings": (self.warnings() - logged) / result["ok"],
            "service": spent[0] / result["ok"] * 1e6,
            "pod": sum(spent) / result["ok"] * 1e6,
        }

    def warnings(self) -> int:
        return self.log.read_bytes().count(b"posteriors missing")


@contextmanager
def pod(setup: str, directory: Path, collector: int) -> Iterator[Pod]:
    """The log goes through a pipe to a reader that writes it to a file, as in a container."""
    port, log = free_port(), directory / "log"
    with ExitStack() as stack:
        file = stack.enter_context(log.open("wb"))
        cat = subprocess.Popen(pinned(["cat"], OTHER_CORE), stdin=subprocess.PIPE, stdout=file)
        pipe = stack.enter_context(cat).stdin
        env = {"GUARD": "removed" if setup == REMOVED else "original"}
        pids = [stack.enter_context(running(uvicorn(port), port, pipe, env, MEASURED_CORE)).pid]
        if setup == SORDINO:
            env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector}"}
            proxy = sidecar(EXAMPLE / "sordino.yaml", port, stdout=pipe, env=env, core=OTHER_CORE)
            started = stack.enter_context(proxy)
            port, pids = started.port, [*pids, started.process.pid]
        yield Pod(port, pids, log)


def plot(readings: Readings, capacity: float, path: Path) -> None:
    figure, axes = pyplot.subplots(figsize=(7.5, 4.2), layout="constrained")
    rates = [share * capacity for share in SHARES]
    for setup, color, marker in zip(SETUPS, ["#c0392b", "#666666", "#0a58ca"], "s^o", strict=True):
        points = [readings[setup, share, "p99"] for share in SHARES]
        axes.plot(rates, [median(p) for p in points], color=color, marker=marker, label=setup)
        axes.fill_between(
            rates, list(map(min, points)), list(map(max, points)), color=color, alpha=0.13
        )
    axes.set(xlabel="requests a second", ylabel="p99, ms", yscale="log")
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(path, dpi=110)


def report(readings: Readings, capacity: float) -> None:
    def middle(setup: str, share: float, key: str) -> float:
        return median(readings[setup, share, key])

    def each(share: float, key: str, digits: int) -> str:
        return " / ".join(f"{middle(setup, share, key):.{digits}f}" for setup in SETUPS)

    def rate(share: float) -> str:
        return f"{share * capacity:,.0f} ({share:.0%})"

    def p99s(share: float) -> list[str]:
        original, removed, sordino = (middle(setup, share, "p99") for setup in SETUPS)
        cells = [spread(readings[setup, share, "p99"], 2) for setup in SETUPS]
        return [rate(share), *cells, f"{original / sordino:.2f}", f"{sordino / removed:.2f}"]

    heading = ["p99 in ms, at requests/s", *SETUPS, "original ÷ sordino", "sordino ÷ removed"]
    table(heading, map(p99s, SHARES))
    columns = [("p50", 2), ("warnings", 2), ("service", 0), ("pod", 0)]
    table(
        ["original / removed / sordino", "p50, ms", "warnings per request"]
        + ["service CPU per request, µs", "pod CPU per request, µs"],
        [[rate(share), *(each(share, *column) for column in columns)] for share in SHARES],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="of each point")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs/images/incident.png")
    arguments = parser.parse_args()

    readings: Readings = defaultdict(list)
    with tempfile.TemporaryDirectory() as name, measure.rig_upstream() as collector:
        directory = Path(name)
        # In the incident, every caller had a fixed policy.
        bodies = directory / "bodies.jsonl"
        bodies.write_text(f"{body('fixed_v1')}\n{body('fixed_v2')}\n")
        capacities = {}
        for setup in SETUPS:
            with pod(setup, directory, collector) as started:
                capacities[setup] = median(started.run(bodies, seconds=2)["rate"] for _ in range(3))
        capacity = capacities[ORIGINAL]

        for number in range(arguments.rounds):
            print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
            for setup in SETUPS:
                with pod(setup, directory, collector) as started:
                    started.run(bodies, seconds=1)
                    for share in SHARES:
                        result = started.run(
                            bodies, seconds=arguments.seconds, rate=share * capacity
                        )
                        warned = round(result["warnings"], 2)
                        require(warned == (setup == ORIGINAL), f"{setup}: {warned} warnings each")
                        for key, value in result.items():
                            readings[setup, share, key].append(value)

    print(f"{measure.hardware()}. {arguments.rounds} rounds. {measure.SPREAD}")
    print("Capacity, requests/s: " + ", ".join(f"{s} {c:,.0f}" for s, c in capacities.items()))
    report(readings, capacity)
    plot(readings, capacity, arguments.plot)


if __name__ == "__main__":
    main()
