//! One shard of five is frozen, killed or slowed, and comes back.

use std::time::{Duration, Instant};

use rig::promises::{Row, percent};
use rig::{Client, RedisCluster, eventually};
use weir::algorithm::Algorithm::RollingWindow;
use weir::rules::Subject;
use weir::store::redis::slot_of;

use crate::deployment::{Deployment, GATEWAYS, SHARDS};
use crate::limit::{self, per_minute};
use crate::traffic::{self, KeyLoad, Spread, steady};

const FAULTY: usize = 2;
const LIMIT: u64 = 1_000_000;

struct Fault {
    name: &'static str,
    begin: fn(&mut RedisCluster),
    end: fn(&mut RedisCluster),
}

const FAULTS: [Fault; 3] = [
    Fault {
        name: "frozen",
        begin: |cluster| cluster.primaries[FAULTY].freeze(),
        end: |cluster| cluster.primaries[FAULTY].thaw(),
    },
    Fault {
        name: "killed",
        begin: |cluster| cluster.primaries[FAULTY].kill(),
        end: |cluster| cluster.restart(&[FAULTY]),
    },
    Fault {
        name: "answering in 1.5 s",
        begin: |cluster| cluster.relays[FAULTY].delay(Duration::from_millis(1500)),
        end: |cluster| cluster.relays[FAULTY].delay(Duration::ZERO),
    },
];

/// What the gateways have measured of the decisions that asked Redis.
#[derive(Clone, Copy, Default)]
struct Waits {
    all: u64,
    over_1ms: u64,
    over_10ms: u64,
    fallback: u64,
    /// As the clients saw it.
    errors: usize,
}

impl Waits {
    fn so_far(deployment: &Deployment) -> Self {
        let scrapes: Vec<_> =
            deployment.fleet.gateways.iter().map(|gateway| gateway.metrics()).collect();
        let count = |name, label| scrapes.iter().map(|scrape| scrape.count(name, &[label])).sum();
        let within = |seconds| count("weir_decision_duration_seconds_bucket", ("le", seconds));
        Self {
            all: within("+Inf"),
            over_1ms: within("+Inf") - within("0.001"),
            over_10ms: within("+Inf") - within("0.01"),
            fallback: count("weir_decisions_total", ("source", "fallback")),
            errors: 0,
        }
    }

    /// Sends 500 requests a second on `keys` for three seconds, and calls `fault` half a second in.
    fn during(deployment: &mut Deployment, keys: &[String], fault: fn(&mut RedisCluster)) -> Self {
        let plan = || steady(500.0 / keys.len() as f64, 0.0..3.0, Spread::Over(GATEWAYS));
        let loads: Vec<_> = keys
            .iter()
            .map(|key| KeyLoad { key: key.clone(), plan: plan(), parallel: 1 })
            .collect();
        let before = Self::so_far(deployment);
        let answers = traffic::send(&deployment.fleet.addresses(), &loads, |start| {
            traffic::sleep_until(start, 0.5);
            fault(&mut deployment.cluster);
        });
        let after = Self::so_far(deployment);
        Self {
            all: after.all - before.all,
            over_1ms: after.over_1ms - before.over_1ms,
            over_10ms: after.over_10ms - before.over_10ms,
            fallback: after.fallback - before.fallback,
            errors: traffic::errors(&answers.concat()),
        }
    }
}

pub fn run() -> Vec<Row> {
    let rules = limit::rules(per_minute(RollingWindow, LIMIT), []);
    let mut deployment = Deployment::start(GATEWAYS, RedisCluster::behind_relays(SHARDS), &rules);
    let slot = |key: &str| slot_of(Subject::listed_key(key).unwrap());
    let (faulty, healthy): (Vec<_>, Vec<_>) = (0..50)
        .map(|number| format!("key-{number}"))
        .partition(|key| deployment.cluster.first_owner(slot(key)) == FAULTY);

    let (mut rows, mut returns) = (Vec::new(), Vec::new());
    for Fault { name, begin, end } in FAULTS {
        let onset = Waits::during(&mut deployment, &faulty, begin);
        let open = deployment.fleet.open_breakers();
        let later = Waits::during(&mut deployment, &faulty, |_| {});
        let others = Waits::during(&mut deployment, &healthy, |_| {});
        let errors = onset.errors + later.errors + others.errors;
        let on_redis = 100.0 - percent(others.fallback, others.all);
        rows.push(Row {
            case: format!("One shard {name}"),
            promise: "no 5xx; no request waits on it over 10 ms; none waits once the breaker is \
                      open; other shards' keys stay on Redis",
            measured: format!(
                "{errors} 5xx; {} of {} over 10 ms; with {open} breakers open, {} of {} over 1 ms; \
                 {on_redis:.2}% on Redis",
                onset.over_10ms, onset.all, later.over_1ms, later.all,
            ),
            // Waiting for this shard takes the whole 5 ms timeout, so within 1 ms there was no wait.
            holds: errors == 0
                && onset.over_10ms == 0
                && open == GATEWAYS as u64
                && later.over_1ms == 0
                && on_redis >= 99.9,
        });
        let mut clients: Vec<_> = deployment
            .fleet
            .gateways
            .iter()
            .map(|gateway| gateway.client().key(&faulty[0]))
            .collect();
        end(&mut deployment.cluster);
        returns.push((name, time_until_shared(&mut clients)));
        deployment.fleet.wait_for_redis();
    }
    let times: Vec<_> =
        returns.iter().map(|(name, time)| format!("{time:.2} s ({name})")).collect();
    rows.push(Row {
        case: "The shard returns".into(),
        promise: "shared counting on every gateway within 2 s",
        measured: times.join(", "),
        holds: returns.iter().all(|(_, time)| *time <= 2.0),
    });
    rows
}

/// Seconds until every gateway counts in Redis again. One that counts alone has only its share of
/// the limit, so a larger `RateLimit-Remaining` tells.
fn time_until_shared(clients: &mut [Client]) -> f64 {
    let began = Instant::now();
    for client in clients {
        eventually("counts are shared", || {
            client.get("/").number("RateLimit-Remaining") > LIMIT / 2
        });
    }
    began.elapsed().as_secs_f64()
}
