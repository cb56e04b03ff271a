"""Runs trials in turns, so that a slow minute on the machine falls on all of them alike."""

import math
import statistics
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from loadtest.bench.contestants import Contestant
from loadtest.bench.trial import Cost, VoidRunError, measure
from loadtest.bench.wrk import Workload

ATTEMPTS = 3

Name = TypeVar("Name", bound=Hashable)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Schedule:
    rounds: int
    seconds: int
    profiles: Path | None = None
    void: list[str] = field(default_factory=list)
    """The entries for which no run counted. The others are still worth reporting."""

    def run(self, trials: Mapping[Name, Callable[[], Result]]) -> dict[Name, list[Result]]:
        results: dict[Name, list[Result]] = {name: [] for name in trials}
        for turn in range(1, self.rounds + 1):
            for name, trial in trials.items():
                results[name] += _attempt(f"{turn}/{self.rounds} {_label(name)}", trial)
        self.void.extend(_label(name) for name, runs in results.items() if not runs)
        return results

    def costs(self, entries: Mapping[Name, tuple[Contestant, Workload]]) -> dict[Name, "Costs"]:
        trials = {
            name: partial(measure, contestant, workload, self.seconds, self.profiles)
            for name, (contestant, workload) in entries.items()
        }
        return {name: Costs(runs) for name, runs in self.run(trials).items()}


@dataclass(frozen=True)
class Costs:
    """One entry's runs."""

    runs: Sequence[Cost]

    def median(self, figure: Callable[[Cost], float]) -> float:
        return median(map(figure, self.runs))

    @property
    def total_us(self) -> float:
        return self.median(lambda cost: cost.total_us)


def median(figures: Iterable[float]) -> float:
    """Not a number when there is no figure, so that nothing derived from it is one either."""
    return statistics.median([*figures] or [math.nan])


def _attempt(label: str, trial: Callable[[], Result]) -> list[Result]:
    """The first run that counts, if any does."""
    for _ in range(ATTEMPTS):
        try:
            result = trial()
        except VoidRunError as reason:
            print(f"{label}: does not count: {reason}", file=sys.stderr)
        else:
            print(f"{label}: {result}", file=sys.stderr)
            return [result]
    return []


def _label(name: Hashable) -> str:
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
