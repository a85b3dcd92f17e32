"""Sends the service five requests a second, and prints how many have failed.

    python caller.py ads:80 [--lose-posteriors]

Most are for a fixed variant, and rightly have no posteriors. The rest are for a learned one.
"""

import argparse
import itertools
import json
import signal
import sys
import time
from http.client import HTTPConnection, HTTPException

ACTIONS = ["no_ad", "pod_1", "pod_2", "pod_3"]
HEADERS = {"content-type": "application/json", "user-agent": "player/4.2"}
PAUSE_SECONDS = 0.2
# A new connection spreads the requests over the pods, and leaves a pod that is stopping.
REQUESTS_PER_CONNECTION = 5
REQUESTS_PER_LINE = 25


def body(number: int, loses_posteriors: bool) -> str:
    request: dict[str, object] = {"request_id": f"r-{number}", "segment_id": "de"}
    if number % 5 < 3:
        return json.dumps(request | {"policy_variant": "fixed_v1"})
    if not loses_posteriors:
        request["posteriors"] = {action: {"alpha": 3, "beta": 5} for action in ACTIONS}
    return json.dumps(request | {"policy_variant": "thompson_v1"})


def succeeds(connection: HTTPConnection, request: str) -> bool:
    try:
        connection.request("POST", "/v1/decide", request, HEADERS)
        response = connection.getresponse()
        response.read()
    except (OSError, HTTPException):
        connection.close()
        return False
    return response.status == 200


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("address")
    parser.add_argument("--lose-posteriors", action="store_true")
    arguments = parser.parse_args()
    # A container's first process ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    connection = HTTPConnection(arguments.address, timeout=30)
    while not succeeds(connection, body(0, arguments.lose_posteriors)):
        print("waiting for the service", flush=True)
        time.sleep(1)
    failed = 0
    for number in itertools.count(1):
        time.sleep(PAUSE_SECONDS)
        failed += not succeeds(connection, body(number, arguments.lose_posteriors))
        if number % REQUESTS_PER_CONNECTION == 0:
            connection.close()
        if number % REQUESTS_PER_LINE == 0:
            print(f"{number} requests, {failed} failed", flush=True)


if __name__ == "__main__":
    main()
