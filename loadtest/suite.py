"""Runs the k6 scripts, each against a new local fleet."""

import argparse
import json
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from loadtest.fleet import Fleet
from loadtest.rig.process import ROOT, Rig, RigError, run_main, tool

SCRIPTS = ROOT / "loadtest" / "k6"
THRESHOLDS_CROSSED = 99  # k6's exit status


@dataclass(frozen=True)
class Sabotage:
    """A fleet that breaks a script's promise."""

    what: str
    caught_by: str
    """The metric whose threshold must fail."""
    edit: tuple[str, str] | None = None
    """A replacement in the rules. Without one, the gateways get no Redis."""


ALONE = "each gateway counts alone"
SABOTAGES = {
    "steady": Sabotage(ALONE, "passed{scenario:greedy}"),
    "partner": Sabotage(
        "every request goes to Redis", "tallied", ("burst = 48000", 'algorithm = "sliding_log"')
    ),
    "edge": Sabotage(
        "the window is fixed", "passed", ('"200/10s"', '"200/10s", algorithm = "fixed_window"')
    ),
    "storm": Sabotage(ALONE, "passed{scenario:storm}"),
    "outage": Sabotage(
        "limits are off without Redis",
        "passed{scenario:flood}",
        ("burst = 100 ", 'burst = 100, on_store_failure = "allow" '),
    ),
}


def _failed_thresholds(name: str, seconds: int, sabotage: Sabotage | None) -> list[str]:
    rules = (SCRIPTS / "rules.toml").read_text()
    if sabotage and sabotage.edit:
        rules = rules.replace(*sabotage.edit)
    shared = not sabotage or sabotage.edit is not None

    with Rig() as rig:
        fleet = Fleet.start(rig, rig.write("rules.toml", rules), shared=shared)
        if name == "outage":
            rig.enter_context(_outage(fleet, start=seconds / 3, end=seconds * 2 / 3))
        summary = rig.folder / "summary.json"
        status = subprocess.call(
            [
                *(tool("k6"), "run", "--quiet", "--no-usage-report", "--address", ""),
                *("--summary-export", summary, SCRIPTS / f"{name}.js"),
            ],
            env={
                # k6 shares its cores with the fleet, so it spends memory to save them.
                "GOGC": "800",
                **os.environ,
                "WEIR_URLS": ",".join(fleet.urls),
                "WEIR_ADMIN_URLS": ",".join(fleet.admin_urls),
                "WEIR_SECONDS": str(seconds),
            },
        )
        if status not in (0, THRESHOLDS_CROSSED):
            raise RigError(f"k6 could not run {name}.js (exit status {status})")
        metrics: Mapping[str, Mapping[str, Mapping[str, bool]]]
        metrics = json.loads(summary.read_text())["metrics"]
    return sorted(key for key, of in metrics.items() if any(of.get("thresholds", {}).values()))


@contextmanager
def _outage(fleet: Fleet, start: float, end: float) -> Iterator[None]:
    """Freezes every shard for a while. Its sockets stay open, which is the hardest case."""

    def tell_redis(number: int) -> None:
        for node in fleet.redis.nodes:
            node.child.send_signal(number)

    timers = [
        threading.Timer(start, tell_redis, [signal.SIGSTOP]),
        threading.Timer(end, tell_redis, [signal.SIGCONT]),
    ]
    for timer in timers:
        timer.start()
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()


def _judge(name: str, seconds: int, broken: bool) -> tuple[bool, str]:
    sabotage = SABOTAGES[name] if broken else None
    failed = _failed_thresholds(name, seconds, sabotage)
    crossed = f"crossed {', '.join(failed)}" if failed else "every threshold held"
    if sabotage:
        return sabotage.caught_by in failed, f"{sabotage.what}: {crossed}"
    return not failed, crossed


def main() -> int:
    parser = argparse.ArgumentParser(prog="make loadtest ARGS=", description=__doc__)
    parser.add_argument("scripts", nargs="*", help=f"any of {', '.join(SABOTAGES)} (all)")
    parser.add_argument("-s", "--seconds", type=int, default=30, help="length of a test (30)")
    parser.add_argument(
        "--broken", action="store_true", help="break each promise, and expect its script to notice"
    )
    options = parser.parse_args()
    if unknown := set(options.scripts) - SABOTAGES.keys():
        parser.error(f"no script is named {', '.join(sorted(unknown))}")

    results = {}
    for name in options.scripts or SABOTAGES:
        print(f"\n=== {name} ===", flush=True)
        results[name] = _judge(name, options.seconds, options.broken)
    for name, (good, detail) in results.items():
        print(f"{'ok    ' if good else 'FAILED'} {name:8} {detail}")
    return 0 if all(good for good, _ in results.values()) else 1


if __name__ == "__main__":
    run_main(main)
