//! Six real gateways on three shards with replicas, under every feature and a seeded schedule of
//! faults: `make soak`.
//!
//! Judges the run by what the upstream received, prints each promise beside what was measured, and
//! fails if one is broken.
#![allow(clippy::unwrap_used, reason = "a panic is how a run fails")]

mod faults;
mod gateways;
mod judge;
mod record;
mod rules;
mod traffic;

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use fastrand::Rng;
use rig::{RedisCluster, promises};

use crate::faults::Schedule;
use crate::gateways::Gateways;

const SHARDS: usize = 3;
/// The last fault begins this long before the traffic ends, so that it is over, and a slot whose
/// release a failover lost has outlived its lease. A slot still held after that has leaked.
const CALM: Duration = Duration::from_secs(20);

#[derive(Parser)]
struct Options {
    /// How long the clients send
    #[arg(long, default_value_t = 1200, value_parser = clap::value_parser!(u64).range(60..))]
    seconds: u64,
    /// Chooses the faults, their times and the clients' requests
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Cargo adds this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let Options { seconds, seed, .. } = Options::parse();
    let mut rng = Rng::with_seed(seed);
    let (upstream, mut cluster) = (record::upstream(), RedisCluster::with_replicas(SHARDS));
    let gateways = Gateways::start(upstream.address, cluster.urls());
    let clients = traffic::clients();

    let start = Instant::now();
    let end = start + Duration::from_secs(seconds);
    let mut schedule = || Schedule { start, end: end - CALM, rng: rng.fork() };
    let (for_redis, for_gateways) = (schedule(), schedule());
    let mut served = Vec::new();
    let (answers, mut faults) = thread::scope(|scope| {
        let faults = [
            scope.spawn(|| faults::of_redis(for_redis, &mut cluster, &clients)),
            scope.spawn(|| faults::of_gateways(for_gateways, &gateways)),
        ];
        let answers = scope.spawn(|| traffic::send(&clients, &gateways, end, rng));
        while !answers.is_finished() {
            thread::sleep(Duration::from_secs(1));
            served.extend(record::take(&upstream));
        }
        (answers.join().unwrap(), faults.map(|thread| thread.join().unwrap()).concat())
    });
    served.extend(record::take(&upstream));
    served.sort_by_key(|request| request.at);
    faults.sort_unstable();

    println!("\n{seconds} s with seed {seed}");
    let (fleet, departed) = gateways.into_parts();
    let run = judge::Run { clients, served, answers, faults, fleet, departed };
    promises::report(&run.rows())
}
