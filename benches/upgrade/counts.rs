//! Counts that one version makes and the other goes on with. The upstream is the judge.

use std::sync::Arc;
use std::thread;

use parking_lot::RwLock;
use rig::promises::Row;
use rig::{Client, Gateway, RedisCluster, RedisServer, Reply, Upstream, eventually};

use crate::version::DIRECTIONS;
use crate::version::Version::{self, New, Old};

/// Each kind of count: a name, which is also its client's key, and a limit of `N`. The periods are
/// so long that nothing is earned back during a run.
const KINDS: [(&str, &str); 7] = [
    ("gcra", "{ rate = 'N/30d', burst = N }"),
    ("token_bucket", "{ rate = 'N/30d', burst = N, algorithm = 'token_bucket' }"),
    ("rolling_window", "{ rate = 'N/30d', algorithm = 'rolling_window' }"),
    ("fixed_window", "{ rate = 'N/30d', algorithm = 'fixed_window' }"),
    ("sliding_window", "{ rate = 'N/30d', algorithm = 'sliding_window' }"),
    ("sliding_log", "{ rate = 'N/30d', algorithm = 'sliding_log' }"),
    ("month", "'N/month'"),
];

fn rules(limit: usize) -> String {
    let customer = |(name, text): (&str, &str)| {
        let text = text.replace('N', &limit.to_string());
        format!("customers.{name} = {{ keys = ['{name}'], limits.only = {text} }}\n")
    };
    format!("plans.default.unlimited = true\n{}", KINDS.map(customer).concat())
}

/// Sends requests whose path is their key, by which [`served`] knows them.
fn send(gateway: &Gateway, key: &str, count: usize) {
    gateway.client().key(key).statuses(&format!("/{key}"), count);
}

fn served(upstream: &Upstream) -> [usize; KINDS.len()] {
    let received = upstream.received();
    KINDS.map(|(key, _)| received.iter().filter(|request| &request.target[1..] == key).count())
}

fn by_kind(counts: [usize; KINDS.len()]) -> String {
    let named = KINDS.iter().zip(counts).map(|((name, _), count)| format!("`{name}` {count}"));
    named.collect::<Vec<_>>().join(", ")
}

fn decisions(gateway: &Gateway, label: (&str, &str)) -> u64 {
    gateway.metrics().count("weir_decisions_total", &[label])
}

pub fn carried_over() -> Vec<Row> {
    let rows = DIRECTIONS.map(|(writer, reader)| {
        [exact_counts, hot_keys, leaky_bucket, slots].map(|case| case(writer, reader))
    });
    rows.into_iter().flatten().collect()
}

/// The writer spends part of each limit and stops, and the reader is asked for all of it. Returns
/// what the reader admitted, and how many of the writer's decisions came from a tally.
fn hand_over(
    (writer, reader): (Version, Version),
    spent: usize,
    limit: usize,
) -> ([usize; KINDS.len()], u64) {
    let (redis, rules) = (RedisServer::start(), rules(limit));
    let [before, after] = [(); 2].map(|()| Upstream::start());
    let mut writer = writer.start(&rules, &redis.url(), &before);
    let reader = reader.start(&rules, &redis.url(), &after);
    KINDS.iter().for_each(|(key, _)| send(&writer, key, spent));
    assert_eq!(served(&before), [spent; KINDS.len()]);
    let tallied = decisions(&writer, ("source", "tally"));
    // Stopping hands back the tokens that its tallies hold.
    assert!(writer.stop().success());
    KINDS.iter().for_each(|(key, _)| send(&reader, key, limit));
    (served(&after), tallied)
}

/// A limit this small is never tallied.
fn exact_counts(writer: Version, reader: Version) -> Row {
    let (admitted, _) = hand_over((writer, reader), 7, 20);
    Row {
        case: format!("7 of 20 spent through {writer}, then {reader} is asked for 20"),
        promise: "13 pass",
        measured: by_kind(admitted),
        holds: admitted == [13; KINDS.len()],
    }
}

