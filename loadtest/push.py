"""Times `weir rules push` on three gateways: a raised limit, a rollback, and a large key file."""

import argparse
import re
import secrets
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from loadtest.rig import nginx, redis, weir
from loadtest.rig.process import Rig, get, output_of, run_main

GATEWAYS = 3
PROMISED_SECONDS = 2
RULES = """
plans.default.limits.hourly = "1000/hour"
customers.acme = {{ keys = ["ak_acme"], limits.hourly = "{per_hour}/hour" }}
"""


def _seconds_until(
    gateways: Sequence[weir.Gateway], started: float, holds: Callable[[weir.Gateway], bool]
) -> float:
    for gateway in gateways:
        gateway.server.wait_until("take the rules", partial(holds, gateway))
    return time.monotonic() - started


def _answers(status: int) -> Callable[[weir.Gateway], bool]:
    return lambda gateway: get(gateway.server.port, "/", {"X-Api-Key": "ak_acme"})[0] == status


def _runs(version: int) -> Callable[[weir.Gateway], bool]:
    line = f"\nweir_rules_version {version}\n"
    return lambda gateway: line in get(gateway.admin_port, "/metrics")[1]


def _slowest_command_ms(cluster: redis.Redis) -> float:
    """Since this was last asked. A Redis that is waiting for a core counts that time too."""
    slowest = 0
    for node in cluster.nodes:
        cli = ["redis-cli", "-p", str(node.port)]
        report = output_of([*cli, "INFO", "latencystats"])
        slowest = max([slowest, *map(int, re.findall(r"p100=(\d+)", report))])
        output_of([*cli, "CONFIG", "SET", "latency-tracking-info-percentiles", "100"])
        output_of([*cli, "CONFIG", "RESETSTAT"])
    return slowest / 1000


def main() -> int:
    parser = argparse.ArgumentParser(prog="make push-test ARGS=", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the key file")
    rows = parser.parse_args().rows

    with Rig() as rig:
        binary, cluster = weir.default_binary(), redis.start_cluster(rig, 3)
        low = rig.write("low.toml", RULES.format(per_hour=1))
        site = weir.Site(binary, low, nginx.start_backend(rig), cluster, follows_pushes=True)
        gateways = [site.start(rig) for _ in range(GATEWAYS)]

        def command(*words: str | Path) -> float:
            started = time.monotonic()
            output_of([binary, "rules", *words, "--config", gateways[0].config])
            return started

        _seconds_until(gateways, command("push", low), _runs(1))
        _seconds_until(gateways, 0, _answers(429))
        high = rig.write("high.toml", RULES.format(per_hour=1000))
        freed = _seconds_until(gateways, command("push", high), _answers(200))
        bound = _seconds_until(gateways, command("rollback"), _answers(429))
        print(f"A raised limit frees the customer on all {GATEWAYS} in {freed:.2f} s")
        print(f"A rollback binds it again in {bound:.2f} s")

        keyed = rig.write("keyed.toml", 'keys.file = "keys.csv"' + RULES.format(per_hour=1))
        keys = "".join(f"ak_{secrets.token_hex(16)},customer-{n},default\n" for n in range(rows))
        changes = [(f"{rows:,} rows", keys), ("One more row", "ak_new,newcomer,default\n" + keys)]
        _slowest_command_ms(cluster)
        for version, (what, text) in enumerate(changes, start=4):
            rig.write("keys.csv", "key,customer,plan\n" + text)
            before, started = cluster.used_bytes(), command("push", keyed)
            pushed = time.monotonic()
            rollout = _seconds_until(gateways, pushed, _runs(version))
            print(
                f"{what}: the push takes {pushed - started:.1f} s, and is in force {rollout:.1f} s "
                f"later; Redis grows by {(cluster.used_bytes() - before) / 1e6:.1f} MB; "
                f"its slowest command takes {_slowest_command_ms(cluster):.1f} ms"
            )
    return int(max(freed, bound) > PROMISED_SECONDS)


if __name__ == "__main__":
    run_main(main)
