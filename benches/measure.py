"""What the benchmarks share: load, CPU and memory readings, and tables."""

import json
import os
import random
import statistics
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness import HTTP, RIG, Command, free_port, output, pinned, running

# What is measured has one core to itself, and everything else shares another.
MEASURED_CORE, OTHER_CORE = sorted(os.sched_getaffinity(0))[:2]

SPREAD = "Each cell is a median (and its quartiles) [or its 95% interval]."
# sordino connects to the service on a connection's first request. A direct caller has done so before
# its clock starts.
WARM_UP = "--warm-up"
PAUSE_SECONDS = 1.5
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


def protobuf_body(variant: str, size: int = 250) -> bytes:
    """The example's DecideRequest, with a history in a field that its schema does not declare."""

    def field(number: int, value: bytes) -> bytes:
        return bytes([number << 3 | 2, len(value)]) + value

    known = field(1, b"r" * 36) + field(2, b"de") + field(3, variant.encode())
    play = field(9, field(2, b"ambient") + b"\x08\x80\xd2\x93\xad\x03\x20\x01")
    return known + play * ((size - len(known)) // len(play))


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


def p50_after_a_pause(port: int, bodies: Path) -> float:
    """The p50 in µs of callers that pause between requests.

    Run nothing beside it. Another load keeps the cores awake, which makes these requests faster.
    """
    options = {"connections": 61, "pause": PAUSE_SECONDS, "seconds": 2 * PAUSE_SECONDS}
    return load(port, bodies, WARM_UP, **options)["p50_us"]


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise SystemExit(problem)


def with_children(pid: int) -> list[int]:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *map(int, children)]


def cpu_seconds(pid: int) -> float:
    """User and system time of a process and its children, with threads that have ended."""
    # Linux's id for the clock of a whole process.
    return sum(time.clock_gettime(~process << 3 | 2) for process in with_children(pid))


def rss_mib(pid: int) -> float:
    """The peak resident size of a process and its children."""
    texts = [Path(f"/proc/{p}/status").read_text() for p in with_children(pid)]
    return sum(int(text.split("VmHWM:")[1].split()[0]) for text in texts) / 1024


def spread(values: Sequence[float], digits: int = 1) -> str:
    low, middle, high = statistics.quantiles(values, method="inclusive")
    return f"{middle:,.{digits}f} ({low:,.{digits}f}–{high:,.{digits}f})"


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """One for each round."""
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def interval(values: Sequence[float], digits: int = 2) -> str:
    """The median, and its 95% interval by the bootstrap."""
    draws = random.Random(48)
    medians = [statistics.median(draws.choices(values, k=len(values))) for _ in range(2000)]
    low, *_, high = statistics.quantiles(medians, n=40)
    return f"{statistics.median(values):,.{digits}f} [{low:,.{digits}f}, {high:,.{digits}f}]"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print()
    for row in [heading, ["---"] * len(heading), *rows]:
        print("| " + " | ".join(row) + " |")


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(":")[1].strip() for line in lines if "model name" in line), "?")
    return f"{os.cpu_count()} cores of {model}, Linux {os.uname().release}"


def timed(command: Command, exit_status: int = 0) -> float:
    started = time.perf_counter()
    done = subprocess.run(pinned(command, MEASURED_CORE), capture_output=True, check=False)
    require(done.returncode == exit_status and bool(done.stdout), f"{command}: {done.stderr!r}")
    return time.perf_counter() - started


def peak_mib(command: Command) -> float:
    """Polled, because the kernel's own figure for a child starts from that of this process."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = int(status.split("VmHWM:")[1].split()[0]) if "VmHWM:" in status else peak
            time.sleep(0.005)
    return peak / 1024
