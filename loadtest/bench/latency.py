"""The time that the check adds to a request, at a steady 1,000 a second."""

import os
import random
import socket
import statistics
import time
from dataclasses import dataclass, replace
from functools import partial

from loadtest.bench import report
from loadtest.bench.contestants import LOAD_CORE, Weir
from loadtest.bench.rules import NO_LIMITS
from loadtest.bench.trial import WARM_UP_SECONDS, VoidRunError, checked_fallback
from loadtest.bench.turns import Schedule, median
from loadtest.rig import nginx
from loadtest.rig.process import Rig

RATE = 1000
TARGET_MEDIAN_MS = 0.1
TARGET_P99_MS = 0.5


@dataclass(frozen=True)
class Latency:
    median_ms: float
    p99_ms: float

    def __str__(self) -> str:
        return f"median {self.median_ms:.3f} ms, p99 {self.p99_ms:.3f} ms"


def run(schedule: Schedule, weir: Weir) -> None:
    """The latency that the check adds at a steady 1,000 requests a second."""
    entries = {"no limits": replace(weir, rules=NO_LIMITS), "checked in Redis": weir}
    results = schedule.run(
        {name: partial(_trial, entry, schedule.seconds) for name, entry in entries.items()}
    )
    medians = {
        name: Latency(
            median(run.median_ms for run in runs),
            median(run.p99_ms for run in runs),
        )
        for name, runs in results.items()
    }
    free, checked = medians.values()
    rows = [[name, f"{ms.median_ms:.3f}", f"{ms.p99_ms:.3f}"] for name, ms in medians.items()]
    added = [
        _added(checked.median_ms - free.median_ms, TARGET_MEDIAN_MS),
        _added(checked.p99_ms - free.p99_ms, TARGET_P99_MS),
    ]
    title = f"Milliseconds per request at {RATE:,} a second"
    report.table(title, ["", "Median", "p99"], [*rows, ["added", *added]])


def _added(ms: float, target: float) -> str:
    return f"{ms:.3f} (target {target}, {report.verdict(ms <= target)})"


def _trial(weir: Weir, seconds: int) -> Latency:
    with Rig() as rig:
        running = weir(rig, nginx.start_backend(rig, LOAD_CORE))
        rig.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, LOAD_CORE)
        connection = rig.enter_context(socket.create_connection(("127.0.0.1", running.proxy.port)))
        connection.settimeout(10)

        _paced(connection, WARM_UP_SECONDS)
        assert running.gateway
        before = running.gateway.decisions()
        cuts = statistics.quantiles(_paced(connection, seconds), n=100)
        if running.limits:
            checked_fallback(running.gateway.decisions() - before)
    return Latency(median_ms=cuts[49] * 1e3, p99_ms=cuts[98] * 1e3)


def _paced(connection: socket.socket, seconds: int) -> list[float]:
    """Seconds per request. One that its predecessor held up counts from when it was due."""
    waits = []
    begin = time.perf_counter()
    for index in range(RATE * seconds):
        key = random.randrange(1_000_000)
        request = b"GET /items HTTP/1.1\r\nHost: bench\r\nX-Api-Key: key-%d\r\n\r\n" % key
        start = begin + index / RATE
        if (early := start - time.perf_counter()) > 0:
            time.sleep(early)
            start = time.perf_counter()
        _exchange(connection, request)
        waits.append(time.perf_counter() - start)
    return waits


def _exchange(connection: socket.socket, request: bytes) -> None:
    connection.sendall(request)
    answer = b""
    while not answer.endswith(b"}") and (more := connection.recv(4096)):
        answer += more
    if not answer.startswith(b"HTTP/1.1 200"):
        raise VoidRunError(f"a request was answered {answer[:40]!r}")
