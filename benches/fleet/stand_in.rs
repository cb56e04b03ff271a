//! One shard of five fails under clients of every limit, cost and spread, and a stand-in holds them.

use std::num::NonZeroU32;
use std::ops::Range;

use rig::promises::{Drift, Row};
use rig::{RedisCluster, RedisServer, wait_for};
use weir::algorithm::Algorithm::{Gcra, RollingWindow};
use weir::algorithm::{Period, Quota};

use crate::deployment::{Deployment, GATEWAYS, SHARDS};
use crate::limit::{self, describe};
use crate::shard::{FAULTS, FAULTY, Fault, Waits, shard_of};
use crate::traffic::Spread::{self, Moving, Over};
use crate::traffic::{self, Answer, KeyLoad, Request, steady};

// The timeline of each fault, in seconds. The outage lasts for over two of the shorter periods.
const SPENDING: Range<f64> = 8.0..10.0;
const FAILS: f64 = 11.0;
const RETURNS: f64 = 35.0;
const END: f64 = 47.0;

/// A limit, its period in seconds, the cost of a request, and a flood's requests a second.
const SHAPES: [(u64, u32, u64, f64); 8] = [
    (1000, 60, 1, 30.0),
    (100, 10, 1, 25.0),
    (1000, 60, 200, 10.0),
    (1000, 10, 200, 10.0),
    (1000, 60, 600, 10.0),
    (1000, 10, 600, 10.0),
    (5, 60, 1, 10.0),
    (5, 10, 1, 10.0),
];

/// A route with one limit for each client.
#[derive(Clone, Copy)]
struct Route {
    number: usize,
    quota: Quota,
    cost: u64,
    flood_rate: f64,
}

impl Route {
    fn all() -> Vec<Self> {
        let pairs =
            [RollingWindow, Gcra].into_iter().flat_map(|it| SHAPES.map(|shape| (it, shape)));
        let route = |(number, (algorithm, (limit, seconds, cost, flood_rate))): (
            _,
            (_, (u64, _, u64, _)),
        )| {
            let period = Period::Seconds(NonZeroU32::new(seconds).unwrap());
            // The default burst, or the least that lets a request through.
            let burst = (algorithm == Gcra).then(|| cost.max(limit.div_ceil(10)));
            let quota = Quota::new(algorithm, limit, period, burst).unwrap();
            Self { number, quota, cost, flood_rate }
        };
        pairs.enumerate().map(route).collect()
    }

    fn rules(&self) -> String {
        let Self { number, quota, cost, .. } = self;
        format!(
            "routes.r{number} = {{ path = '/cost/{cost}/{number}', cost = {cost}, \
             limits.only = {{ {}, counts = 'cost' }} }}\n",
            limit::settings(quota)
        )
    }

    fn steady(&self, rate: f64, seconds: Range<f64>, spread: Spread) -> Vec<Request> {
        let mut plan = traffic::costing(self.cost, steady(rate, seconds, spread));
        plan.iter_mut().for_each(|request| request.route = self.number);
        plan
    }

    /// So many requests within two seconds, on one connection.
    fn at_once(&self, requests: u64, start: f64) -> Vec<Request> {
        self.steady(requests as f64 / 2.0, start..start + 2.0, Over(1))
    }

    fn floods(&self) -> Vec<(&'static str, Vec<Request>)> {
        let after_spending = |spread| {
            let mut plan = self.at_once(self.quota.capacity() / self.cost, SPENDING.start);
            plan.extend(self.steady(self.flood_rate, FAILS..END, spread));
            plan
        };
        vec![
            ("spends all, then floods one", after_spending(Over(1))),
            ("spends all, then floods on the move", after_spending(Moving)),
            ("spends all, then floods all", after_spending(Over(GATEWAYS))),
            ("floods all throughout", self.steady(self.flood_rate, 0.0..END, Over(GATEWAYS))),
        ]
    }

    /// Clients that ask for as many whole requests as fit in half the limit.
    fn modest_clients(&self) -> Vec<(&'static str, Vec<Request>)> {
        let half = self.quota.limit() / 2 / self.cost;
        // A rolling window counts a slice until all of it has left, which costs up to 2%.
        let rate = 0.97 * half as f64 / self.quota.period().duration().as_secs_f64();
        let mut clients = vec![
            ("steady on all", self.steady(rate, 0.0..END, Over(GATEWAYS))),
            ("new, steady on one connection", self.steady(rate, FAILS..END, Over(1))),
        ];
        if self.quota.algorithm() == RollingWindow {
            clients.push(("new, all at once on one connection", self.at_once(half, FAILS + 1.0)));
        }
        clients.retain(|(_, plan)| !plan.is_empty());
        clients
    }

    /// One and a half times the limit, rounded up to a whole request.
    fn bound(&self) -> u64 {
        (3 * self.quota.limit()).div_ceil(2 * self.cost) * self.cost
    }
}

struct Client {
    route: Route,
    label: String,
    is_modest: bool,
}

