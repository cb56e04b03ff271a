"""Measures what a request costs. Tables go to standard output, progress to standard error."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from loadtest.bench import latency, memory, protocols, race, training, variants, wrk
from loadtest.bench.contestants import GATEWAY_CORE, LOAD_CORE, Weir
from loadtest.bench.rules import ON_TRUST, Rules
from loadtest.bench.turns import Schedule
from loadtest.rig.process import RigError, output_of, run_main

STUDIES: dict[str, Callable[[Schedule, Weir], None]] = {
    "latency": latency.run,
    "memory": memory.run,
    "threads": variants.threads,
    "cluster": variants.cluster,
    "sizing": variants.sizing,
    "algorithms": variants.algorithms,
    "protocols": protocols.run,
    "scale": variants.scale,
    "train": training.run,
}


def _some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := [name for name in chosen if name not in names]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(names)}")
        return chosen

    return parse


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    summaries = {
        "peers": "Weir beside other gateways (the default).",
        **{name: study.__doc__ for name, study in STUDIES.items()},
    }
    parser = argparse.ArgumentParser(
        prog="make bench ARGS=",
        description=__doc__,
        epilog="measurements:\n" + "\n".join(f"  {n:12}{text}" for n, text in summaries.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("measurements", nargs="?", type=_some_of(summaries), default="peers", help="a,b,...")
    add("-r", "--rounds", type=_count, default=3, help="runs of each entry (3)")
    add("-s", "--seconds", type=_count, default=4, help="length of a run (4)")
    for flags, names in (("-w --workloads", wrk.STANDARD), ("-c --contestants", race.NAMES)):
        add(*flags.split(), type=_some_of(names), default=list(names), help=",".join(names))
    add("--against", type=Path, metavar="BINARY", help="another build of Weir to race")
    add("--trust", action="store_true", help="take ordinary keys on trust, not from the key file")
    add("--perf", type=Path, metavar="FOLDER", help="record Weir with perf, a file per workload")
    return parser


def _describe_machine(schedule: Schedule) -> None:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    redis = re.findall(r"v=(\S+)", output_of(["redis-server", "--version"]))[0]
    print(
        f"{model[1] if model else os.uname().machine}, {os.cpu_count()} cores, Redis {redis}. "
        f"Medians of {schedule.rounds} runs of {schedule.seconds} s."
    )


def main() -> int:
    options = _parser().parse_args()
    if sys.platform != "linux" or not os.sched_getaffinity(0) >= {*GATEWAY_CORE, *LOAD_CORE}:
        raise RigError("the benchmark needs Linux, with cores 0 and 1")
    schedule = Schedule(options.rounds, options.seconds, options.perf)
    weir = Weir(rules=ON_TRUST if options.trust else Rules())

    def peers(schedule: Schedule, weir: Weir) -> None:
        field = race.lineup(weir, options.contestants)
        if options.against:
            field["other build"] = replace(weir, binary=options.against.resolve())
        race.run(schedule, field, [wrk.STANDARD[name] for name in options.workloads])

    _describe_machine(schedule)
    for name in options.measurements:
        {"peers": peers, **STUDIES}[name](schedule, weir)
    if schedule.void:
        raise RigError(f"no run counted for {'; '.join(schedule.void)}. Is the machine busy?")
    return 0


if __name__ == "__main__":
    run_main(main)
