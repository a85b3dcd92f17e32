"""The incident again: the Python service with its guard, without it, and with it behind sordino.

It is replayed with the example's guard, and with one that costs as much as the published one.
"""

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
from others import PRIORS, peer

LIGHT, HEAVY = GUARDS = ["the example's guard", "the heavy guard"]
# Behind sordino neither guard fires, so one such pod serves for both.
REMOVED, NGINX, SORDINO = QUIET = ["guard deleted", "deleted, behind nginx", "behind sordino"]
# Of what the service can do with that guard.
SHARES = {LIGHT: [0.1, 0.5, 0.8, 1.0], HEAVY: [0.5, 0.8, 1.0]}
# Of the service's CPU, in the published incident.
HEAVY_SHARE = 2 / 3
CONNECTIONS = 64
# What sordino adds to a request.
HEADERS = [
    "--header=x-forwarded-for:127.0.0.1",
    "--header=sordino-policy:fixed",
    "--header=sordino-posteriors:absent",
    f"--header=sordino-missing:{','.join(measure.ACTIONS)}",
    "--header=sordino-treatment:fill",
]

ADDITIONS = {"nothing": [], "the headers": HEADERS, "a fill": [], "a fill and the headers": HEADERS}

# By the guard that sets the load, the share of its capacity, the setup, and what is measured.
Readings = dict[tuple[str, float, str, str], list[float]]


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
def pod(setup: str, directory: Path, collector: int, renderings: int = 0) -> Iterator[Pod]:
    """The log goes through a pipe to a reader that writes it to a file, as in a container."""
    port, log = free_port(), directory / f"{setup}.log"
    with ExitStack() as stack:
        file = stack.enter_context(log.open("wb"))
        cat = subprocess.Popen(pinned(["cat"], OTHER_CORE), stdin=subprocess.PIPE, stdout=file)
        pipe = stack.enter_context(cat).stdin
        env = {"GUARD": "removed" if setup in [REMOVED, NGINX] else "original"}
        env |= {"RENDERINGS": str(renderings), "PYTHONPATH": str(Path(__file__).parent)}
        command = uvicorn(port, module="heavy_guard" if setup == HEAVY else "service")
        pids = [stack.enter_context(running(command, port, pipe, env, MEASURED_CORE)).pid]
        if setup == NGINX:
            pid, port = stack.enter_context(
                peer("nginx, before uvicorn", f"127.0.0.1:{port}", directory, OTHER_CORE)
            )
            pids.append(pid)
        if setup == SORDINO:
            env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector}"}
            proxy = sidecar(EXAMPLE / "sordino.yaml", port, stdout=pipe, env=env, core=OTHER_CORE)
            started = stack.enter_context(proxy)
            port, pids = started.port, [*pids, started.process.pid]
        yield Pod(port, pids, log)


def calibrated(directory: Path, bodies: Path, pods: dict[str, Pod]) -> int:
    """The renderings with which the guard takes HEAVY_SHARE of the CPU. Its cost is linear in them."""
    trial = 100
    with pod(HEAVY, directory, 0, trial) as heavy:
        found = []
        for _ in range(7):
            without, light, tried = (
                it.run(bodies, seconds=0.4)["service"] for it in [pods[REMOVED], pods[LIGHT], heavy]
            )
            found.append(trial * (without / (1 - HEAVY_SHARE) - light) / (tried - light))
    return round(median(found))


def rotated(setups: list[str], round_number: int) -> list[str]:
    """Each setup goes first in turn, so that its place in a round does not bias its figures."""
    first = round_number % len(setups)
    return setups[first:] + setups[:first]


def one_round(
    number: int, pods: dict[str, Pod], bodies: Path, requests: int, readings: Readings
) -> None:
    for setup, started in pods.items():
        for key, value in started.run(bodies, seconds=0.4).items():
            readings["", 0, setup, key].append(value)
    for guard in GUARDS:
        for share in SHARES[guard]:
            # A shared machine's speed drifts, and a stale capacity would turn 80% into an overload.
            rate = share * pods[guard].run(bodies, seconds=0.3)["rate"]
            readings[guard, share, guard, "offered"].append(rate)
            for setup in rotated([guard, *QUIET], number):
                result = pods[setup].run(bodies, seconds=requests / rate, rate=rate)
                warned = round(result["warnings"], 2)
                require(warned == (setup == guard), f"{setup}: {warned} warnings for each request")
                for key, value in result.items():
                    readings[guard, share, setup, key].append(value)
    for setup in rotated(QUIET, number):
        readings["", 0, setup, "paused"].append(measure.p50_after_a_pause(pods[setup].port, bodies))
    filled, rate = bodies.with_name("filled.jsonl"), readings[LIGHT, 0.8, LIGHT, "offered"][-1]
    for name, flags in sorted(ADDITIONS.items(), reverse=number % 2 == 1):
        file = filled if "fill" in name else bodies
        result = pods[REMOVED].run(file, *flags, seconds=0.3, rate=rate)
        readings["", 0, REMOVED, name].append(result["service"])


