//! One gateway, driven by wrk as hard as the machine allows.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rig::promises::Row;
use rig::{Fleet, Process, RedisCluster, RedisServer};
use weir::algorithm::Algorithm::{Gcra, RollingWindow};

use crate::deployment::{Deployment, SHARDS};
use crate::limit::{self, per_minute};

const MEGABYTE: u64 = 1_000_000;

/// With a large limit for the first customer and a small one for the second.
fn one_gateway() -> Deployment {
    let customers = [per_minute(Gcra, 480_000), per_minute(RollingWindow, 1000)];
    Deployment::start(
        1,
        RedisCluster::start(SHARDS),
        &limit::rules(per_minute(Gcra, 1000), customers),
    )
}

/// Floods the gateway until it is dropped.
fn wrk(fleet: &Fleet, connections: u32, arguments: &[&str]) -> Process {
    let mut command = Command::new("wrk");
    command.args(["--threads", "1", "--duration", "30m", "--timeout", "30s"]);
    command.args(["--connections", &connections.to_string(), &fleet.gateways[0].url("/")]);
    Process::spawn(command.args(arguments).stdout(Stdio::null()))
}

/// Waits, without taking much of the gateway's time, until it has made `total` such decisions.
fn wait_for_decisions(fleet: &Fleet, wrk: &mut Process, labels: &[(&str, &str)], total: u64) {
    while fleet.count("weir_decisions_total", labels) < total {
        assert_eq!(wrk.exit_status(), None, "wrk ended early");
        sleep(Duration::from_millis(250));
    }
}

/// Sends requests from new clients until the gateway has made `total` decisions in all.
pub fn send_new_clients(fleet: &Fleet, connections: u32, total: u64) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/fleet/clients.lua");
    let mut wrk = wrk(fleet, connections, &["--script", script, "--", &total.to_string()]);
    wait_for_decisions(fleet, &mut wrk, &[], total);
}

pub fn script_calls() -> Vec<Row> {
    let deployment = one_gateway();
    let flood = |customer| {
        wrk(&deployment.fleet, 64, &["--header", &format!("X-Api-Key: {}", limit::key(customer))])
    };
    let refused = || deployment.fleet.count("weir_decisions_total", &[("outcome", "refused")]);
    let until_refused = |wrk: &mut Process| {
        wait_for_decisions(&deployment.fleet, wrk, &[("outcome", "refused")], refused() + 1);
    };
    // Heartbeats and probes are counted too.
    let calls_a_second = |during: &mut dyn FnMut()| {
        let (before, began) = (deployment.cluster.script_calls(), Instant::now());
        during();
        (deployment.cluster.script_calls() - before) as f64 / began.elapsed().as_secs_f64()
    };
    let a_while = &mut || sleep(Duration::from_secs(10));

    let mut hot = flood(0);
    sleep(Duration::from_millis(250));
    let (before, after) =
        (calls_a_second(&mut || until_refused(&mut hot)), calls_a_second(a_while));
    drop(hot);
    sleep(Duration::from_millis(250));
    let mut spent = flood(1);
    until_refused(&mut spent);
    let when_spent = calls_a_second(a_while);
    vec![
        Row {
            case: "A fleet of one; a flooded key of 480,000/minute, burst 48,000".into(),
            promise: "at most 50 script calls a second, before and after its burst runs out",
            measured: format!("{before:.0} before, {after:.0} after"),
            holds: before.max(after) <= 50.0,
        },
        Row {
            case: "A fleet of one; a spent key of 1,000/minute, flooded".into(),
            promise: "at most 15 script calls a second",
            measured: format!("{when_spent:.1}"),
            holds: when_spent <= 15.0,
        },
    ]
}

pub fn saturation() -> Vec<Row> {
    const REQUESTS: u64 = 500_000;
    let (deployment, began) = (one_gateway(), Instant::now());
    send_new_clients(&deployment.fleet, 1000, REQUESTS);
    let rate = REQUESTS as f64 / began.elapsed().as_secs_f64();
    let (share, opened) = (
        deployment.fallback_share(),
        deployment.fleet.count("weir_redis_breaker_openings_total", &[]),
    );
    vec![Row {
        case: "A gateway saturated by 1,000 connections, Redis healthy, default settings".into(),
        promise: "under 0.1% of decisions from the fallback",
        measured: format!("{share:.3}% at {rate:.0} requests a second; {opened} breakers opened"),
        holds: share < 0.1 && opened == 0,
    }]
}

pub fn ten_million_clients() -> Vec<Row> {
    let deployment = one_gateway();
    let mut peaks = Vec::new();
    for millions in 1..=10 {
        // A gateway remembers most about the clients that it admits on its own.
        if millions == 5 {
            deployment.cluster.primaries.iter().for_each(RedisServer::freeze);
        }
        send_new_clients(&deployment.fleet, 64, millions * 1_000_000);
        peaks.push(deployment.fleet.gateways[0].peak_memory() / MEGABYTE);
        eprintln!("  {millions} million: {} MB", peaks[peaks.len() - 1]);
    }
    deployment.cluster.primaries.iter().for_each(RedisServer::thaw);
    let thawed = Instant::now();
    deployment.fleet.wait_for_redis();
    let resumed = thawed.elapsed().as_secs_f64();
    let [two, four, seven, ten] = [2, 4, 7, 10].map(|millions| peaks[millions - 1]);
    vec![Row {
        case: "Ten million distinct clients through one gateway, the last six with Redis frozen"
            .into(),
        promise: "resident memory flat, at most 150 MB",
        measured: format!(
            "at most {two}, {four}, {seven} and {ten} MB after 2, 4, 7 and 10 million; counting in Redis {resumed:.1} s after the thaw"
        ),
        holds: ten <= 150 && ten * 10 <= seven * 11,
    }]
}
