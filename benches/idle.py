"""CPU with no traffic and with little, beside Envoy and nginx."""

import argparse
import http.client
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import measure
from harness import EXAMPLE, sidecar
from measure import MEASURED_CORE, body, interval, ratios, require, spread, table
from others import peer

RATES = {"idle": 0, "10 requests a second": 10, "100 a second": 100}


def thousandths_of_a_core(pid: int, port: int, rate: int, seconds: float) -> float:
    """The requests come over one connection."""
    caller = http.client.HTTPConnection("127.0.0.1", port)
    request, before, start = body("fixed_v1"), measure.cpu_seconds(pid), time.monotonic()
    for number in range(int(rate * seconds)):
        time.sleep(max(0, start + number / rate - time.monotonic()))
        caller.request("POST", "/v1/decide", request, {"content-type": "application/json"})
        response = caller.getresponse()
        require(response.status == 200 and bool(response.read()), "a request has failed")
    time.sleep(max(0, start + seconds - time.monotonic()))
    caller.close()
    return (measure.cpu_seconds(pid) - before) / (time.monotonic() - start) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=5, help="of each measurement")
    arguments = parser.parse_args()

    readings: dict[tuple[str, str], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        upstream = stack.enter_context(measure.rig_upstream())
        own = stack.enter_context(sidecar(EXAMPLE / "sordino.yaml", upstream, core=MEASURED_CORE))
        proxies = {"sordino": (own.process.pid, own.port)}
        for name in ["Envoy", "nginx"]:
            started = peer(name, f"127.0.0.1:{upstream}", directory, MEASURED_CORE)
            proxies[name] = stack.enter_context(started)
        for _ in range(arguments.rounds):
            for traffic, rate in RATES.items():
                for name, (pid, port) in proxies.items():
                    reading = thousandths_of_a_core(pid, port, rate, arguments.seconds)
                    readings[name, traffic].append(reading)

    def row(traffic: str) -> list[str]:
        share = interval(ratios(readings["sordino", traffic], readings["Envoy", traffic]))
        return [traffic, *(spread(readings[name, traffic]) for name in proxies), share]

    print(f"{measure.hardware()}. {arguments.rounds} rounds. {measure.SPREAD}")
    table(["thousandths of a core", *proxies, "sordino ÷ Envoy"], map(row, RATES))


if __name__ == "__main__":
    main()