def plot(readings: Readings, path: Path) -> None:
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 4.2), layout="constrained", sharey=True)
    styles = list(zip(["#c0392b", "#999999", "#222222", "#0a58ca"], "s^vo", strict=True))
    for guard, axes in zip(GUARDS, panels, strict=True):
        percents = [share * 100 for share in SHARES[guard]]
        for setup, (color, marker) in zip([guard, *QUIET], styles, strict=True):
            p99s = (readings[guard, share, setup, "p99"] for share in SHARES[guard])
            low, middle, high = zip(
                *(quantiles(it, method="inclusive") for it in p99s), strict=True
            )
            axes.plot(percents, middle, color=color, marker=marker, label=setup)
            axes.fill_between(percents, low, high, color=color, alpha=0.13)
        axes.set(xlabel="request rate, % of the guarded service's capacity", yscale="log")
        axes.yaxis.set_major_locator(LogLocator(subs=[1, 2, 3, 5]))
        axes.yaxis.set_major_formatter(ScalarFormatter())
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3, which="both")
        axes.legend()
    panels[0].set(ylabel="p99, ms")
    figure.savefig(path, dpi=100)


def report(readings: Readings) -> None:
    def at_capacity(setup: str, key: str) -> list[float]:
        return readings["", 0, setup, key]

    def guards_share(setup: str) -> str:
        rest = ratios(at_capacity(REMOVED, "service"), at_capacity(setup, "service"))
        return interval([1 - it for it in rest]) if setup in GUARDS else ""

    table(
        ["at full load", "requests/s", "the service's CPU per request, µs", "the guard's share"],
        [
            [
                it,
                *(spread(at_capacity(it, key), 0) for key in ["rate", "service"]),
                guards_share(it),
            ]
            for it in GUARDS + QUIET
        ],
    )

    def row(guard: str, share: float) -> list[str]:
        def of(setup: str, key: str = "p99") -> list[float]:
            return readings[guard, share, setup, key]

        return [
            f"{share:.0%} ({median(of(guard, 'offered')):,.0f}/s)",
            *(f"{median(of(it, 'p50')):.2f}, {median(of(it)):.1f}" for it in [guard, *QUIET]),
            interval(ratios(of(guard), of(SORDINO))),
            interval(ratios(of(SORDINO), of(NGINX))),
        ]

    for guard in GUARDS:
        heading = ["p50 and p99 in ms, at a load of", guard, *QUIET]
        heading += ["p99: guard ÷ sordino", "p99: sordino ÷ nginx"]
        table(heading, (row(guard, share) for share in SHARES[guard]))
    direct = at_capacity(REMOVED, "paused")
    added = {
        it: [
            through - straight
            for through, straight in zip(at_capacity(it, "paused"), direct, strict=True)
        ]
        for it in [NGINX, SORDINO]
    }
    table(
        ["added p50 for callers that pause, µs", NGINX, SORDINO, "sordino ÷ nginx"],
        [
            [
                "",
                *(spread(it, 0) for it in added.values()),
                interval(ratios(added[SORDINO], added[NGINX])),
            ]
        ],
    )
    bare = at_capacity(REMOVED, "nothing")
    table(
        ["sent straight to the service, with", "its CPU per request ÷ that with nothing added"],
        [[it, interval(ratios(at_capacity(REMOVED, it), bare))] for it in list(ADDITIONS)[1:]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--requests", type=int, default=1000, help="in each turn")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs/images/incident.png")
    arguments = parser.parse_args()

    readings: Readings = defaultdict(list)
    with tempfile.TemporaryDirectory() as name, measure.rig_upstream() as collector:
        directory = Path(name)
        # In the incident, every caller had a fixed policy.
        bodies = directory / "bodies.jsonl"
        bodies.write_text(f"{body('fixed_v1')}\n{body('fixed_v2')}\n")
        filled = (json.loads(line) | {"posteriors": PRIORS} for line in bodies.read_text().split())
        (directory / "filled.jsonl").write_text("\n".join(map(measure.compact, filled)))
        with ExitStack() as stack:
            pods = {
                it: stack.enter_context(pod(it, directory, collector)) for it in [LIGHT, *QUIET]
            }
            renderings = calibrated(directory, bodies, pods)
            pods[HEAVY] = stack.enter_context(pod(HEAVY, directory, collector, renderings))
            for number in range(arguments.rounds):
                print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
                one_round(number, pods, bodies, arguments.requests, readings)

    print(f"{measure.hardware()}. {arguments.rounds} rounds. {measure.SPREAD}")
    print(f"The heavy guard formats its line {renderings} times more.")
    report(readings)
    plot(readings, arguments.plot)


if __name__ == "__main__":
    main()
