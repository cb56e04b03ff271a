//! All of Redis is killed for over a minute and comes back empty; later it is frozen for a while.

use std::time::Duration;

use rig::promises::Row;
use rig::{RedisCluster, RedisServer};
use weir::algorithm::Algorithm::{Gcra, RollingWindow};

use crate::deployment::{Deployment, GATEWAYS, SHARDS};
use crate::limit::{self, describe, per_minute};
use crate::traffic::Spread::Over;
use crate::traffic::{self, Answer, KeyLoad, Request, costing, steady};

const LIMIT: u64 = 1000;
/// The limit, in requests a second.
const RATE: f64 = LIMIT as f64 / 60.0;

// The timeline, in seconds. A whole period comes first, so that gateways know each client's rate.
const KILLED: f64 = 62.0;
const RESTARTED: f64 = 125.0;
const FROZEN: f64 = 145.0;
const THAWED: f64 = 155.0;
const END: f64 = 180.0;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Flooder,
    Pinned,
    ChangesSpread,
    ChangesCost,
    /// One of its requests on each gateway is already over the bound. Gateways that cannot talk
    /// must each admit a first request, so no rule can hold it.
    CostBeyondAnyRule,
}

fn clients() -> Vec<(Kind, &'static str, Vec<Request>)> {
    let flood = |seconds| steady(6.0 * RATE, seconds, Over(GATEWAYS));
    let then_spread = |mut plan: Vec<_>| {
        plan.extend(flood(KILLED..END));
        plan
    };
    let flood_at_cost = |cost| costing(cost, steady(2.0 * RATE, KILLED..END, Over(GATEWAYS)));
    let mut keeps_its_pin = then_spread(steady(RATE, 0.0..KILLED, Over(1)));
    keeps_its_pin.extend(steady(RATE, KILLED..END, Over(1)));
    keeps_its_pin.sort_by(|a, b| a.due.total_cmp(&b.due));
    vec![
        (Kind::Flooder, "floods all", flood(0.0..END)),
        (Kind::Flooder, "floods all from just before", flood(KILLED - 10.0..END)),
        (Kind::Pinned, "pinned at 40%", steady(0.4 * RATE, 0.0..END, Over(1))),
        (Kind::ChangesSpread, "pinned, then floods all as well", keeps_its_pin),
        (
            Kind::ChangesSpread,
            "on two, then floods all",
            then_spread(steady(RATE, 0.0..KILLED, Over(2))),
        ),
        (
            Kind::ChangesSpread,
            "spends all on one, then floods all",
            then_spread(steady(20.0 * RATE, KILLED - 4.0..KILLED, Over(1))),
        ),
        (Kind::ChangesCost, "floods all at cost 10", flood_at_cost(10)),
        (Kind::ChangesCost, "floods all at cost 20", flood_at_cost(20)),
        (Kind::ChangesCost, "floods all at cost 25", flood_at_cost(25)),
        (Kind::CostBeyondAnyRule, "floods all at cost 100", flood_at_cost(100)),
    ]
}

pub fn run() -> Vec<Row> {
    let quotas = [RollingWindow, Gcra].map(|algorithm| per_minute(algorithm, LIMIT));
    let all =
        quotas.iter().flat_map(|&quota| clients().into_iter().map(move |client| (quota, client)));
    let (labels, loads): (Vec<_>, Vec<_>) = all
        .enumerate()
        .map(|(index, (quota, (kind, name, plan)))| {
            (
                (quota, kind, format!("{}, {name}", describe(&quota))),
                KeyLoad { key: limit::key(index), plan, parallel: 1 },
            )
        })
        .unzip();
    let rules = limit::rules(quotas[0], labels.iter().map(|(quota, ..)| *quota));
    let mut deployment = Deployment::start(GATEWAYS, RedisCluster::start(SHARDS), &rules);
    let cluster = &mut deployment.cluster;
    let answers = traffic::send(&deployment.fleet.addresses(), &loads, |start| {
        traffic::sleep_until(start, KILLED);
        cluster.primaries.iter_mut().for_each(RedisServer::kill);
        traffic::sleep_until(start, RESTARTED);
        cluster.restart(&Vec::from_iter(0..SHARDS));
        traffic::sleep_until(start, FROZEN);
        cluster.primaries.iter().for_each(RedisServer::freeze);
        traffic::sleep_until(start, THAWED);
        cluster.primaries.iter().for_each(RedisServer::thaw);
    });

    let times_the_limit =
        |answers: &[Answer]| traffic::peak(answers, Duration::from_secs(60)) as f64 / LIMIT as f64;
    for ((.., label), answers) in labels.iter().zip(&answers) {
        let (peak, refused) = (times_the_limit(answers), traffic::refused(answers));
        eprintln!(
            "  {label}: {peak:.2} x the limit in a minute, {refused} of {} refused",
            answers.len()
        );
    }
    let of_kind =
        |wanted| labels.iter().zip(&answers).filter(move |((_, kind, _), _)| *kind == wanted);
    let worst = |kind| {
        let peaks = of_kind(kind).map(|((.., label), answers)| (times_the_limit(answers), label));
        peaks.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
    };
    let flooder = worst(Kind::Flooder).0;
    let worst_row = |kind, what| {
        let (times, label) = worst(kind);
        Row {
            case: format!("The same outage; clients that change their {what}"),
            promise: "at most 1.6 x",
            measured: format!("{times:.2} x ({label})"),
            holds: times <= 1.6,
        }
    };
    let (unbounded, unbounded_label) = worst(Kind::CostBeyondAnyRule);
    let pinned: Vec<_> = of_kind(Kind::Pinned).flat_map(|(_, answers)| answers.clone()).collect();
    let errors = traffic::errors(&answers.concat());
    vec![
        Row {
            case:
                "All of Redis gone; a unit-cost flooder spread over the fleet, limit 1,000/minute"
                    .into(),
            promise: "at most 1.25 x the limit in any minute",
            measured: format!("{flooder:.2} x; {errors} 5xx"),
            holds: flooder <= 1.25 && errors == 0,
        },
        Row {
            case: "The same outage; a client pinned to one gateway at 40% of its limit".into(),
            promise: "keeps its rate",
            measured: format!("{} of {} refused", traffic::refused(&pinned), pinned.len()),
            holds: traffic::refused(&pinned) == 0,
        },
        worst_row(Kind::ChangesSpread, "spread"),
        worst_row(Kind::ChangesCost, "costs"),
        Row::figure(
            "The same outage; a cost at which one request on each gateway is 5 x the limit",
            format!("{unbounded:.2} x ({unbounded_label})"),
        ),
    ]
}
