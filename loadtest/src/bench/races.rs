//! Weir beside nginx with Lua, where a fleet's traffic or Redis differs from that of `peers`.

use super::contestants::{Contestant, NginxLua, Store, Weir};
use super::cost::{self, Cost};
use super::report::{self, row};
use super::rules::Rules;
use super::schedule::Schedule;
use super::workload::{FLEET, MANY, RECONNECT, Workload};
use crate::figures::median;

pub struct Race {
    workload: Workload,
    /// Weir's. It keeps as many counters as the peer.
    store: Store,
    peer: NginxLua,
    /// How many times Weir's CPU the peer must take: in all, and in Redis alone.
    target: f64,
    redis_target: Option<f64>,
}

const ONE_LIMIT: Race = Race {
    workload: FLEET,
    store: Store::PersistentShard,
    peer: NginxLua { store: Store::PersistentShard, has_quota: false },
    target: 1.4,
    redis_target: Some(1.25),
};

pub const IN_A_FLEET: [(&str, Race); 2] = [
    ("fleet", ONE_LIMIT),
    ("fleet-quota", Race { peer: NginxLua { has_quota: true, ..ONE_LIMIT.peer }, ..ONE_LIMIT }),
];

pub const ON_FIVE_SHARDS: [(&str, Race); 1] =
    [("five-shards", flat_out(MANY, Store::Cluster(5), 1.8))];
pub const RECONNECTING: [(&str, Race); 1] =
    [("reconnect", flat_out(RECONNECT, Store::Server, 1.6))];

const fn flat_out(workload: Workload, store: Store, target: f64) -> Race {
    Race { workload, store, peer: NginxLua::STANDARD, target, redis_target: None }
}

pub fn run(schedule: &Schedule, builds: &[(&str, Weir)], races: &[(&str, Race)]) {
    let mut entries = Vec::new();
    for (name, Race { workload, store, peer, .. }) in races {
        entries.push((format!("{name} nginx-lua"), (Contestant::NginxLua(*peer), *workload)));
        for (build, weir) in builds {
            let rules = Rules { has_quota: peer.has_quota, ..weir.rules };
            let weir = Weir { store: *store, rules, ..weir.clone() };
            entries.push((format!("{name} {build}"), (Contestant::Weir(weir), *workload)));
        }
    }
    let costs = cost::measure_all(schedule, &entries);

    let names = Vec::from_iter(builds.iter().map(|(build, _)| *build));
    let mut rows = Vec::new();
    for ((name, race), costs) in races.iter().zip(costs.chunks(1 + builds.len())) {
        let title = format!("`{name}`, per request");
        report::breakdown(&title, ["nginx-lua"].iter().chain(&names), costs);
        for (at, (build, runs)) in names.iter().zip(&costs[1..]).enumerate() {
            let ratio = |part, figure: fn(&Cost) -> f64, target: Option<f64>| {
                let ratio = median(costs[0].iter().map(figure)) / median(runs.iter().map(figure));
                schedule.targets.at_least(
                    &format!("{name} {part}"),
                    ratio,
                    target.filter(|_| at == 0),
                )
            };
            let ratios = [
                ratio("in all", Cost::total_us, Some(race.target)),
                ratio("on the proxy", |run| run.proxy_us, None),
                ratio("on Redis", |run| run.redis_us, race.redis_target),
            ];
            rows.push(row(format!("`{name}`, {build}"), ratios));
        }
    }
    let header = row("", ["In all", "Proxy alone", "Redis alone"]);
    report::table("nginx + Lua's CPU per request, as a multiple of Weir's", header, rows);
}
