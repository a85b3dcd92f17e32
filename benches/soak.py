"""Two million requests through 100 reloads, with stdout stalled and the collector dead.

Half of the requests have a variant and a segment never seen before. It exits with 1 unless no
request fails or is delivered twice, every anomaly is counted and accounted for, and memory and
the size of /metrics stay flat. Shorter runs then add trouble: see trouble.py.
"""

import argparse
import fcntl
import json
import os
import re
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import measure
import trouble
from harness import EXAMPLE, HTTP, Sidecar, eventually, free_port, sidecar
from measure import body, load, require, table

# Three in four have one anomaly each.
BODIES = [
    body("fixed_v1"),
    '{"policy_variant":"junk_@ID@","segment_id":"s@ID@"}',
    '{"policy_variant":"thompson_@ID@","segment_id":"s@ID@"}',
    body("thompson_v1"),
]
RELOADS = 100
FLAT = 1.2


def count(started: Sidecar, name: str) -> int:
    """Quicker than the real parser, which would hold the reloads back."""
    page = HTTP.get(f"http://127.0.0.1:{started.admin}/metrics").text
    return sum(int(value) for value in re.findall(rf"(?m)^sordino_{name}\b.* (\d+)$", page))


def sizes(started: Sidecar) -> tuple[float, int]:
    """Peak RSS, and the lines of /metrics."""
    page = HTTP.get(f"http://127.0.0.1:{started.admin}/metrics").text
    return measure.rss_mib(started.process.pid), page.count("\n")


def reload_at(started: Sidecar, config: Path, number: int, requests: float) -> None:
    """Changes the prior and reloads, once this many requests have come."""
    eventually("the load gets on", lambda: count(started, "requests_total") >= requests)
    new = config.with_suffix(".new")
    new.write_text(re.sub(r"alpha: \d+", f"alpha: {number}", config.read_text()))
    new.replace(config)
    started.process.send_signal(signal.SIGHUP)
    eventually("a reload", lambda: count(started, "config_reloads_total") >= number)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2_000_000)
    requests = parser.parse_args().requests // len(BODIES) * len(BODIES)

    stdout, full = os.pipe()
    os.write(full, b"\n" * fcntl.fcntl(full, fcntl.F_GETPIPE_SZ))
    dead = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    with (
        tempfile.TemporaryDirectory() as name,
        measure.rig_upstream() as upstream,
        open(stdout, "rb") as log,
        ThreadPoolExecutor() as threads,
    ):
        config, bodies = Path(name, "sordino.yaml"), Path(name, "bodies.jsonl")
        config.write_text((EXAMPLE / "sordino.yaml").read_text())
        bodies.write_text("\n".join(BODIES))
        with sidecar(config, upstream, stdout=full, env=dead) as started:
            os.close(full)
            sending = threads.submit(
                load, started.port, bodies, "--ids", requests=requests, seconds=600
            )
            for number in range(1, RELOADS + 1):
                # The last fifth of the load is the margin that keeps every reload inside it.
                reload_at(started, config, number, 0.8 * requests * number / RELOADS)
                if number == RELOADS // 4:
                    early_rss, early_lines = sizes(started)
            under_load = not sending.done()
            result, stats = sending.result(), measure.upstream_stats(upstream)
            late_rss, late_lines = sizes(started)
            counted = started.metric("anomalies_total")
            reloads = started.metric("config_reloads_total", result="success")
            export_errors = started.metric("export_errors_total")
            reading = threads.submit(log.read)
        lines = [json.loads(line) for line in reading.result().splitlines() if line]

    about_anomalies = (line for line in lines if line["event"] in ("anomaly", "anomaly_summary"))
    logged = sum(line.get("suppressed", 1) for line in about_anomalies)
    checks = [
        ("answered with 200", f"{result['ok']:,}", result["ok"] == requests == stats["requests"]),
        ("failed", f"{result['failed']}", result["failed"] == 0),
        ("delivered twice", f"{stats['duplicates']}", stats["duplicates"] == 0),
        ("reloads under load", f"{reloads:.0f}", reloads >= RELOADS and under_load),
        ("failed exports", f"{export_errors:.0f}", export_errors > 0),
        ("anomalies counted", f"{counted:,.0f}", counted == requests * 3 // 4),
        ("anomalies in the log", f"{logged:,}", logged == counted),
        ("exit status", f"{started.process.returncode}", started.process.returncode == 0),
        ("peak RSS, MiB", f"{early_rss:.1f} → {late_rss:.1f}", late_rss <= early_rss * FLAT),
        ("lines of /metrics", f"{early_lines:,} → {late_lines:,}", late_lines <= early_lines + 10),
    ]
    checks += trouble.leaving_and_restarts(requests // 10) + trouble.goaways(requests // 20)
    checks += trouble.refusals(requests // 10, True) + trouble.refusals(requests // 10, False)
    print(f"{result['seconds']:.0f} s. Sizes are after a fifth of the run, and at its end.")
    table(
        ["", "", ""], [[what, value, "ok" if holds else "WRONG"] for what, value, holds in checks]
    )
    require(all(holds for _, _, holds in checks), "the soak failed")


if __name__ == "__main__":
    main()
