//! What a second region costs Redis: for a light client, and for one whose usage is exchanged.

use rig::promises::Row;
use rig::{Fleet, RedisCluster, RedisServer, Server};
use weir::algorithm::Algorithm::{Gcra, RollingWindow};
use weir::algorithm::Quota;
use weir::rules::words::grouped;

use super::{redis_settings, region_settings, wait_for_link};
use crate::deployment::SHARDS;
use crate::limit::{self, describe, per_minute};
use crate::single::send_new_clients;
use crate::traffic::{self, KeyLoad, Spread, sleep_until, steady};

/// A million, or `WEIR_LIGHT_KEYS` for a shorter run.
fn key_count() -> u64 {
    std::env::var("WEIR_LIGHT_KEYS").map_or(1_000_000, |count| count.parse().unwrap())
}

pub fn light_keys() -> Vec<Row> {
    let row = |algorithm, is_cluster| {
        let quota = per_minute(algorithm, 1000);
        // Side by side, so that both meet the same machine.
        let [alone, joined] = std::thread::scope(|scope| {
            [false, true]
                .map(|has_peer| scope.spawn(move || micros_a_key(quota, is_cluster, has_peer)))
                .map(|run| run.join().unwrap())
        });
        let more = 100.0 * (joined / alone - 1.0);
        let place = if is_cluster { "a cluster" } else { "one server" };
        Row {
            case: format!("{} light keys on {place}; {}", grouped(key_count()), describe(&quota)),
            promise: "at most 30% more Redis CPU than one region alone",
            measured: format!("{more:+.0}%: {joined:.1} against {alone:.1} µs a request"),
            holds: more <= 30.0,
        }
    };
    let on = |is_cluster| [Gcra, RollingWindow].map(|algorithm| row(algorithm, is_cluster));
    [true, false].into_iter().flat_map(on).collect()
}

fn micros_a_key(quota: Quota, is_cluster: bool, has_peer: bool) -> f64 {
    let servers =
        if is_cluster { RedisCluster::start(SHARDS).primaries } else { vec![RedisServer::start()] };
    let (peer_redis, upstream) = (RedisServer::start(), Server::backend());
    let mut settings = redis_settings(&[servers[0].url()]);
    settings.extend(has_peer.then(|| region_settings(["eu", "us"], &peer_redis.url())));
    let fleet = Fleet::start(1, &limit::rules(quota, []), upstream.address, &settings);
    fleet.wait_for_redis();
    let cpu = || -> f64 {
        let all = servers.iter().chain([&peer_redis]);
        all.map(|server| server.info_sum("cpu", &["used_cpu_sys", "used_cpu_user"])).sum()
    };
    let before = cpu();
    send_new_clients(&fleet, 64, key_count());
    (cpu() - before) * 1e6 / fleet.decisions_from("redis") as f64
}

pub fn exchanged_keys() -> Vec<Row> {
    const KEYS: usize = 100;
    const SECONDS: [f64; 2] = [5.0, 25.0];
    let (redis, peer_redis, upstream) =
        (RedisServer::start(), RedisServer::start(), Server::backend());
    let settings =
        redis_settings(&[redis.url()]) + &region_settings(["eu", "us"], &peer_redis.url());
    let rules = limit::rules(per_minute(Gcra, 1000), []);
    let fleet = Fleet::start(1, &rules, upstream.address, &settings);
    wait_for_link(&fleet);
    let load = |index| {
        let plan = steady(8.0, 0.0..SECONDS[1] + 1.0, Spread::Over(1));
        KeyLoad { key: limit::key(index), plan, parallel: 1 }
    };

    let mut samples = Vec::new();
    traffic::send(&fleet.addresses(), &Vec::from_iter((0..KEYS).map(load)), |start| {
        for second in SECONDS {
            sleep_until(start, second);
            let metrics = fleet.gateways[0].metrics();
            let for_requests = metrics.sum("weir_decisions_total", &[("source", "redis")]);
            samples.push([
                metrics.sum("weir_region_exchanges_total", &[("result", "ok")]),
                metrics.sum("weir_redis_calls_total", &[]) - for_requests,
                peer_redis.calls_of("evalsha") as f64,
                peer_redis.info_sum("stats", &["total_net_input_bytes"]),
                peer_redis.info_sum("stats", &["total_net_output_bytes"]),
            ]);
        }
    });
    let [exchanges, totals @ ..]: [f64; 5] = std::array::from_fn(|i| samples[1][i] - samples[0][i]);
    let [calls, commands, sent, received] = totals.map(|total| total / exchanges);
    let pace = exchanges / KEYS as f64 / (SECONDS[1] - SECONDS[0]);
    let keys: Vec<String> = redis.run(&["KEYS", "w1*"]);
    let outbox = keys.iter().filter_map(|key| redis.run::<Option<u64>>(&["MEMORY", "USAGE", key]));
    vec![Row {
        case: "100 keys at 8 requests a second, each exchanged".into(),
        promise: "about one exchange a key a second",
        measured: format!(
            "{pace:.2}; each is {calls:.1} calls here and {commands:.2} commands there, {sent:.0} \
             bytes out and {received:.0} back; an outbox takes {} bytes",
            outbox.max().unwrap_or(0)
        ),
        holds: (0.8..=1.5).contains(&pace),
    }]
}
