"""The memory that a client takes in Redis."""

import time
from dataclasses import replace
from functools import partial

from loadtest.bench import report, variants, wrk
from loadtest.bench.contestants import LOAD_CORE, Weir
from loadtest.bench.trial import VoidRunError
from loadtest.bench.turns import Schedule, median
from loadtest.rig import nginx
from loadtest.rig.process import Rig

# As in conf/wrk.lua. They fill Redis's hash tables to the same degree as a million do.
CLIENTS = 250_000
TARGET_BYTES = 160


def run(schedule: Schedule, weir: Weir) -> None:
    """Bytes of Redis per client, for the two default algorithms."""
    # A slow rate keeps every key alive until it has been weighed.
    entries = {
        (algorithm, store): replace(variants.limited_by(weir, algorithm, "200/day"), shards=shards)
        for algorithm in ("gcra", "rolling_window")
        for store, shards in (("one server", None), ("cluster", 1))
    }
    once = replace(schedule, rounds=1)
    results = once.run({name: partial(_trial, entry) for name, entry in entries.items()})
    report.table(
        f"Bytes of Redis per client, over {CLIENTS:,} clients",
        ["Algorithm", "Redis", "Bytes"],
        (
            [f"`{name}`", store, _cell(name, median(runs))]
            for (name, store), runs in results.items()
        ),
    )


def _cell(algorithm: str, size: float) -> str:
    if algorithm != "gcra":
        return f"{size:.0f}"
    return f"{size:.0f} (target {TARGET_BYTES}, {report.verdict(size <= TARGET_BYTES)})"


def _trial(weir: Weir) -> int:
    with Rig() as rig:
        running = weir(rig, nginx.start_backend(rig, LOAD_CORE))
        assert running.store
        empty = running.store.used_bytes()
        sent = 0
        while sent < CLIENTS:
            load = wrk.send(wrk.WALK, running.proxy.port, LOAD_CORE, seconds=1, seed=sent)
            if load.refused or not load.requests:
                raise VoidRunError(f"{load.refused} of {load.requests} requests were refused")
            sent += load.requests
        # Redis finishes moving into its larger hash tables while idle.
        time.sleep(3)
        if (keys := running.store.key_count()) < 0.99 * CLIENTS:
            raise VoidRunError(f"Redis holds {keys} keys")
        return round((running.store.used_bytes() - empty) / CLIENTS)
