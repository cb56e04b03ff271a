"""Load from wrk, and what each workload's answers must look like."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from loadtest.rig.process import CONF, Cores, output_of, pinned


@dataclass(frozen=True)
class Workload:
    """A pattern of requests in conf/wrk.lua."""

    name: str
    refused: tuple[float, float] = (0, 0)
    """The least and greatest share of requests that a working limiter refuses."""
    spent_keys: tuple[str, ...] = ()
    """Keys whose budget is used up before the load starts."""
    connections: int = 64


MANY = Workload("many")
HOT = Workload("hot")
ABUSE = Workload("abuse", refused=(0.99, 1), spent_keys=("key-3",))
MIXED = Workload("mixed", refused=(0.04, 0.06), spent_keys=("key-3", "key-4", "key-7"))
ROUTES = Workload("routes")
WALK = Workload("walk")

STANDARD = {workload.name: workload for workload in (MANY, HOT, ABUSE, MIXED)}


@dataclass(frozen=True)
class Load:
    """What wrk saw."""

    requests: int
    microseconds: int
    refused: int
    """Answers with a status of 400 or more."""
    broken: int
    """Socket errors and timeouts."""
    statuses: Mapping[str, int]
    """Empty unless they were counted."""


def send(
    workload: Workload, port: int, cores: Cores, *, seconds: int, seed: int, count: bool = False
) -> Load:
    command = [
        *("wrk", "--threads", "1", "--duration", f"{seconds}s"),
        *("--connections", str(workload.connections)),
        *("--script", str(CONF / "wrk.lua"), f"http://127.0.0.1:{port}"),
        *("--", workload.name, str(seed), "count" if count else "time"),
    ]
    return Load(**json.loads(output_of(pinned(command, cores)).splitlines()[-1]))
