"""How fast `replay` and `suggest` read traffic, beside a plain read, and in how much memory."""

import argparse
import json
import os
import tempfile

import traffic
from harness import EXAMPLE, SORDINO, output
from measure import SPREAD, hardware, peak_mib, require, spread, table, timed

BLOCK = 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2_000_000)
    blocks = parser.parse_args().requests // BLOCK

    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(["\n".join(traffic.bodies(BLOCK)) + "\n"] * blocks)
        file.flush()
        megabytes = os.path.getsize(file.name) / 1e6
        replay = [SORDINO, "replay", "--json", f"--config={EXAMPLE}/sordino.yaml", file.name]
        judged = json.loads(output(replay))["requests"]
        require(judged == blocks * BLOCK, f"replay judged {judged} requests")
        commands = {"wc -l": ["wc", "-l", file.name], "replay": replay}
        commands["suggest"] = [SORDINO, "suggest", file.name]

        print(f"{hardware()}. {judged:,} requests, {megabytes:.0f} MB. 5 runs. {SPREAD}")
        table(
            ["", "MB/s", "peak RSS, MiB"],
            [
                [name, spread([megabytes / timed(c) for _ in range(5)], 0), f"{peak_mib(c):.0f}"]
                for name, c in commands.items()
            ],
        )


if __name__ == "__main__":
    main()
