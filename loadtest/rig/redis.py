"""Redis, as one server or as a cluster."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from loadtest.rig.process import Cores, Rig, Server, free_port, output_of

SLOTS = 16384


@dataclass(frozen=True)
class Redis:
    nodes: Sequence[Server]

    @property
    def urls(self) -> list[str]:
        return [f"redis://127.0.0.1:{node.port}" for node in self.nodes]

    def cpu_seconds(self) -> float:
        return sum(node.cpu_seconds() for node in self.nodes)

    def script_calls(self) -> int:
        return self._total("commandstats", r"cmdstat_eval(?:sha)?:calls=(\d+)")

    def used_bytes(self) -> int:
        return self._total("memory", r"used_memory:(\d+)")

    def key_count(self) -> int:
        return self._total("keyspace", r"db0:keys=(\d+)")

    def _total(self, section: str, pattern: str) -> int:
        reports = (_ask(node, "INFO", section) for node in self.nodes)
        return sum(int(number) for report in reports for number in re.findall(pattern, report))


def start_server(rig: Rig, cores: Cores = None) -> Redis:
    return Redis([_start_node(rig, [], cores)])


def start_cluster(rig: Rig, shards: int, cores: Cores = None, conf: Path | None = None) -> Redis:
    """A cluster of primaries alone, with the slots split evenly."""
    buses = [free_port() for _ in range(shards)]
    nodes = [_start_node(rig, _cluster_options(bus), cores, conf) for bus in buses]
    for index, node in enumerate(nodes):
        first, after = SLOTS * index // shards, SLOTS * (index + 1) // shards
        _ask(node, "CLUSTER", "ADDSLOTSRANGE", first, after - 1)
        _ask(node, "CLUSTER", "SET-CONFIG-EPOCH", index + 1)
    for index, node in enumerate(nodes):
        for other, bus in zip(nodes[:index], buses, strict=False):
            _ask(node, "CLUSTER", "MEET", "127.0.0.1", other.port, bus)
    for node in nodes:
        node.wait_until("join the cluster", partial(_sees_every_slot, node))
    return Redis(nodes)


def _cluster_options(bus: int) -> list[str]:
    return [
        *("--cluster-enabled", "yes"),
        *("--cluster-port", str(bus)),
        *("--cluster-require-full-coverage", "no"),
    ]


def _sees_every_slot(node: Server) -> bool:
    report = _ask(node, "CLUSTER", "INFO")
    return "cluster_state:ok" in report and f"cluster_slots_ok:{SLOTS}" in report


def _start_node(rig: Rig, options: Sequence[str], cores: Cores, conf: Path | None = None) -> Server:
    port = free_port()
    folder = rig.folder / f"redis-{port}"
    folder.mkdir()
    command: list[str | Path] = ["redis-server", conf or os.devnull, "--dir", folder]
    command += ["--bind", "127.0.0.1", "--port", str(port), "--save", "", *options]
    return rig.start(command, port, cores)


def _ask(node: Server, *words: str | int) -> str:
    return output_of(["redis-cli", "-e", "-p", str(node.port), *map(str, words)])
