"""CPU per request of this build against another, and what a connection for each request costs."""

import argparse
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import measure
from harness import EXAMPLE, SORDINO, sidecar
from measure import MEASURED_CORE, body, interval, load, ratios, table

BODIES = {
    "fixed": body("fixed_v1"),
    "learned": body("thompson_v1", posteriors=True),
    "64 KiB": body("fixed_v1", 64 << 10),
    "a connection for each request": body("fixed_v1"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the other build's binary")
    parser.add_argument("--rounds", type=int, default=25)
    arguments = parser.parse_args()

    readings: dict[tuple[str, str], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        upstream = stack.enter_context(measure.rig_upstream())
        usual, sharing = directory / "usual.yaml", directory / "sharing.yaml"
        # Not every build knows `fields.decision`.
        example = (EXAMPLE / "sordino.yaml").read_text()
        usual.write_text(example.replace("  fields: {decision: action}\n", ""))
        option = "upstream:\n  share_connections: true\n"
        sharing.write_text(usual.read_text().replace("upstream:\n", option))
        builds = {
            name: stack.enter_context(sidecar(config, upstream, [program], core=MEASURED_CORE))
            for name, program, config in [
                ("other", arguments.other, usual),
                ("this build", SORDINO, usual),
                ("with `share_connections`", SORDINO, sharing),
            ]
        }
        for number in range(arguments.rounds):
            for request, text in BODIES.items():
                (directory / "body").write_text(text)
                flags = ["--reconnect"] if "connection" in request else []
                for name in sorted(builds, reverse=number % 2 == 1):
                    pid, port = builds[name].process.pid, builds[name].port
                    before = measure.cpu_seconds(pid)
                    most = 1000 if flags else 100_000
                    done = load(port, directory / "body", *flags, seconds=0.3, requests=most)["ok"]
                    readings[name, request].append((measure.cpu_seconds(pid) - before) / done)

    def ratio(name: str, request: str) -> str:
        return interval(ratios(readings[name, request], readings["other", request]))

    print(f"{measure.hardware()}. {arguments.rounds} rounds. {measure.SPREAD}")
    rows = [[name, *(ratio(name, r) for r in BODIES)] for name in builds if name != "other"]
    table(["CPU per request against the other build", *BODIES], rows)


if __name__ == "__main__":
    main()
