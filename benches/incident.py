"""The incident again: the Python service with its guard, without it, and with it behind sordino."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

from matplotlib import pyplot
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

import measure
from harness import EXAMPLE, ROOT, free_port, pinned, running, sidecar, uvicorn
from measure import (
    MEASURED_CORE,
    OTHER_CORE,
    WARM_UP,
    body,
    interval,
    load,
    ratios,
    require,
    spread,
    table,
)

ORIGINAL, REMOVED, SORDINO = SETUPS = ["original guard", "guard removed", "behind sordino"]
# Of what the service can do with its original guard.
SHARES = [0.1, 0.5, 0.7, 0.8, 0.9, 1.0]
CONNECTIONS = 64
# What sordino adds to a request.
PRIOR = {action: {"alpha": 1, "beta": 1} for action in measure.ACTIONS}
HEADERS = [
    "--header=x-forwarded-for:127.0.0.1",
    "--header=sordino-policy:fixed",
    "--header=sordino-posteriors:absent",
    f"--header=sordino-missing:{','.join(measure.ACTIONS)}",
    "--header=sordino-treatment:fill",
]

ADDITIONS = {"nothing": [], "the headers": HEADERS, "a fill": [], "a fill and the headers": HEADERS}

Readings = dict[tuple[str, float, str], list[float]]


@dataclass
class Pod:
    port: int
    # The service's first.
    pids: list[int]
    log: Path

    def run(self, bodies: Path, *flags: str, **options: float) -> dict[str, float]:
        before, logged = [measure.cpu_seconds(pid) for pid in self.pids], self.log.stat().st_size
        result = load(self.port, bodies, WARM_UP, *flags, connections=CONNECTIONS, **options)
        spent = [
            measure.cpu_seconds(pid) - then for pid, then in zip(self.pids, before, strict=True)
        ]
        return {
            "rate": result["ok"] / result["seconds"],
            "p50": result["p50_us"] / 1e3,
            "p99": result["p99_us"] / 1e3,
            "warnings": self.warnings(since=logged) / result["served"],
            "service": spent[0] / result["served"] * 1e6,
            "pod": sum(spent) / result["served"] * 1e6,
        }

    def warnings(self, since: int) -> int:
        with self.log.open("rb") as log:
            log.seek(since)
            return log.read().count(b"posteriors missing")


@contextmanager
def pod(setup: str, directory: Path, collector: int) -> Iterator[Pod]:
    """The log goes through a pipe to a reader that writes it to a file, as in a container."""
    port, log = free_port(), directory / f"{setup}.log"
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


def one_round(
    number: int, pods: dict[str, Pod], bodies: Path, seconds: float, readings: Readings
) -> None:
    # Each setup goes first in turn, so that none always meets the machine after the same other.
    order = SETUPS[number % 3 :] + SETUPS[: number % 3]
    for setup in order:
        readings[setup, 0, "capacity"].append(pods[setup].run(bodies, seconds=0.3)["rate"])
    for share in SHARES:
        # A shared machine's speed drifts, and a stale capacity would turn 90% into an overload.
        rate = share * pods[ORIGINAL].run(bodies, seconds=0.3)["rate"]
        readings[ORIGINAL, share, "offered"].append(rate)
        for setup in order:
            result = pods[setup].run(bodies, seconds=seconds, rate=rate)
            warned = round(result["warnings"], 2)
            require(warned == (setup == ORIGINAL), f"{setup}: {warned} warnings for each request")
            for key, value in result.items():
                readings[setup, share, key].append(value)
    filled, rate = bodies.with_name("filled.jsonl"), readings[ORIGINAL, 0.8, "offered"][-1]
    for name, flags in sorted(ADDITIONS.items(), reverse=number % 2 == 1):
        file = filled if "fill" in name else bodies
        result = pods[REMOVED].run(file, *flags, seconds=0.3, rate=rate)
        readings[REMOVED, 0, name].append(result["service"])


def plot(readings: Readings, path: Path) -> None:
    figure, axes = pyplot.subplots(figsize=(7.5, 4.2), layout="constrained")
    percents = [share * 100 for share in SHARES]
    for setup, color, marker in zip(SETUPS, ["#c0392b", "#666666", "#0a58ca"], "s^o", strict=True):
        points = (quantiles(readings[setup, share, "p99"], method="inclusive") for share in SHARES)
        low, middle, high = zip(*points, strict=True)
        axes.plot(percents, middle, color=color, marker=marker, label=setup)
        axes.fill_between(percents, low, high, color=color, alpha=0.13)
    axes.set(
        xlabel="request rate, % of the guarded service's capacity", ylabel="p99, ms", yscale="log"
    )
    axes.yaxis.set_major_locator(LogLocator(subs=[1, 2, 3, 5]))
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(path, dpi=110)


def report(readings: Readings) -> None:
    def middle(setup: str, share: float, key: str) -> float:
        return median(readings[setup, share, key])

    def each(share: float, key: str, digits: int) -> str:
        return " / ".join(f"{middle(setup, share, key):.{digits}f}" for setup in SETUPS)

    def rate(share: float) -> str:
        return f"{share:.0%} ({middle(ORIGINAL, share, 'offered'):,.0f}/s)"

    def p99s(share: float) -> list[str]:
        original, removed, sordino = (readings[setup, share, "p99"] for setup in SETUPS)
        cells = [spread(readings[setup, share, "p99"], 1) for setup in SETUPS]
        compared = [interval(ratios(original, sordino)), interval(ratios(sordino, removed))]
        return [rate(share), *cells, *compared]

    heading = ["p99 in ms, at a load of", *SETUPS, "original ÷ sordino", "sordino ÷ removed"]
    table(heading, map(p99s, SHARES))
    columns = [("p50", 2), ("service", 0), ("pod", 0)]
    table(
        ["original / removed / sordino", "p50, ms"]
        + ["service CPU per request, µs", "pod CPU per request, µs"],
        [[rate(share), *(each(share, *column) for column in columns)] for share in SHARES],
    )
    bare = readings[REMOVED, 0, "nothing"]
    table(
        ["sent straight to the service, with", "its CPU per request ÷ that with nothing added"],
        [
            [name, interval(ratios(readings[REMOVED, 0, name], bare))]
            for name in list(ADDITIONS)[1:]
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=0.6, help="of each point")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs/images/incident.png")
    arguments = parser.parse_args()

    readings: Readings = defaultdict(list)
    with tempfile.TemporaryDirectory() as name, measure.rig_upstream() as collector:
        directory = Path(name)
        # In the incident, every caller had a fixed policy.
        bodies = directory / "bodies.jsonl"
        bodies.write_text(f"{body('fixed_v1')}\n{body('fixed_v2')}\n")
        filled = (json.loads(line) | {"posteriors": PRIOR} for line in bodies.read_text().split())
        (directory / "filled.jsonl").write_text("\n".join(map(measure.compact, filled)))
        with ExitStack() as stack:
            pods = {
                setup: stack.enter_context(pod(setup, directory, collector)) for setup in SETUPS
            }
            for number in range(arguments.rounds):
                print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
                one_round(number, pods, bodies, arguments.seconds, readings)

    print(f"{measure.hardware()}. {arguments.rounds} rounds. {measure.SPREAD}")
    table(
        ["capacity", *SETUPS],
        [["requests/s", *(spread(readings[s, 0, "capacity"], 0) for s in SETUPS)]],
    )
    report(readings)
    plot(readings, arguments.plot)


if __name__ == "__main__":
    main()
