//! Several gateways that share their rules and one Redis.

use std::net::SocketAddr;

use super::{Gateway, eventually};

pub struct Fleet {
    pub gateways: Vec<Gateway>,
}

impl Fleet {
    /// `settings` is TOML for weir.toml, with its `[redis]` table.
    pub fn start(size: usize, rules: &str, upstream: SocketAddr, settings: &str) -> Self {
        let start = |_| {
            Gateway::with_rules(rules)
                .settings(&format!("upstreams.api.servers = ['{upstream}']\nfleet.size = {size}"))
                .settings(settings)
                .start()
        };
        Self { gateways: (0..size).map(start).collect() }
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.gateways.iter().map(|gateway| gateway.address).collect()
    }

    /// A metric, summed over the gateways.
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.gateways.iter().map(|gateway| gateway.metrics().count(name, labels)).sum()
    }

    pub fn decisions_from(&self, source: &str) -> u64 {
        self.count("weir_decisions_total", &[("source", source)])
    }

    /// How many breakers are open, over all gateways and shards.
    pub fn open_breakers(&self) -> u64 {
        self.count("weir_redis_breaker_open", &[])
    }

    /// Calls to Redis that got no reply for this `cause`.
    pub fn failed_calls(&self, cause: &str) -> u64 {
        self.count("weir_redis_failures_total", &[("cause", cause)])
    }

    /// Waits until Redis has heard of all that was served, and no gateway holds tokens.
    #[track_caller]
    pub fn wait_until_settled(&self) {
        for gateway in &self.gateways {
            eventually("a gateway has settled with Redis", || {
                let metrics = gateway.metrics();
                let unsettled = ["weir_redis_breaker_open", "weir_debts", "weir_hot_keys"];
                unsettled.iter().all(|gauge| metrics.count(gauge, &[]) == 0)
            });
        }
    }

    /// Waits until every gateway knows Redis's shards and sends requests to all of them.
    #[track_caller]
    pub fn wait_for_redis(&self) {
        for gateway in &self.gateways {
            eventually("a gateway counts in Redis", || {
                let metrics = gateway.metrics();
                metrics.count("weir_redis_shards", &[]) > 0
                    && metrics.count("weir_redis_breaker_open", &[]) == 0
            });
        }
    }
}
