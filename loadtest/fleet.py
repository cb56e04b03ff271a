"""Runs three gateways on a three-shard Redis Cluster, until Ctrl-C."""

import argparse
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loadtest.rig import nginx, redis, weir
from loadtest.rig.process import ROOT, Rig, RigError, run_main

GATEWAYS = 3
SHARDS = 3


@dataclass(frozen=True)
class Fleet:
    gateways: Sequence[weir.Gateway]
    redis: redis.Redis

    @classmethod
    def start(
        cls, rig: Rig, rules: Path, ports: tuple[int, int] | None = None, shared: bool = True
    ) -> "Fleet":
        """`ports` are the first gateway's two. Unless `shared`, each gateway counts alone."""
        binary, cluster = weir.default_binary(), redis.start_cluster(rig, SHARDS)
        backend, store = nginx.start_backend(rig), cluster if shared else None
        site = weir.Site(binary, rules, backend, store, fleet_size=GATEWAYS)
        gateways = [
            site.start(rig, port=ports[0] + n, admin_port=ports[1] + n)
            if ports
            else site.start(rig)
            for n in range(GATEWAYS)
        ]
        return cls(gateways, cluster)

    @property
    def urls(self) -> list[str]:
        return [f"http://127.0.0.1:{gateway.server.port}" for gateway in self.gateways]

    @property
    def admin_urls(self) -> list[str]:
        return [f"http://127.0.0.1:{gateway.admin_port}" for gateway in self.gateways]


def _introduce(fleet: Fleet, rules: Path) -> None:
    first, last = fleet.gateways[0], fleet.gateways[-1]
    everywhere = f"http://127.0.0.1:[{first.server.port}-{last.server.port}]"
    pids = " ".join(str(node.child.pid) for node in fleet.redis.nodes)
    print(
        f"""
Gateways      {"  ".join(fleet.urls)}
Status page   {fleet.admin_urls[0]}
Redis         {"  ".join(fleet.redis.urls)}
Rules         {rules} (edits apply within a second)
Logs, events  {rules.parent}

Spend one budget through all three:
  curl -s -o /dev/null -w '%{{http_code}}\\n' '{everywhere}/?[1-30]' | sort | uniq -c
Ask why, and list the fleet:
  {weir.default_binary()} why 127.0.0.1 --config {first.config}
  {weir.default_binary()} fleet --config {first.config}
Freeze Redis for ten seconds, and see the API stay up:
  kill -STOP {pids}; sleep 10; kill -CONT {pids}

Ctrl-C stops everything.""",
        flush=True,
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="make fleet ARGS=", description=__doc__)
    parser.add_argument("--port", type=int, default=8081, help="the first gateway's port")
    parser.add_argument("--admin-port", type=int, default=9091, help="the first admin port")
    options = parser.parse_args()

    with Rig() as rig:
        rules = Path(shutil.copy(ROOT / "config/rules.toml", rig.folder))
        fleet = Fleet.start(rig, rules, (options.port, options.admin_port))
        _introduce(fleet, rules)
        while any(gateway.server.child.poll() is None for gateway in fleet.gateways):
            time.sleep(1)
        raise RigError("every gateway has stopped")


if __name__ == "__main__":
    run_main(main)
