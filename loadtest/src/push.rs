//! Times `weir rules push` on three gateways: `make push-test`.

use std::process::ExitCode;
use std::time::Instant;

use rig::{Gateway, RedisCluster, RedisServer, Server, eventually, output_of};

use crate::figures::grouped;
use crate::gateway;

const GATEWAYS: usize = 3;
const PROMISED_SECONDS: f64 = 2.0;

#[derive(clap::Args)]
pub struct Options {
    /// Rows in the key file
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,
}

fn rules(per_hour: u32) -> String {
    format!(
        "plans.default.limits.hourly = '1000/hour'
         customers.acme = {{ keys = ['ak_acme'], limits.hourly = '{per_hour}/hour' }}"
    )
}

pub fn run(options: &Options) -> ExitCode {
    let (redis, backend) = (RedisCluster::start(3).primaries, Server::backend());
    let fleet = [(); GATEWAYS].map(|()| {
        let setup = gateway::setup(&rules(1), &backend, &redis, 1);
        gateway::start(setup.settings("rules.source = 'redis'"))
    });
    let slowest = change_a_limit(&fleet);
    push_key_files(&fleet, &redis, options.rows);
    if slowest <= PROMISED_SECONDS { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Publishes versions 1 to 3, and returns the seconds that the slower change took.
fn change_a_limit(fleet: &[Gateway]) -> f64 {
    let answers = |status| move |it: &Gateway| it.client().key("ak_acme").get("/").status == status;
    seconds_until(fleet, push(&fleet[0], &rules(1)), runs_version(1));
    seconds_until(fleet, Instant::now(), answers(429));

    let raised = seconds_until(fleet, push(&fleet[0], &rules(1000)), answers(200));
    let rolled_back = seconds_until(fleet, rules_command(&fleet[0], &["rollback"]), answers(429));
    println!("A raised limit frees the customer on all {GATEWAYS} in {raised:.2} s");
    println!("A rollback binds it again in {rolled_back:.2} s");
    raised.max(rolled_back)
}

fn push_key_files(fleet: &[Gateway], redis: &[RedisServer], rows: u64) {
    let row = |number| format!("ak_{:032x},customer-{number},default\n", fastrand::u128(..));
    let keys: String = (0..rows).map(row).collect();
    let used_bytes = || redis.iter().map(RedisServer::used_bytes).sum::<f64>();
    for (version, what, new_row) in [
        (4, format!("{} rows", grouped(rows)), ""),
        (5, "One more row".into(), "ak_new,newcomer,default\n"),
    ] {
        fleet[0].write("keys.csv", format!("key,customer,plan\n{new_row}{keys}"));
        for node in redis {
            node.set("latency-tracking-info-percentiles", "100");
            node.run::<()>(&["CONFIG", "RESETSTAT"]);
        }
        let before = used_bytes();
        let started = push(&fleet[0], &format!("keys.file = 'keys.csv'\n{}", rules(1)));
        let pushing = started.elapsed().as_secs_f64();
        let rollout = seconds_until(fleet, Instant::now(), runs_version(version));
        println!(
            "{what}: the push takes {pushing:.1} s, and is in force {rollout:.1} s later; \
             Redis grows by {:.1} MB; its slowest command takes {:.1} ms",
            (used_bytes() - before) / 1e6,
            redis.iter().map(slowest_command_ms).fold(0.0, f64::max),
        );
    }
}

/// Returns when the command started.
fn push(gateway: &Gateway, rules: &str) -> Instant {
    gateway.write("next.toml", rules);
    rules_command(gateway, &["push", gateway.path("next.toml").to_str().unwrap()])
}

/// Runs `weir rules` to its end, and returns when it started.
fn rules_command(gateway: &Gateway, arguments: &[&str]) -> Instant {
    let mut command = gateway.command(&[&["rules"], arguments].concat());
    let started = Instant::now();
    output_of(&mut command);
    started
}

fn runs_version(version: u64) -> impl Fn(&Gateway) -> bool {
    move |gateway| gateway.metrics().count("weir_rules_version", &[]) == version
}

fn seconds_until(fleet: &[Gateway], since: Instant, holds: impl Fn(&Gateway) -> bool) -> f64 {
    fleet.iter().for_each(|gateway| eventually("a gateway takes the rules", || holds(gateway)));
    since.elapsed().as_secs_f64()
}

/// Since its statistics were reset. A Redis that is waiting for a core counts that time too.
fn slowest_command_ms(node: &RedisServer) -> f64 {
    let report = node.info("latencystats");
    let micros = report.lines().filter_map(|line| line.split_once("p100="));
    micros.map(|(_, micros)| micros.parse::<f64>().unwrap()).fold(0.0, f64::max) / 1000.0
}
