"""One gateway under one workload: start, warm up, measure, and check that the run counts."""

import http.client
import subprocess
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from loadtest.bench import wrk
from loadtest.bench.contestants import LOAD_CORE, Contestant, Running
from loadtest.rig import nginx
from loadtest.rig.process import Rig, Server, pinned

MOST_FALLBACK = 0.001
WARM_UP_SECONDS = 1
SPEND_SECONDS = 1


class VoidRunError(Exception):
    """The gateway did not do the work that the workload stands for."""


@dataclass(frozen=True)
class Cost:
    """What one request took, on average."""

    proxy_us: float
    redis_us: float
    script_calls: float
    per_second: float
    refused: float
    fallback: float

    @property
    def total_us(self) -> float:
        return self.proxy_us + self.redis_us

    def __str__(self) -> str:
        return f"{self.total_us:.1f} µs ({self.proxy_us:.1f} proxy + {self.redis_us:.1f} Redis)"


@dataclass(frozen=True)
class _Meters:
    proxy_seconds: float
    redis_seconds: float
    script_calls: int
    served: int
    decisions: Counter[str]

    @classmethod
    def read(cls, running: Running, backend: Server) -> "_Meters":
        return cls(
            proxy_seconds=running.proxy.cpu_seconds(),
            redis_seconds=running.store.cpu_seconds() if running.store else 0,
            script_calls=running.store.script_calls() if running.store else 0,
            served=nginx.requests_served(backend),
            decisions=running.gateway.decisions() if running.gateway else Counter(),
        )

    def since(self, earlier: "_Meters") -> "_Meters":
        return _Meters(
            proxy_seconds=self.proxy_seconds - earlier.proxy_seconds,
            redis_seconds=self.redis_seconds - earlier.redis_seconds,
            script_calls=self.script_calls - earlier.script_calls,
            served=self.served - earlier.served,
            decisions=self.decisions - earlier.decisions,
        )


def measure(
    contestant: Contestant, workload: wrk.Workload, seconds: int, profiles: Path | None = None
) -> Cost:
    """Every run has new processes, so that none inherits another's counts or heap."""
    with Rig() as rig:
        backend = nginx.start_backend(rig, LOAD_CORE)
        running = contestant(rig, backend)
        _warm_up(running, workload)

        before = _Meters.read(running, backend)
        if profiles and running.gateway:
            rig.enter_context(_profile(running.proxy, seconds, profiles / f"{workload.name}.data"))
        load = wrk.send(workload, running.proxy.port, LOAD_CORE, seconds=seconds, seed=2)
        used = _Meters.read(running, backend).since(before)

    _check_answers(load, used, workload if running.limits else replace(workload, refused=(0, 0)))
    if running.store and not running.gateway and used.script_calls < load.requests:
        raise VoidRunError(f"{load.requests} requests made {used.script_calls} script calls")
    return Cost(
        proxy_us=used.proxy_seconds * 1e6 / load.requests,
        redis_us=used.redis_seconds * 1e6 / load.requests,
        script_calls=used.script_calls / load.requests,
        per_second=load.requests * 1e6 / load.microseconds,
        refused=load.refused / load.requests,
        fallback=checked_fallback(used.decisions) if running.gateway and running.limits else 0,
    )


def checked_fallback(decisions: Counter[str]) -> float:
    """The share of decisions made without Redis, which are cheaper and so must be rare."""
    if not decisions.total():
        raise VoidRunError("the metrics show no decisions")
    share = decisions["fallback"] / decisions.total()
    if share > MOST_FALLBACK:
        raise VoidRunError(f"{share:.2%} of decisions came from the fallback")
    return share


def _warm_up(running: Running, workload: wrk.Workload) -> None:
    port = running.proxy.port
    for key in workload.spent_keys if running.limits else ():
        _spend(port, key)
    load = wrk.send(workload, port, LOAD_CORE, seconds=WARM_UP_SECONDS, seed=1, count=True)
    if not load.statuses or not load.statuses.keys() <= {"200", "429"}:
        raise VoidRunError(f"the warm-up's statuses were {load.statuses}")


def _spend(port: int, key: str) -> None:
    """Sends requests until one is refused, or for a while: a limiter may delay them instead."""
    deadline = time.monotonic() + SPEND_SECONDS
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        while time.monotonic() < deadline:
            connection.request("GET", "/items", headers={"X-Api-Key": key})
            response = connection.getresponse()
            response.read()
            if response.status == 429:
                return


def _check_answers(load: wrk.Load, used: _Meters, workload: wrk.Workload) -> None:
    if load.broken or not load.requests:
        raise VoidRunError(f"{load.requests} answers and {load.broken} socket errors or timeouts")
    share, (least, most) = load.refused / load.requests, workload.refused
    if not least <= share <= most:
        raise VoidRunError(f"{share:.3%} refused; expected {least:.0%} to {most:.0%}")
    # Requests in flight as either run of wrk ends are served but never counted by it.
    passed = load.requests - load.refused
    if not passed <= used.served <= passed + 2 * workload.connections + 1:
        raise VoidRunError(f"{passed} requests passed but the backend served {used.served}")


def _profile(proxy: Server, seconds: int, output: Path) -> subprocess.Popen[bytes]:
    output.parent.mkdir(parents=True, exist_ok=True)
    command = ["perf", "record", "--quiet", "-g", "-o", str(output), "-p", str(proxy.child.pid)]
    return subprocess.Popen(pinned([*command, "--", "sleep", str(seconds)], LOAD_CORE))
