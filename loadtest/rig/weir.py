"""The gateway under test."""

import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from loadtest.rig.process import ROOT, Cores, Rig, RigError, Server, free_port, get
from loadtest.rig.redis import Redis


def default_binary() -> Path:
    path = Path(os.environ.get("WEIR_BIN", ROOT / "target/release/weir")).resolve()
    if not path.is_file():
        raise RigError(f"{path} does not exist: run `make release`, or set WEIR_BIN")
    return path


@dataclass(frozen=True)
class Gateway:
    server: Server
    admin_port: int
    config: Path

    def decisions(self) -> Counter[str]:
        """How many decisions each source has made: redis, tally, cache, memory or fallback."""
        metrics = get(self.admin_port, "/metrics")[1]
        counts: Counter[str] = Counter()
        pattern = r'^weir_decisions_total\{.*source="(\w+)".*\} (\S+)$'
        for source, count in re.findall(pattern, metrics, re.MULTILINE):
            counts[source] += int(float(count))
        return counts


@dataclass(frozen=True)
class Site:
    """What gateways share. Every setting that is not here keeps its default."""

    binary: Path
    rules: Path
    backend: Server
    redis: Redis | None
    threads: int = 1
    behind_proxy: bool = False
    """Whether X-Forwarded-For is believed."""
    fleet_size: int = 1
    follows_pushes: bool = False

    def start(
        self, rig: Rig, cores: Cores = None, port: int | None = None, admin_port: int | None = None
    ) -> Gateway:
        port, admin_port = port or free_port(), admin_port or free_port()
        config = rig.write(f"weir-{port}.toml", self._settings(port, admin_port))
        server = rig.start([self.binary, "run", "--config", config], port, cores)
        server.wait_until("become ready", lambda: get(admin_port, "/readyz")[0] == 200)
        return Gateway(server, admin_port, config)

    def _settings(self, port: int, admin_port: int) -> str:
        trusted = ["127.0.0.1"] if self.behind_proxy else []
        lines = [
            f"threads = {self.threads}",
            f'listeners = [{{ address = "127.0.0.1:{port}", trusted_proxies = {trusted} }}]',
            f'upstreams.api.servers = ["127.0.0.1:{self.backend.port}"]',
            f"rules.file = {json.dumps(str(self.rules))}",
            f'admin.address = "127.0.0.1:{admin_port}"',
            f'events.file = "events-{port}.jsonl"',
        ]
        if self.follows_pushes:
            lines += ['rules.source = "redis"', f'rules.saved = "rules-{port}.saved"']
        if self.redis:
            lines.append(f"redis.urls = {json.dumps(self.redis.urls)}")
            lines.append(f"fleet.size = {self.fleet_size}")
        return "\n".join(lines) + "\n"
