"""The gateways that are measured, and the cores that everything runs on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from loadtest.bench.rules import Rules
from loadtest.rig import nginx, redis, weir
from loadtest.rig.process import Cores, Rig, Server, free_port, get, system_program, tool

GATEWAY_CORE = (0,)
"""The gateway and its Redis."""
LOAD_CORE = (1,)
"""The load generator and the backend."""


@dataclass(frozen=True)
class Running:
    proxy: Server
    store: redis.Redis | None = None
    gateway: weir.Gateway | None = None
    """Set when the proxy is Weir, whose metrics tell how it decided."""
    limits: bool = True


Contestant = Callable[[Rig, Server], Running]
"""Starts a gateway before the given backend."""


@dataclass(frozen=True)
class Weir:
    binary: Path = field(default_factory=weir.default_binary)
    rules: Rules = field(default_factory=Rules)
    threads: int = 1
    cores: Cores = GATEWAY_CORE
    shards: int | None = None
    """The size of a Redis Cluster to count in, in place of one plain server."""
    cluster_conf: Path | None = None
    behind_proxy: bool = False

    def __call__(self, rig: Rig, backend: Server) -> Running:
        store = self._start_store(rig)
        rules = self.rules.write(rig)
        site = weir.Site(self.binary, rules, backend, store, self.threads, self.behind_proxy)
        gateway = site.start(rig, self.cores)
        return Running(gateway.server, store, gateway, limits=not self.rules.free)

    def _start_store(self, rig: Rig) -> redis.Redis | None:
        if self.rules.free:
            return None
        if self.shards:
            return redis.start_cluster(rig, self.shards, self.cores, self.cluster_conf)
        return redis.start_server(rig, self.cores)


def nginx_lua(rig: Rig, backend: Server) -> Running:
    system_program("nginx", "nginx-lua")
    port, store = free_port(), redis.start_server(rig, GATEWAY_CORE)
    conf = rig.render("nginx-lua.conf", port=port, backend=backend.port, redis=store.nodes[0].port)
    return Running(nginx.start(rig, conf, port, GATEWAY_CORE), store)


def traefik(rig: Rig, backend: Server) -> Running:
    port, store = free_port(), redis.start_server(rig, GATEWAY_CORE)
    rig.render("traefik-routes.toml", backend=backend.port, redis=store.nodes[0].port)
    conf = rig.render("traefik.toml", port=port)
    proxy = rig.start([tool("traefik"), "--configFile", conf], port, GATEWAY_CORE)
    proxy.wait_until("load its routes", lambda: get(port, "/", {"X-Api-Key": "big-1"})[0] == 200)
    return Running(proxy, store)


def nginx_local(rig: Rig, backend: Server) -> Running:
    port = free_port()
    conf = rig.render("nginx-local.conf", port=port, backend=backend.port)
    return Running(nginx.start(rig, conf, port, GATEWAY_CORE))


def haproxy(rig: Rig, backend: Server) -> Running:
    port = free_port()
    conf = rig.render("haproxy.cfg", port=port, backend=backend.port)
    return Running(rig.start([system_program("haproxy"), "-db", "-f", conf], port, GATEWAY_CORE))
