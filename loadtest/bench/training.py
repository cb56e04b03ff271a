"""The traffic that `make pgo` takes its profile from."""

from contextlib import suppress
from dataclasses import replace

from loadtest.bench import protocols, trial, variants, wrk
from loadtest.bench.contestants import Weir
from loadtest.bench.turns import Schedule


def run(schedule: Schedule, weir: Weir) -> None:
    """Exercises an instrumented binary, for `make pgo`."""
    # Whatever is left out would be compiled as if it were rare.
    rolling = variants.limited_by(weir, "rolling_window", "1000/minute")
    entries = [(weir, workload) for workload in wrk.STANDARD.values()]
    for contestant, workload in (*entries, (replace(rolling, shards=3), wrk.MANY)):
        # Such a binary is too slow to be judged, and its profile is as good.
        with suppress(trial.VoidRunError):
            trial.measure(contestant, workload, schedule.seconds)
    protocols.run(schedule, weir)