pub fn run() -> Vec<Row> {
    let routes = Route::all();
    let rules = "keys.unknown = 'trust'
        plans.anonymous.unlimited = true
        plans.default.limits.month = { rate = '1000000/month', counts = 'requests' }\n"
        .to_owned()
        + &String::from_iter(routes.iter().map(Route::rules));
    let cluster = RedisCluster::behind_relays(SHARDS);
    cluster.primaries.iter().for_each(RedisServer::keep_data);
    let mut deployment = Deployment::start(GATEWAYS, cluster, &rules);
    FAULTS
        .iter()
        .enumerate()
        .flat_map(|(round, fault)| through(&mut deployment, &routes, round, fault))
        .collect()
}

/// A fresh set of clients, all counted on the faulty shard.
fn clients(cluster: &RedisCluster, routes: &[Route], round: usize) -> (Vec<Client>, Vec<KeyLoad>) {
    let keys = (0..).map(|number| format!("key-{round}-{number}"));
    let keys = keys.filter(|key| shard_of(cluster, key) == FAULTY);
    let plans = routes.iter().flat_map(|&route| {
        let kinds = [(false, route.floods()), (true, route.modest_clients())];
        kinds.into_iter().flat_map(move |(is_modest, plans)| {
            plans.into_iter().map(move |(name, plan)| {
                let label = format!("{} at cost {}, {name}", describe(&route.quota), route.cost);
                (Client { route, label, is_modest }, plan)
            })
        })
    });
    plans
        .zip(keys)
        .map(|((client, plan), key)| (client, KeyLoad { key, plan, parallel: 1 }))
        .unzip()
}

fn through(deployment: &mut Deployment, routes: &[Route], round: usize, fault: &Fault) -> [Row; 4] {
    let (clients, loads) = clients(&deployment.cluster, routes, round);
    let timeouts_before = deployment.fleet.failed_calls("timeout");
    let mut waits_before = Waits::default();
    let answers = traffic::send(&deployment.fleet.addresses(), &loads, |start| {
        traffic::sleep_until(start, SPENDING.end + 0.3);
        waits_before = Waits::so_far(deployment);
        traffic::sleep_until(start, FAILS);
        (fault.begin)(&mut deployment.cluster);
        traffic::sleep_until(start, RETURNS);
        (fault.end)(&mut deployment.cluster);
    });
    let waits = Waits::so_far(deployment).since(waits_before);
    deployment.fleet.wait_until_settled();
    // The metric also counts an open breaker's probes, which are thousands and charge no client.
    let timeouts = (deployment.fleet.failed_calls("timeout") - timeouts_before).min(waits.over_5ms);

    // Only the upstream answers 200.
    let mut drift = Drift::default();
    for (load, answers) in loads.iter().zip(&answers) {
        let gateway = &deployment.fleet.gateways[0];
        let charged = wait_for("Redis answers", || gateway.charged(&load.key, "month"));
        drift.add(answers.iter().filter(|answer| answer.status == 200).count() as u64, charged);
    }
    let errors = traffic::errors(&answers.concat());
    let case = format!("One shard {} for {} s", fault.name, RETURNS - FAILS);
    let results = Vec::from_iter(clients.iter().zip(answers.iter().map(Vec::as_slice)));
    [
        worst_period_row(&case, &results),
        modest_row(&case, &results),
        Row {
            case: format!("{case}; every request"),
            promise: "no 5xx; no wait beyond two timeouts",
            measured: format!(
                "{errors} 5xx; {} of {} over 10 ms; {} decided with no shard",
                waits.over_10ms, waits.all, waits.fallback
            ),
            holds: errors == 0 && waits.over_10ms == 0,
        },
        Row {
            case: format!("{case}; monthly counts after its return"),
            promise: "what was served, apart from calls that timed out",
            measured: format!("{drift}; at most {timeouts} requests' calls timed out"),
            holds: drift.overcharged + drift.undercharged <= timeouts,
        },
    ]
}

fn worst_period_row(case: &str, results: &[(&Client, &[Answer])]) -> Row {
    let peaks = results.iter().map(|(Client { route, label, .. }, answers)| {
        (traffic::peak(answers, route.quota.period().duration()), route.bound(), label)
    });
    let over = peaks.clone().filter(|(peak, bound, _)| peak > bound);
    let over = over
        .inspect(|(peak, bound, label)| eprintln!("  {case}: {label}: {peak}, over {bound}"))
        .count();
    let (peak, bound, label) = peaks.max_by(|a, b| (a.0 * b.1).cmp(&(b.0 * a.1))).unwrap();
    Row {
        case: format!("{case}; {} clients of every limit, cost and spread", results.len()),
        promise: "at most 1.5 x the limit in any period, rounded up to a whole request",
        measured: format!("{over} over; the worst had {peak} where {bound} may pass ({label})"),
        holds: over == 0,
    }
}

fn modest_row(case: &str, results: &[(&Client, &[Answer])]) -> Row {
    let (mut clients, mut sent, mut refused) = (0, 0, 0);
    for (Client { label, .. }, answers) in results.iter().filter(|(client, _)| client.is_modest) {
        let refusals = traffic::refused(answers);
        if refusals > 0 {
            eprintln!("  {case}: {label}: {refusals} of {} refused", answers.len());
        }
        (clients, sent, refused) = (clients + 1, sent + answers.len(), refused + refusals);
    }
    Row {
        case: format!("{case}; {clients} clients within half their limit, old and new"),
        promise: "never refused",
        measured: format!("{refused} of {sent} refused"),
        holds: refused == 0,
    }
}
