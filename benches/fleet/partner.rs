//! One key at its full 8,000 a second over the whole fleet, and then as fast as the machine goes.

use std::time::Duration;

use rig::RedisCluster;
use rig::promises::{Row, percent};
use weir::algorithm::Algorithm::Gcra;
use weir::clock;

use crate::deployment::{Deployment, GATEWAYS, SHARDS};
use crate::limit::{self, per_minute};
use crate::traffic::{self, KeyLoad, Spread, steady};

const STEADY: f64 = 15.0;
const FLOOD: usize = 900_000;
/// Seconds at the start of the flood over which calls are counted. It lasts longer, below 45,000 a second.
const FLOOD_SAMPLE: f64 = 20.0;

pub fn run() -> Vec<Row> {
    let quota = per_minute(Gcra, 480_000);
    let deployment =
        Deployment::start(GATEWAYS, RedisCluster::start(SHARDS), &limit::rules(quota, [quota]));
    let everywhere = Spread::Over(GATEWAYS);
    let mut plan = steady(8000.0, 0.0..STEADY, everywhere);
    let steady_requests = plan.len();
    plan.extend(steady(FLOOD as f64, STEADY..STEADY + 1.0, everywhere));

    // Only the limiter uses EVALSHA. The key is on the shard that has had the most calls.
    let calls =
        || deployment.cluster.primaries.iter().map(|node| node.calls_of("evalsha")).max().unwrap();
    let mut samples = Vec::new();
    let loads = [KeyLoad { key: limit::key(0), plan, parallel: 33 }];
    let answers = traffic::send(&deployment.fleet.addresses(), &loads, |start| {
        // A key takes a moment to be found hot.
        for second in [3.0, STEADY, STEADY + FLOOD_SAMPLE] {
            traffic::sleep_until(start, second);
            samples.push((clock::now(), calls()));
        }
    });
    let [steady_calls, flood_calls] = [0, 1].map(|phase| {
        let ((from, before), (to, after)) = (samples[phase], samples[phase + 1]);
        (after - before) as f64 / to.since(from).as_secs_f64()
    });

    let answers = &answers[0];
    let (steady, flood) = answers.split_at(steady_requests);
    // A fast machine is done within the minute, and the bucket has then earned less than its limit.
    let lasted = Duration::from_secs_f64(answers.len() as f64 / traffic::rate(answers));
    let span = lasted.min(Duration::from_secs(60));
    let most = quota.capacity() + (quota.limit() as f64 * span.as_secs_f64() / 60.0) as u64;
    let over = percent(traffic::peak(answers, span), most) - 100.0;
    let (refused, errors) = (traffic::refused(flood), traffic::errors(answers));
    vec![Row {
        case: "8,000 a second on a key of 480,000/minute, burst 48,000, then a flood".into(),
        promise: "at most 550 Redis calls a second; at most 0.17% over",
        measured: format!(
            "{steady_calls:.0} calls a second at {:.0} requests, {flood_calls:.0} at {:.0}; \
             {over:+.2}% with {refused} refused; {errors} errors",
            traffic::rate(steady),
            traffic::rate(flood),
        ),
        // A flood that the limit never stopped shows nothing.
        holds: steady_calls.max(flood_calls) <= 550.0 && over <= 0.17 && refused > 0 && errors == 0,
    }]
}
