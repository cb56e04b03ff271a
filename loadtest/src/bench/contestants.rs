//! The gateways that are measured, and how each is started.

use std::net::SocketAddr;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use rig::{Client, Gateway, Process, RedisCluster, RedisServer, Server, eventually, script};

use super::rules::Rules;
use crate::cores::Cores;
use crate::gateway;

#[derive(Clone)]
pub enum Contestant {
    Weir(Weir),
    NginxLua,
    Traefik,
    NginxLocal,
    Haproxy,
}

impl Contestant {
    pub fn start(&self) -> Running {
        let peer: fn(u16) -> (Server, Option<RedisServer>) = match self {
            Self::Weir(weir) => return weir.start(),
            Self::NginxLua => nginx_lua,
            Self::Traefik => traefik,
            Self::NginxLocal => nginx_local,
            Self::Haproxy => haproxy,
        };
        let backend = Cores::LOAD.run(Server::backend);
        let (proxy, redis) = Cores::GATEWAY.run(|| peer(backend.address.port()));
        Running { proxy: Proxy::Peer(proxy), redis: Vec::from_iter(redis), backend, limits: true }
    }
}

#[derive(Clone)]
pub struct Weir {
    pub binary: PathBuf,
    pub rules: Rules,
    pub threads: u32,
    /// For its Redis too.
    pub cores: Cores,
    /// The size of a Redis Cluster to count in, in place of one plain server.
    pub shards: Option<usize>,
    /// More lines of redis.conf for each shard.
    pub shard_config: &'static str,
    /// Whether `X-Forwarded-For` is believed.
    pub is_behind_proxy: bool,
}

impl Weir {
    pub fn new(rules: Rules) -> Self {
        Self {
            binary: rig::binary(),
            rules,
            threads: 1,
            cores: Cores::GATEWAY,
            shards: None,
            shard_config: "",
            is_behind_proxy: false,
        }
    }

    pub fn with_rules(&self, rules: Rules) -> Self {
        Self { rules, ..self.clone() }
    }

    pub fn limited_by(&self, algorithm: &'static str, rate: &'static str) -> Self {
        self.with_rules(Rules { limit: Some((algorithm, rate)), ..self.rules })
    }

    pub fn start(&self) -> Running {
        let backend = Cores::LOAD.run(Server::backend);
        let redis = self.cores.run(|| match self.shards {
            _ if self.rules.is_free => Vec::new(),
            Some(shards) => RedisCluster::with_config(shards, self.shard_config).primaries,
            None => vec![RedisServer::start()],
        });
        let trusted = if self.is_behind_proxy { "'127.0.0.1'" } else { "" };
        let setup = gateway::setup(&self.rules.text(), &backend, &redis, 1)
            .binary(&self.binary)
            .file("keys.csv", self.rules.key_file())
            .settings(&format!("threads = {}", self.threads))
            .settings(&format!("listeners = [{{ trusted_proxies = [{trusted}] }}]"));
        let proxy = Proxy::Weir(self.cores.run(|| gateway::start(setup)));
        Running { proxy, redis, backend, limits: !self.rules.is_free }
    }
}

fn nginx_lua(backend: u16) -> (Server, Option<RedisServer>) {
    script("need", &["nginx-lua"]);
    let redis = RedisServer::start();
    let proxy =
        Server::setup().nginx("nginx-lua.conf", &[("backend", &backend), ("redis", &redis.port())]);
    (proxy, Some(redis))
}

fn traefik(backend: u16) -> (Server, Option<RedisServer>) {
    let redis = RedisServer::start();
    let proxy = Server::setup()
        .template("traefik-routes.toml", &[("backend", &backend), ("redis", &redis.port())])
        .template("traefik.toml", &[])
        .start(script("tool", &["traefik"]), &["--configFile", "traefik.toml"]);
    eventually("Traefik has loaded its routes", || {
        Client::connect(proxy.address).key("big-1").get("/").status == 200
    });
    (proxy, Some(redis))
}

fn nginx_local(backend: u16) -> (Server, Option<RedisServer>) {
    (Server::setup().nginx("nginx-local.conf", &[("backend", &backend)]), None)
}

fn haproxy(backend: u16) -> (Server, Option<RedisServer>) {
    script("need", &["haproxy"]);
    let setup = Server::setup().template("haproxy.cfg", &[("backend", &backend)]);
    (setup.start("haproxy", &["-db", "-f", "haproxy.cfg"]), None)
}

/// A contestant's processes.
pub struct Running {
    pub proxy: Proxy,
    pub redis: Vec<RedisServer>,
    pub backend: Server,
    /// Whether it ever refuses a request.
    pub limits: bool,
}

pub enum Proxy {
    Weir(Gateway),
    Peer(Server),
}

impl Proxy {
    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Weir(gateway) => gateway.address,
            Self::Peer(server) => server.address,
        }
    }

    pub fn process(&self) -> &Process {
        match self {
            Self::Weir(gateway) => &gateway.process,
            Self::Peer(server) => &server.process,
        }
    }

    pub fn weir(&self) -> Option<&Gateway> {
        match self {
            Self::Weir(gateway) => Some(gateway),
            Self::Peer(_) => None,
        }
    }
}

impl Drop for Proxy {
    /// Asks Weir to stop, since an instrumented binary writes its profile as it exits.
    fn drop(&mut self) {
        if let Self::Weir(gateway) = self
            && !std::thread::panicking()
        {
            gateway.signal(Signal::SIGINT);
            gateway.wait_for_exit();
        }
    }
}
