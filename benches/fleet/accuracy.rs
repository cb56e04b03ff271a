//! Floods of every shape, beside clients that keep within their limits.

use rig::RedisCluster;
use rig::promises::{Row, percent};
use weir::algorithm::Algorithm::{FixedWindow, Gcra, RollingWindow, SlidingLog, SlidingWindow};
use weir::algorithm::Quota;

use crate::deployment::{Deployment, GATEWAYS, SHARDS};
use crate::limit::{self, admitted_exactly, describe, per_minute, per_second};
use crate::traffic::Spread::{Moving, Over};
use crate::traffic::{self, Answer, KeyLoad, Request, costing, in_bursts, steady};

const RUN: std::ops::Range<f64> = 0.0..75.0;

struct Sender {
    quota: Quota,
    shape: String,
    plan: Vec<Request>,
    parallel: usize,
}

fn rate(quota: &Quota) -> f64 {
    quota.limit() as f64 / quota.period().duration().as_secs_f64()
}

fn floods() -> Vec<Sender> {
    let mut floods = Vec::new();
    let mut add = |quota, shape: &str, parallel, plan| {
        floods.push(Sender { quota, shape: shape.into(), plan, parallel });
    };
    let flood = |quota: Quota, spread| steady(2.0 * rate(&quota), RUN, spread);
    // Too small to be tallied on fifty gateways, so each request goes to Redis.
    for algorithm in [Gcra, RollingWindow, FixedWindow, SlidingWindow, SlidingLog] {
        let quota = per_minute(algorithm, 1000);
        add(quota, "steady on all", 1, flood(quota, Over(GATEWAYS)));
        add(quota, "parallel on all", 10, in_bursts(2.0, flood(quota, Over(GATEWAYS))));
        add(quota, "with pauses on one", 2, in_bursts(5.0, flood(quota, Over(1))));
    }
    for algorithm in [Gcra, RollingWindow] {
        let quota = per_minute(algorithm, 6000);
        add(quota, "steady on three", 1, flood(quota, Over(3)));
        add(quota, "moving", 1, flood(quota, Moving));
        add(quota, "with pauses on five", 5, in_bursts(2.0, flood(quota, Over(5))));
        add(
            quota,
            "at cost 10 on all",
            1,
            costing(10, steady(rate(&quota) / 5.0, RUN, Over(GATEWAYS))),
        );
    }
    let quota = per_second(RollingWindow, 200);
    add(quota, "steady on five", 2, flood(quota, Over(5)));
    floods
}

fn paced() -> Vec<Sender> {
    let quotas = [Gcra, RollingWindow]
        .map(|algorithm| [1000, 6000].map(|limit| per_minute(algorithm, limit)));
    let spreads = [("spread", Over(GATEWAYS)), ("pinned", Over(1)), ("moving", Moving)];
    let senders = quotas.as_flattened().iter().flat_map(|&quota| {
        spreads.map(|(shape, spread)| Sender {
            quota,
            shape: shape.into(),
            plan: steady(0.9 * rate(&quota), RUN, spread),
            parallel: 1,
        })
    });
    senders.collect()
}

pub fn run() -> Vec<Row> {
    let floods = floods();
    let flood_count = floods.len();
    let senders = floods.into_iter().chain(paced()).enumerate();
    let (labels, loads): (Vec<_>, Vec<_>) = senders
        .map(|(index, Sender { quota, shape, plan, parallel })| {
            let label = format!("{}, {shape}", describe(&quota));
            ((quota, label), KeyLoad { key: limit::key(index), plan, parallel })
        })
        .unzip();
    let rules = limit::rules(per_minute(Gcra, 1000), labels.iter().map(|(quota, _)| *quota));
    let deployment = Deployment::start(GATEWAYS, RedisCluster::start(SHARDS), &rules);
    let answers = traffic::send(&deployment.fleet.addresses(), &loads, |_| {});

    let load: f64 = answers.iter().map(|answers| traffic::rate(answers)).sum();
    let conditions =
        format!("{load:.0} requests a second, {:.2}% by fallback", deployment.fallback_share());
    let results: Vec<_> = labels
        .iter()
        .zip(&answers)
        .map(|((quota, label), answers)| (quota, &label[..], &answers[..]))
        .collect();
    let (floods, paced) = results.split_at(flood_count);
    vec![flood_row(floods, &conditions), paced_row(paced)]
}

fn flood_row(floods: &[(&Quota, &str, &[Answer])], conditions: &str) -> Row {
    let (mut most, mut least, mut errors) = (0.0_f64, f64::MAX, 0);
    for (quota, label, answers) in floods {
        let peak = percent(traffic::peak(answers, quota.period().duration()), quota.worst_case());
        let served = percent(traffic::admitted(answers), admitted_exactly(**quota, answers));
        eprintln!("  {label}: {peak:.1}% of the worst case, {served:.1}% of an exact counter");
        (most, least, errors) =
            (most.max(peak), least.min(served), errors + traffic::errors(answers));
    }
    Row {
        case: format!(
            "{} floods: steady, parallel or with pauses; on one gateway, some or all",
            floods.len()
        ),
        promise: "at most 103% of the algorithm's worst case; at least 98% of what one exact counter admits",
        measured: format!(
            "at most {most:.1}%; at least {least:.1}%; {errors} errors ({conditions})"
        ),
        holds: most <= 103.0 && least >= 98.0 && errors == 0,
    }
}

fn paced_row(paced: &[(&Quota, &str, &[Answer])]) -> Row {
    let (mut sent, mut refused) = (0, 0);
    for (_, label, answers) in paced {
        let failed = traffic::refused(answers) + traffic::errors(answers);
        eprintln!("  {label} at 90%: {failed} of {} refused", answers.len());
        (sent, refused) = (sent + answers.len(), refused + failed);
    }
    Row {
        case: format!("{} clients at 90% of their rate: spread, pinned or moving", paced.len()),
        promise: "never refused",
        measured: format!("{refused} of {sent} refused"),
        holds: refused == 0,
    }
}
