"""Keep-alive callers of a Service."""

import itertools
import select
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException

import traffic
from harness import eventually

BODIES = list(traffic.bodies(500))
# An emulated CPU serves few requests, and has pods to start beside them.
PAUSE_SECONDS = 0.4


@dataclass
class Call:
    connection: int
    # A status, or an error.
    outcome: int | str
    ended: datetime = field(default_factory=lambda: datetime.now(UTC))


class Load:
    """Callers that never send a request twice. Like a connection pool, each drops a connection
    that the peer has closed while it was idle, or that is older than `max_age` seconds. A refused
    connection has carried no request, so they may try that again."""

    def __init__(self, address, callers=4, timeout=60, retries_refusals=False, bodies=BODIES):
        self.bodies = bodies
        self.retries_refusals, self.refusals = retries_refusals, 0
        self.turns = [threading.Lock() for _ in range(callers)]
        self.address, self.timeout, self.max_age = address, timeout, None
        self.calls, self.numbers, self.done = [], itertools.count(), threading.Event()
        self.threads = [threading.Thread(target=self.call, args=[turn]) for turn in self.turns]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        for thread in self.threads:
            thread.join()

    @contextmanager
    def between_calls(self):
        with ExitStack() as stack:
            for turn in self.turns:
                stack.enter_context(turn)
            yield

    def connect(self, connection):
        while True:
            try:
                return connection.connect()
            except ConnectionRefusedError:
                if not self.retries_refusals or self.done.wait(0.05):
                    raise
                self.refusals += 1

    def call(self, turn):
        connection = HTTPConnection(self.address, 80, timeout=self.timeout)
        number, opened = 0, 0
        for body in itertools.cycle(self.bodies):
            if self.done.wait(PAUSE_SECONDS):
                return connection.close()
            try:
                with turn:
                    is_old = self.max_age and time.monotonic() - opened > self.max_age
                    if (
                        not connection.sock
                        or is_old
                        or select.select([connection.sock], [], [], 0)[0]
                    ):
                        connection.close()
                        number, opened = next(self.numbers), time.monotonic()
                        self.connect(connection)
                    connection.request(
                        "POST", "/v1/decide", body, {"content-type": "application/json"}
                    )
                    response = connection.getresponse()
                    response.read()
                self.calls.append(Call(number, response.status))
            except (OSError, HTTPException) as error:
                connection.close()
                self.calls.append(Call(number, type(error).__name__))

    def succeeds(self, count=20):
        """Waits until that many new calls in a row have been answered."""
        start = len(self.calls) + count

        def holds():
            return len(self.calls) >= start and all(c.outcome == 200 for c in self.calls[-count:])

        eventually("answers", holds, seconds=300)

    def failures(self, stage):
        """Reports and forgets the calls so far, and gives those that failed."""
        self.succeeds()
        calls = self.calls[:]
        del self.calls[: len(calls)]
        print(f"{stage}: {dict(Counter(call.outcome for call in calls))}")
        failed = [call for call in calls if call.outcome != 200]
        for call in failed[:5]:
            # Beside the events' times, this tells which pod it was, and how far that had stopped.
            first, *later = (it for it in calls if it.connection == call.connection)
            print(
                f"  {call.outcome} at {call.ended:%T.%f}, on a connection with {len(later)} "
                f"other calls, from {first.ended:%T.%f}"
            )
        return failed
