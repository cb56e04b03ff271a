//! A crowd of clients is served while Redis is dead, and each is charged when it returns.

use std::time::Instant;

use rig::promises::Row;
use rig::{Fleet, RedisServer, Server};

const CLIENTS: usize = 70_000;
const RULES: &str = "keys.unknown = 'trust'
    plans.anonymous.unlimited = true
    plans.default.limits = { day = '1000/day', month = '10000/month' }";

pub fn run() -> Vec<Row> {
    let (mut redis, upstream) = (RedisServer::start(), Server::backend());
    redis.kill();
    let fleet =
        Fleet::start(1, RULES, upstream.address, &format!("redis.urls = ['{}']", redis.url()));
    let keys = Vec::from_iter((0..CLIENTS).map(|number| format!("key-{number}")));
    let statuses = fleet.gateways[0].client().statuses_for_keys("/", &keys);
    let served = statuses.iter().filter(|status| **status == 200).count();

    redis.restart();
    let returned = Instant::now();
    fleet.wait_for_redis();
    fleet.wait_until_settled();
    let seconds = returned.elapsed().as_secs_f64();
    let (counters, dropped) = (redis.counters(), fleet.count("weir_debts_dropped_total", &[]));
    vec![Row {
        case: "70,000 clients of two limits send one request each in an outage".into(),
        promise: "all are served, and every debt reaches Redis",
        measured: format!(
            "{served} served; {counters} counters in Redis after {seconds:.1} s; {dropped} dropped"
        ),
        holds: served == CLIENTS && counters == 2 * CLIENTS && dropped == 0,
    }]
}
