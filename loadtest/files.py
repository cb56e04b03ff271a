"""Times the commands that read large files: a million keys, and a long access log."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from loadtest.rig.process import ROOT

KEYS = 1_000_000
LINES = 3_000_000
ADDRESSES = 10_000
LINES_A_SECOND = 1000
RUNS = 5
EXAMPLE_RULES = ROOT / "config" / "rules.toml"


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float
    output: bytes


def run(*arguments: str | Path) -> Run:
    """Runs `weir` on one core."""
    started = time.monotonic()
    command = [os.environ["WEIR_BIN"], *arguments, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        output = child.stdout.read() if child.stdout else b""
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"weir {arguments[0]} failed: {output.decode()}")
    return Run(time.monotonic() - started, usage.ru_maxrss * 1024 / 1e6, output)


def median(*arguments: str | Path) -> Run:
    runs = [run(*arguments) for _ in range(RUNS)]
    seconds = statistics.median(one.seconds for one in runs)
    return Run(seconds, max(one.peak_mb for one in runs), runs[0].output)


def key_rows(chance: random.Random) -> Iterator[str]:
    yield "key,customer,plan\n"
    for number in range(KEYS):
        yield f"ak_live_{chance.getrandbits(96):024x},customer-{number},partner\n"


def log_lines(chance: random.Random) -> Iterator[str]:
    """Combined format. A few addresses send far more than the rest; a tenth are searches."""
    for second in range(LINES // LINES_A_SECOND):
        stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(1_700_000_000 + second))
        for _ in range(LINES_A_SECOND):
            client = int(ADDRESSES * chance.random() ** 2)
            path = "/search?q=weir" if chance.random() < 0.1 else f"/v1/orders/{second}"
            yield (
                f'10.0.{client // 256}.{client % 256} - - [{stamp}] "GET {path} HTTP/1.1" '
                f'200 512 "-" "python-requests/2.32.3"\n'
            )


def write(path: Path, lines: Iterator[str]) -> Path:
    with path.open("w") as file:
        file.writelines(lines)
    return path


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    chance = random.Random(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder / "keys.csv", key_rows(chance))
        rules = folder / "rules.toml"
        rules.write_text(EXAMPLE_RULES.read_text().replace("# file = ", "file = "))
        load = median("check", "--rules", rules)
        keys = json.loads(load.output)["keys"]
        print(f"{keys:,} keys: {load.seconds:.2f} s, {load.peak_mb:.0f} MB (at most 2 s, 100 MB)")

        log = write(folder / "access.log", log_lines(chance))
        replay = median("replay", "--rules", EXAMPLE_RULES, log)
        report = json.loads(replay.output)
        print(
            f"{report['requests']:,} lines, {report['refused']:,} refused: "
            f"{report['requests'] / replay.seconds:,.0f} lines a second, {replay.peak_mb:.0f} MB "
            "(at least 1,000,000)"
        )


if __name__ == "__main__":
    main()
