//! The gateways, with default settings, and the load balancer's list of them.

use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use rig::{Fleet, Gateway, Metrics};

use crate::rules;

pub const GATEWAYS: usize = 6;

pub struct Gateways {
    settings: String,
    addresses: Mutex<Vec<SocketAddr>>,
    state: Mutex<State>,
}

struct State {
    fleet: Fleet,
    departed: Vec<Departed>,
    rules_edition: u64,
}

/// What is known of a gateway that was stopped.
pub struct Departed {
    pub metrics: Metrics,
    pub lost_debts: bool,
}

impl Gateways {
    pub fn start(upstream: SocketAddr, redis_urls: Vec<String>) -> Self {
        let redis = format!("redis.urls = {redis_urls:?}");
        let fleet = Fleet::start(GATEWAYS, &rules::text(0), upstream, &redis);
        fleet.wait_for_redis();
        Self {
            settings: format!(
                "{redis}\nupstreams.api.servers = ['{upstream}']\nfleet.size = {GATEWAYS}"
            ),
            addresses: Mutex::new(fleet.addresses()),
            state: Mutex::new(State { fleet, departed: Vec::new(), rules_edition: 0 }),
        }
    }

    pub fn address(&self, place: usize) -> SocketAddr {
        self.addresses.lock()[place]
    }

    pub fn reload_rules(&self) {
        let mut state = self.state.lock();
        state.rules_edition += 1;
        let text = rules::text(state.rules_edition);
        state.fleet.gateways.iter().for_each(|gateway| gateway.write("rules.toml", &text));
    }

    /// Replaces one gateway as a rolling deployment does: start another, move the traffic, SIGTERM.
    pub fn restart(&self, place: usize) {
        let mut state = self.state.lock();
        let successor =
            Gateway::with_rules(&rules::text(state.rules_edition)).settings(&self.settings).start();
        self.addresses.lock()[place] = successor.address;
        let mut old = std::mem::replace(&mut state.fleet.gateways[place], successor);
        // A client that has just looked up the old address is still to send its request there.
        std::thread::sleep(Duration::from_millis(500));
        let metrics = old.metrics();
        assert!(old.stop().success());
        state
            .departed
            .push(Departed { metrics, lost_debts: old.log().contains("never reached Redis") });
    }

    pub fn into_parts(self) -> (Fleet, Vec<Departed>) {
        let State { fleet, departed, .. } = self.state.into_inner();
        (fleet, departed)
    }
}
