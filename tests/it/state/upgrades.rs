//! Counts without Redis, while two processes serve at once.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::RwLock;

use super::{LONG, passed, start_again};
use crate::support::{Client, Gateway, RedisServer, Reply, Upstream, binary, eventually};

fn start(rules: &str, upstream: &Upstream) -> Gateway {
    Gateway::with_rules(rules).upstream(upstream).settings("threads = 2\npid_file = 'pid'").start()
}

fn signal_the_latest(gateway: &Gateway, signal: Signal) {
    kill(Pid::from_raw(gateway.read("pid").trim().parse().unwrap()), signal).unwrap();
}

fn upgrade(gateway: &Gateway) {
    let takeovers = || gateway.log().matches("has taken over the sockets").count();
    let before = takeovers();
    signal_the_latest(gateway, Signal::SIGUSR2);
    eventually("a new process has taken over", || takeovers() > before);
}

fn wait_for_stops(gateway: &Gateway, processes: usize) {
    eventually("they have stopped", || gateway.log().matches("stopped").count() == processes);
}

#[test]
fn upgrades_under_load_neither_lose_nor_double_a_count() {
    let upstream = Upstream::start();
    let rules = "routes.long = { path = '/long', limits.l = { rate = '1000000/day', algorithm = 'rolling_window' } }
                 plans.default.limits.short = { rate = '1000000/hour', algorithm = 'rolling_window' }
                 headers.style = ['ietf']";
    let (gateway, is_done) = (start(rules, &upstream), AtomicBool::new(false));
    thread::scope(|scope| {
        let load = || {
            let mut client = Client::connect(gateway.address);
            while !is_done.load(Relaxed) {
                if client.get("/long").header("Connection") == Some("close") {
                    client = Client::connect(gateway.address);
                }
            }
        };
        let upgrades = scope.spawn(|| {
            for _ in 0..3 {
                let enough = upstream.count() + 50;
                eventually("requests are served", || upstream.count() > enough);
                upgrade(&gateway);
            }
        });
        (0..4).for_each(|_| _ = scope.spawn(load));
        let upgraded = upgrades.join();
        is_done.store(true, Relaxed);
        upgraded.unwrap();
    });
    signal_the_latest(&gateway, Signal::SIGTERM);
    wait_for_stops(&gateway, 4);
    assert!(!gateway.log().contains("WARN"), "{}", gateway.log());

    let response = start_again(&gateway).get("/long");
    let (limits, left) = (response.header("RateLimit").unwrap(), 1_000_000 - upstream.count());
    assert_eq!(limits.matches(&format!(";r={left};")).count(), 2, "{limits}: {left} are left");
}

#[test]
fn a_draining_process_has_no_budget_of_its_own_and_its_refunds_arrive() {
    let gate = Arc::new(RwLock::new(()));
    let (upstream_gate, closed) = (gate.clone(), gate.write());
    let upstream = Upstream::answering(move |request| {
        let fails = request.target == "/fail";
        fails.then(|| upstream_gate.read());
        Reply::status(if fails { 500 } else { 200 })
    });
    let rules = "plans.default.limits.l = { rate = '10/hour', algorithm = 'sliding_log', refund = ['5xx'] }";
    let gateway = Gateway::with_rules(rules).upstream(&upstream);
    let gateway = gateway.settings("pid_file = 'pid'\nhttp.header_timeout = '1h'").start();
    // The oldest process has half a head from one client, and another's request in flight.
    let (mut late, mut failing) = (gateway.client(), gateway.client());
    late.write("GET / HTTP/1.1\r\n").unwrap();
    failing.send("GET", "/fail", b"").unwrap();
    eventually("it is in flight", || upstream.count() == 1);
    upgrade(&gateway);
    upgrade(&gateway);

    // A connection each, since a process that has just begun to drain closes those that it accepted.
    assert_eq!((0..20).filter(|_| gateway.get("/").status == 200).count(), 9);
    assert_eq!(late.raw("Host: a\r\n\r\n").status, 429);
    // The newest process must wait for the refund, though it has no connection of its own.
    signal_the_latest(&gateway, Signal::SIGTERM);
    gateway.wait_for_log("stopping");
    drop(closed);
    assert_eq!(failing.receive().unwrap().status, 500);
    drop((late, failing));
    wait_for_stops(&gateway, 3);
    assert_eq!(passed(&start_again(&gateway), "/", 20), 1);
}

#[test]
fn the_directory_stays_held_through_a_failed_upgrade_and_a_good_one() {
    let upstream = Upstream::start();
    let gateway = start(LONG, &upstream);
    assert_eq!(passed(&gateway, "/", 30), 30);
    gateway.write("rules.toml", "[");
    gateway.signal(Signal::SIGUSR2);
    gateway.wait_for_log("the upgrade failed");
    gateway.write("rules.toml", LONG);
    assert!(start_again(&gateway).log().contains("another gateway holds it"));
    assert_eq!(passed(&gateway, "/", 30), 30);

    gateway.signal(Signal::SIGUSR2);
    wait_for_stops(&gateway, 1);
    eventually("it saves", || gateway.metrics().count("weir_state_saving", &[]) == 1);
    assert!(start_again(&gateway).log().contains("another gateway holds it"));
    assert_eq!(passed(&gateway, "/", 101), 40);
}

#[test]
fn the_directory_passes_to_and_from_a_process_that_counts_in_redis() {
    let (upstream, redis) = (Upstream::start(), RedisServer::start());
    let mut gateway = start(LONG, &upstream);
    let without_redis = gateway.read("weir.toml");
    assert_eq!(passed(&gateway, "/", 60), 60);
    gateway.change_settings(&format!("redis.urls = ['{}']", redis.url()));
    upgrade(&gateway);
    eventually("it saves", || gateway.path("weir.state/fleet.json").exists());
    gateway.write("weir.toml", without_redis);
    upgrade(&gateway);
    wait_for_stops(&gateway, 2);
    assert_eq!(passed(&gateway, "/", 101), 40);
    assert!(!gateway.log().contains("cannot keep state"), "{}", gateway.log());
}

#[test]
fn a_successor_that_dies_in_the_handover_leaves_the_old_process_counting_and_saving() {
    let (upstream, folder) = (Upstream::start(), tempfile::tempdir().unwrap());
    let program = folder.path().join("weir");
    symlink(binary(), &program).unwrap();
    let mut gateway = Gateway::with_rules(LONG).binary(&program).upstream(&upstream).start();
    assert_eq!(passed(&gateway, "/", 30), 30);

    // The new binary is a shell, which takes `run` for the name of its script. That asks for the
    // counts, and ends once the directory is unlocked.
    fs::remove_file(&program).unwrap();
    symlink("/bin/sh", &program).unwrap();
    gateway.write("run", "printf C >&0; until [ -e released ]; do sleep 0.01; done");
    eventually("it saves", || gateway.metrics().count("weir_state_saving", &[]) == 1);
    gateway.signal(Signal::SIGUSR2);
    eventually("the directory is unlocked", || {
        gateway.metrics().count("weir_state_saving", &[]) == 0 || gateway.log().contains("failed")
    });
    gateway.write("released", "");
    gateway.wait_for_log("the upgrade failed");

    assert_eq!(passed(&gateway, "/", 30), 30);
    assert!(start_again(&gateway).log().contains("another gateway holds it"));
    gateway.stop();
    assert_eq!(passed(&start_again(&gateway), "/", 101), 40);
}
