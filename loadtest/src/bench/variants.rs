//! Weir beside itself: what threads, a cluster, each algorithm and large rules cost.

use std::fmt::Display;

use super::contestants::{Contestant, Weir};
use super::cost::{self, Cost};
use super::report::{self, row};
use super::rules::Rules;
use super::schedule::Schedule;
use super::wrk::{HOT, MANY, ROUTES, Workload};
use crate::cores::Cores;

/// Measures the entries, and prints all that was measured.
fn compare<const N: usize>(
    schedule: &Schedule,
    title: &str,
    entries: [(impl Display, Weir, Workload); N],
) -> Vec<Vec<Cost>> {
    let entries = entries.map(|(name, weir, workload)| (name, (Contestant::Weir(weir), workload)));
    let costs = cost::measure_all(schedule, &entries);
    report::breakdown(title, entries.map(|(name, _)| name), &costs);
    costs
}

pub fn threads(schedule: &Schedule, weir: &Weir) {
    // Two threads on one core would never contend, so every entry gets both cores.
    let entries = [(MANY, 1), (MANY, 2), (HOT, 1), (HOT, 2)].map(|(workload, threads)| {
        let weir = Weir { threads, cores: Cores::BOTH, ..weir.clone() };
        (format!("`{workload}`, threads = {threads}"), weir, workload)
    });
    let costs = compare(schedule, "Worker threads, per request", entries);
    for (workload, pair) in [MANY, HOT].iter().zip(costs.chunks(2)) {
        report::increase(&format!("A second thread on `{workload}`"), &pair[0], &pair[1], 15.0);
    }
}

pub fn cluster(schedule: &Schedule, weir: &Weir) {
    let kinds = [("one server", None), ("cluster of 1", Some(1)), ("cluster of 5", Some(5))];
    let entries = kinds.map(|(name, shards)| (name, Weir { shards, ..weir.clone() }, MANY));
    compare(schedule, "`many` by kind of Redis, per request", entries);
}

pub fn sizing(schedule: &Schedule, weir: &Weir) {
    let shard_config = include_str!("../../../deploy/redis/redis.conf");
    let deployed = Weir { shards: Some(1), shard_config, ..weir.clone() };
    let monthly = deployed.with_rules(Rules { has_quota: true, ..weir.rules });
    let in_flight = |connections| Workload { connections, ..MANY };
    let entries = [
        ("1 in flight", deployed.clone(), in_flight(1)),
        ("8 in flight", deployed.clone(), in_flight(8)),
        ("64 in flight", deployed, in_flight(64)),
        ("8, with a monthly quota too", monthly, in_flight(8)),
    ];
    compare(schedule, "`many` on a persistent shard, per request", entries);
}

pub fn algorithms(schedule: &Schedule, weir: &Weir) {
    const ALGORITHMS: [&str; 7] = [
        "gcra",
        "token_bucket",
        "leaky_bucket",
        "rolling_window",
        "fixed_window",
        "sliding_window",
        "sliding_log",
    ];
    // Only one busy key builds up the state that a large limit allows.
    const CASES: [(&str, &str, Workload); 3] = [
        ("100/minute, `many`", "100/minute", MANY),
        ("10,000,000/minute, `many`", "10000000/minute", MANY),
        ("10,000,000/minute, `hot`", "10000000/minute", HOT),
    ];
    // A case's algorithms run one after another, since they are what is compared.
    let entries = CASES.map(|(case, rate, workload)| {
        ALGORITHMS.map(|algorithm| {
            let contestant = Contestant::Weir(weir.limited_by(algorithm, rate));
            (format!("{algorithm} {case}"), (contestant, workload))
        })
    });
    let costs = cost::measure_all(schedule, entries.as_flattened());
    let (by_case, _) = costs.as_chunks::<{ ALGORITHMS.len() }>();

    let rows = ALGORITHMS
        .iter()
        .enumerate()
        .map(|(at, algorithm)| (algorithm, by_case.iter().map(move |costs| &costs[at])));
    report::totals(row("Algorithm", CASES.map(|(case, ..)| case)), rows);
    for ((case, ..), [gcra, _, _, rolling, ..]) in CASES.iter().zip(by_case) {
        report::increase(&format!("`rolling_window` over `gcra` at {case}"), gcra, rolling, 15.0);
    }
}

pub fn scale(schedule: &Schedule, weir: &Weir) {
    // Each request has a key and an address. Rules that lack the key count the address, so both
    // entries have 100,000 clients and give Redis the same work.
    let small = Rules { ordinary_keys: 0, big_keys: 2, ..Rules::STANDARD };
    let large = Rules { ordinary_keys: 100_000, extra_routes: 10_000, ..small };
    let entries = [("the example's routes", small), ("10,000 routes, 100,000 customers", large)]
        .map(|(name, rules)| (name, Weir { rules, is_behind_proxy: true, ..weir.clone() }, ROUTES));
    let costs = compare(schedule, "The same requests under small and large rules", entries);
    report::increase("Large rules", &costs[0], &costs[1], 10.0);
}
