//! The memory that a client takes in Redis.

use std::thread;
use std::time::Duration;

use super::contestants::{Store, Weir};
use super::report::{self, row};
use super::schedule::{Run, Schedule};
use super::workload::{Load, WALK};
use crate::figures::{grouped, median};

/// As in `conf/wrk.lua`. They fill Redis's hash tables to the same degree as a million do.
const CLIENTS: u64 = 250_000;
const GCRA_TARGET_BYTES: f64 = 160.0;

pub fn run(schedule: &Schedule, weir: &Weir) {
    let cases = [
        ("gcra", "one server", Store::Server),
        ("gcra", "cluster", Store::Cluster(1)),
        ("rolling_window", "one server", Store::Server),
        ("rolling_window", "cluster", Store::Cluster(1)),
    ];
    // A slow rate keeps every key alive until it has been measured.
    let entries = cases.map(|(algorithm, redis, store)| {
        (format!("{algorithm} {redis}"), Weir { store, ..weir.limited_by(algorithm, "200/day") })
    });
    let results = schedule.run_rounds(1, &entries, bytes_per_client);
    let rows = cases.iter().zip(results).map(|(&(algorithm, redis, _), runs)| {
        let bytes = median(runs);
        let mut cell = bytes.to_string();
        if algorithm == "gcra" {
            let is_met = bytes <= GCRA_TARGET_BYTES;
            cell =
                format!("{cell} {}", schedule.targets.judge("memory", GCRA_TARGET_BYTES, is_met));
        }
        row(format!("`{algorithm}`"), [redis, &cell])
    });
    let title = format!("Bytes of Redis per client, over {} clients", grouped(CLIENTS));
    report::table(&title, row("Algorithm", ["Redis", "Bytes"]), rows);
}

fn bytes_per_client(weir: &Weir) -> Run<f64> {
    let running = weir.start();
    let redis = &running.redis[0];
    let (empty, mut sent) = (redis.used_bytes(), 0);
    while sent < CLIENTS {
        // This workload walks through the keys in order, from its seed.
        let Load { requests, refused, .. } = WALK.send(running.proxy.address(), 1, sent)?;
        if refused > 0 || requests == 0 {
            return Err(format!("{refused} of {requests} requests were refused"));
        }
        sent += requests;
    }
    // Redis finishes moving into its larger hash tables while idle.
    thread::sleep(Duration::from_secs(3));
    let keys: u64 = redis.run(&["DBSIZE"]);
    if keys < CLIENTS * 99 / 100 {
        return Err(format!("Redis holds {keys} keys"));
    }
    Ok(((redis.used_bytes() - empty) / CLIENTS as f64).round())
}
