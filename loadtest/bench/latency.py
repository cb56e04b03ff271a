"""What the check, and a reload, add to a request's time at a steady 1,000 a second."""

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
from loadtest.rig.process import Rig, get

RATE = 1000
TARGET_MEDIAN_MS = 0.1
TARGET_P99_MS = 0.5
RELOADED = 'weir_rules_reloads_total{result="ok"} 1'


@dataclass(frozen=True)
class Latency:
    median_ms: float
    p99_ms: float

    def __str__(self) -> str:
        return f"median {self.median_ms:.3f} ms, p99 {self.p99_ms:.3f} ms"


def run(schedule: Schedule, weir: Weir) -> None:
    """The latency that the check adds at a steady 1,000 requests a second."""
    results = schedule.run(
        {
            "no limits": partial(_trial, replace(weir, rules=NO_LIMITS), schedule.seconds),
            "checked in Redis": partial(_trial, weir, schedule.seconds),
            "while a million keys reload": partial(_trial, weir, schedule.seconds, reloads=True),
        }
    )
    medians = {
        name: Latency(
            median(run.median_ms for run in runs),
            median(run.p99_ms for run in runs),
        )
        for name, runs in results.items()
    }
    free, checked, _ = medians.values()
    rows = [[name, f"{ms.median_ms:.3f}", f"{ms.p99_ms:.3f}"] for name, ms in medians.items()]
    added = [
        _added(checked.median_ms - free.median_ms, TARGET_MEDIAN_MS),
        _added(checked.p99_ms - free.p99_ms, TARGET_P99_MS),
    ]
    title = f"Milliseconds per request at {RATE:,} a second"
    report.table(title, ["", "Median", "p99"], [*rows, ["added by the check", *added]])


def _added(ms: float, target: float) -> str:
    return f"{ms:.3f} (target {target}, {report.verdict(ms <= target)})"


def _trial(weir: Weir, seconds: int, reloads: bool = False) -> Latency:
    with Rig() as rig:
        running = weir(rig, nginx.start_backend(rig, LOAD_CORE))
        rig.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, LOAD_CORE)
        connection = rig.enter_context(socket.create_connection(("127.0.0.1", running.proxy.port)))
        connection.settimeout(10)

        _paced(connection, WARM_UP_SECONDS)
        assert running.gateway
        before = running.gateway.decisions()
        if reloads:
            with (rig.folder / "keys.csv").open("a") as keys:
                keys.write("new-key,new-customer,default\n")
        cuts = statistics.quantiles(_paced(connection, seconds), n=100)
        if reloads and RELOADED not in get(running.gateway.admin_port, "/metrics")[1]:
            raise VoidRunError("the reload outlasted the run")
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
