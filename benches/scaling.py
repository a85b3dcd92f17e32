"""Whether time and memory grow in proportion to the input, for each job that takes a large one."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from harness import EXAMPLE, HTTP, SORDINO, Command, eventually, free_port, sidecar
from measure import SPREAD, hardware, peak_mib, spread, table, timed

ROUNDS = 9


def status(directory: Path) -> Callable[[int], Command]:
    """Each pod has the same problem and one of its own, with callers of its own."""
    with ExitStack() as stack:
        pod = stack.enter_context(sidecar(EXAMPLE / "sordino.yaml", free_port()))
        url = f"http://127.0.0.1:{pod.admin}/status.json"
        document = eventually(
            "some history", lambda: (it := HTTP.get(url).json())["history"] and it
        )
    document["history"] = document["history"][:1] * 300
    [problem] = document["problems"]

    def documents(pods: int) -> Iterator[str]:
        for name in map(str, range(pods)):
            shared = problem | {"callers": [{"name": name, "count": 1}]}
            yield json.dumps(
                document | {"pod": name, "problems": [shared, shared | {"variant": name}]}
            )

    def command(pods: int) -> Command:
        path = directory / f"status-{pods}.json"
        path.write_text("\n".join(documents(pods)))
        return [SORDINO, "status", path]

    return command


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for job, make, sizes, exit_status in [("`status`, pods", status, (400, 4000), 1)]:
            command = make(Path(directory))
            small, large = map(command, sizes)
            times = [(timed(small, exit_status), timed(large, exit_status)) for _ in range(ROUNDS)]
            rows.append(
                [
                    f"{job}: {sizes[0]:,} and {sizes[1]:,}",
                    spread([1000 * first for first, _ in times], 0),
                    spread([second / first for first, second in times], 1),
                    f"{peak_mib(small):.0f} and {peak_mib(large):.0f}",
                ]
            )
    print(f"{hardware()}. {ROUNDS} rounds. {SPREAD}")
    table(["", "the smaller, ms", "the larger ÷ the smaller", "peak RSS, MiB"], rows)


if __name__ == "__main__":
    main()
