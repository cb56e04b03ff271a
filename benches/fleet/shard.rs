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

pub const FAULTY: usize = 2;
const LIMIT: u64 = 1_000_000;

pub struct Fault {
    pub name: &'static str,
    pub begin: fn(&mut RedisCluster),
    pub end: fn(&mut RedisCluster),
}

pub const FAULTS: [Fault; 3] = [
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

/// The index of the primary that counts a key.
pub fn shard_of(cluster: &RedisCluster, key: &str) -> usize {
    cluster.first_owner(slot_of(Subject::listed_key(key).unwrap()))
}

/// What the gateways have measured of the decisions that asked Redis.
#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub all: u64,
    over_1ms: u64,
    /// The default timeout: every request whose call timed out is among these.
    pub over_5ms: u64,
    pub over_10ms: u64,
    stand_in: u64,
    pub fallback: u64,
    /// As the clients saw it.
    errors: usize,
}

impl Waits {
    pub fn so_far(deployment: &Deployment) -> Self {
        let scrapes: Vec<_> =
            deployment.fleet.gateways.iter().map(|gateway| gateway.metrics()).collect();
        let count = |name, labels: &[_]| -> u64 {
            scrapes.iter().map(|scrape| scrape.count(name, labels)).sum()
        };
        let within = |seconds| count("weir_decision_duration_seconds_bucket", &[("le", seconds)]);
        let from = |source| count("weir_decisions_total", &[("source", source)]);
        Self {
            all: within("+Inf"),
            over_1ms: within("+Inf") - within("0.001"),
            over_5ms: within("+Inf") - within("0.005"),
            over_10ms: within("+Inf") - within("0.01"),
            stand_in: from("stand_in"),
            fallback: from("fallback"),
            errors: 0,
        }
    }

    pub fn since(self, before: Self) -> Self {
        Self {
            all: self.all - before.all,
            over_1ms: self.over_1ms - before.over_1ms,
            over_5ms: self.over_5ms - before.over_5ms,
            over_10ms: self.over_10ms - before.over_10ms,
            stand_in: self.stand_in - before.stand_in,
            fallback: self.fallback - before.fallback,
            errors: self.errors - before.errors,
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
        Self {
            errors: traffic::errors(&answers.concat()),
            ..Self::so_far(deployment).since(before)
        }
    }
}

pub fn run() -> Vec<Row> {
    let rules = limit::rules(per_minute(RollingWindow, LIMIT), []);
    let mut deployment = Deployment::start(GATEWAYS, RedisCluster::behind_relays(SHARDS), &rules);
    let (faulty, healthy): (Vec<_>, Vec<_>) = (0..50)
        .map(|number| format!("key-{number}"))
        .partition(|key| shard_of(&deployment.cluster, key) == FAULTY);

    let (mut rows, mut returns) = (Vec::new(), Vec::new());
    for Fault { name, begin, end } in FAULTS {
        let onset = Waits::during(&mut deployment, &faulty, begin);
        let open = deployment.fleet.open_breakers();
        let later = Waits::during(&mut deployment, &faulty, |_| {});
        let others = Waits::during(&mut deployment, &healthy, |_| {});
        let errors = onset.errors + later.errors + others.errors;
        let on_redis = 100.0 - percent(others.stand_in + others.fallback, others.all);
        rows.push(Row {
            case: format!("One shard {name}"),
            promise: "no 5xx; no request waits on it over 10 ms; none waits on it once the \
                      breaker is open; other shards' keys stay on Redis",
            measured: format!(
                "{errors} 5xx; {} of {} over 10 ms; with {open} breakers open, {} of {} \
                 over 5 ms and {} over 1 ms; \
                 {on_redis:.2}% on Redis",
                onset.over_10ms, onset.all, later.over_5ms, later.all, later.over_1ms,
            ),
            // Waiting for this shard takes the whole 5 ms timeout, so a quicker decision asked only
            // the stand-in.
            holds: errors == 0
                && onset.over_10ms == 0
                && open == GATEWAYS as u64
                && later.over_5ms == 0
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

/// Seconds until every gateway counts in Redis again. A stand-in grants at most half the
/// limit in these first seconds, so a larger `RateLimit-Remaining` tells.
fn time_until_shared(clients: &mut [Client]) -> f64 {
    let began = Instant::now();
    for client in clients {
        eventually("counts are shared", || {
            client.get("/").number("RateLimit-Remaining") > LIMIT / 2
        });
    }
    began.elapsed().as_secs_f64()
}
