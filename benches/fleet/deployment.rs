//! The processes of one scenario: a cluster, an upstream, and gateways with default settings.

use std::process::Command;

use rig::promises::percent;
use rig::{Fleet, RedisCluster, Server, output_of};

pub const GATEWAYS: usize = 50;
pub const SHARDS: usize = 5;

pub struct Deployment {
    pub fleet: Fleet,
    pub cluster: RedisCluster,
    _upstream: Server,
}

impl Deployment {
    pub fn start(gateways: usize, cluster: RedisCluster, rules: &str) -> Self {
        let upstream = Server::backend();
        let settings = format!("redis.urls = {:?}", cluster.urls());
        let start = || Fleet::start(gateways, rules, upstream.address, &settings);
        let fleet = if gateways > 1 { at_low_priority(start) } else { start() };
        fleet.wait_for_redis();
        Self { fleet, cluster, _upstream: upstream }
    }

    /// Of all decisions so far, those made without the key's own shard, in percent.
    pub fn fallback_share(&self) -> f64 {
        percent(
            self.fleet.decisions_from("stand_in") + self.fleet.decisions_from("fallback"),
            self.fleet.count("weir_decisions_total", &[]),
        )
    }
}

/// Runs `start` so that the threads and processes it starts give way to Redis, which in a real
/// fleet would not be queueing with fifty gateways and their clients for a processor.
pub fn at_low_priority<T: Send>(start: impl FnOnce() -> T + Send) -> T {
    let lowered = || {
        let thread = nix::unistd::gettid().to_string();
        output_of(Command::new("renice").args(["-n", "15", "-p", &thread]));
        start()
    };
    std::thread::scope(|scope| scope.spawn(lowered).join().unwrap())
}
