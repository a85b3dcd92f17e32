"""What the benchmarks share: load, CPU and memory readings, and tables."""

import json
import os
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness import HTTP, RIG, free_port, output, pinned, running

# What is measured has one core to itself, and everything else shares another.
MEASURED_CORE, OTHER_CORE = sorted(os.sched_getaffinity(0))[:2]

SPREAD = "Each cell is a median (and its quartiles)."
ACTIONS = ["no_ad", "pod_1", "pod_2", "pod_3"]


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def body(variant: str, size: int = 250, posteriors: bool = False) -> str:
    """A request of exactly `size` bytes before its posteriors, mostly a history of plays."""
    plays: list[object] = []
    fields = {"request_id": "", "segment_id": "de", "policy_variant": variant, "history": plays}
    room = size - len(compact(fields))
    while room > 80:
        n = len(plays)
        plays.append(
            {"track": 900_000_000 + n, "genre": "ambient", "share": 0.75, "liked": n % 3 == 0}
        )
        room -= len(compact(plays[-1])) + 1
    fields["request_id"] = "r" * (size - len(compact(fields)))
    state = {action: {"alpha": 12.5, "beta": 31.25} for action in ACTIONS}
    more = {"posteriors": state} if posteriors else {}
    return compact({**fields, **more})


@contextmanager
def rig_upstream(*arguments: str) -> Iterator[int]:
    port = free_port()
    with running([RIG, "upstream", f"--port={port}", *arguments], port, core=OTHER_CORE):
        yield port


def upstream_stats(port: int) -> dict[str, int]:
    """The counts since the last call."""
    return dict(HTTP.get(f"http://127.0.0.1:{port}/stats").json())


def try_load(port: int, bodies: Path, *flags: str, **options: float) -> dict[str, float]:
    arguments = [f"--{name}={value}" for name, value in options.items()]
    command = [RIG, "load", f"--port={port}", f"--bodies={bodies}", *flags, *arguments]
    return dict(json.loads(output(pinned(command, OTHER_CORE))))


def load(port: int, bodies: Path, *flags: str, **options: float) -> dict[str, float]:
    """Fails unless every response is a 200."""
    result = try_load(port, bodies, *flags, **options)
    require(result["failed"] == 0 and result["ok"] > 0, f"requests failed: {result}")
    return result


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise SystemExit(problem)


def with_children(pid: int) -> list[int]:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *map(int, children)]


def cpu_seconds(pid: int) -> float:
    """User and system time of every thread of a process and its children."""
    threads = [t for p in with_children(pid) for t in Path(f"/proc/{p}/task").iterdir()]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def rss_mib(pid: int) -> float:
    """The peak resident size of a process and its children."""
    texts = [Path(f"/proc/{p}/status").read_text() for p in with_children(pid)]
    return sum(int(text.split("VmHWM:")[1].split()[0]) for text in texts) / 1024


def spread(values: Sequence[float], digits: int = 1) -> str:
    low, middle, high = statistics.quantiles(values, method="inclusive")
    return f"{middle:,.{digits}f} ({low:,.{digits}f}–{high:,.{digits}f})"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print()
    for row in [heading, ["---"] * len(heading), *rows]:
        print("| " + " | ".join(row) + " |")


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(":")[1].strip() for line in lines if "model name" in line), "?")
    return f"{os.cpu_count()} cores of {model}, Linux {os.uname().release}"