fn hot_keys(writer: Version, reader: Version) -> Row {
    let (admitted, tallied) = hand_over((writer, reader), 200, 500);
    Row {
        case: format!("Hot keys: 200 of 500 spent through {writer}, then {reader} is asked"),
        promise: "300 pass",
        measured: format!("{}; {tallied} had been tallied", by_kind(admitted)),
        holds: admitted == [300; KINDS.len()] && tallied > 0,
    }
}

/// It delays requests, so it is shown with a queue that one request fills.
fn leaky_bucket(writer: Version, reader: Version) -> Row {
    let rules = "keys.unknown = 'trust'
        plans.anonymous.unlimited = true
        plans.default.limits.only = { rate = '1/hour', algorithm = 'leaky_bucket', burst = 1 }";
    let (redis, upstream) = (RedisServer::start(), Upstream::start());
    let gateways = [writer, reader].map(|version| version.start(rules, &redis.url(), &upstream));
    let statuses = [(0, "spent"), (1, "spent"), (1, "fresh")]
        .map(|(gateway, key)| gateways[gateway].client().key(key).get("/").status);
    Row {
        case: format!(
            "A `leaky_bucket` filled through {writer}; {reader} gets it, and another key"
        ),
        promise: "200, then 429 and 200",
        measured: format!("{statuses:?}"),
        holds: statuses == [200, 429, 200] && upstream.count() == 2,
    }
}

fn slots(writer: Version, reader: Version) -> Row {
    let rules = "plans.default.limits.only.concurrent = 5";
    let (redis, pause) = (RedisServer::start(), Arc::new(RwLock::new(())));
    let (paused, shared) = (pause.write(), pause.clone());
    let upstream = Upstream::answering(move |_| {
        drop(shared.read());
        Reply::ok()
    });
    let gateways = [writer, reader].map(|version| version.start(rules, &redis.url(), &upstream));
    let mut waiting = Vec::new();
    let admitted = [(&gateways[0], 3), (&gateways[1], 5)].map(|(gateway, requests)| {
        let before = upstream.count();
        for _ in 0..requests {
            let mut client = gateway.client();
            client.send("GET", "/", b"").unwrap();
            waiting.push(client);
        }
        eventually("each request is refused or with the upstream", || {
            upstream.count() - before + decisions(gateway, ("outcome", "refused")) as usize
                == requests
        });
        upstream.count() - before
    });
    drop(paused);
    Row {
        case: format!("3 of 5 concurrency slots held through {writer}; {reader} is asked for 5"),
        promise: "2 pass",
        measured: format!("{} held, {} passed", admitted[0], admitted[1]),
        holds: admitted == [3, 2],
    }
}

pub fn half_upgraded_fleet() -> Vec<Row> {
    const LIMIT: usize = 1000;
    let (redis, upstream, rules) = (RedisCluster::start(3), Upstream::start(), rules(LIMIT));
    let fleet = [Old, New, Old, New].map(|version| version.start(&rules, &redis.url(), &upstream));
    thread::scope(|scope| {
        for (key, _) in KINDS {
            let mut clients: [Client; 4] =
                fleet.each_ref().map(|gateway| gateway.client().key(key));
            scope.spawn(move || {
                for request in 0..2 * LIMIT {
                    clients[request % clients.len()].get(&format!("/{key}"));
                }
            });
        }
    });
    let served = served(&upstream);
    let tallied = fleet.each_ref().map(|gateway| decisions(gateway, ("source", "tally")));
    vec![Row {
        case: "Two gateways of each version on a cluster, asked for twice a limit of 1,000".into(),
        promise: "the upstream serves 980 to 1,030",
        measured: format!("{}; tallied by each gateway: {tallied:?}", by_kind(served)),
        holds: served.iter().all(|count| (980..=1030).contains(count)) && !tallied.contains(&0),
    }]
}
