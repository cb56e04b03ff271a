//! Limits written once, for the gateways' rules and for the exact counter that they are held to.

use std::sync::Arc;

use weir::algorithm::{Algorithm, Period, Quota};
use weir::classify::{Charge, Subject};
use weir::limiter::Local;
use weir::rules::Limit;

use crate::traffic::Answer;

/// The costs that have a route, at `/cost/N`. Other paths cost 1.
pub const COSTS: [u64; 4] = [10, 20, 25, 100];

pub fn per_minute(algorithm: Algorithm, limit: u64) -> Quota {
    Quota::new(algorithm, limit, Period::MINUTE, None).unwrap()
}

pub fn per_second(algorithm: Algorithm, limit: u64) -> Quota {
    Quota::new(algorithm, limit, Period::SECOND, None).unwrap()
}

fn rate(quota: &Quota) -> String {
    format!("{}/{}s", quota.limit(), quota.period().duration().as_secs())
}

pub fn describe(quota: &Quota) -> String {
    format!("{} {}", quota.algorithm().name(), rate(quota))
}

/// The inside of a limit's table in the rules.
pub fn settings(quota: &Quota) -> String {
    let burst = quota.burst().map_or(String::new(), |burst| format!(", burst = {burst}"));
    format!("rate = '{}', algorithm = '{}'{burst}", rate(quota), quota.algorithm().name())
}

/// The key of the client at `index` in [`rules`].
pub fn key(index: usize) -> String {
    format!("client-{index}")
}

/// A customer for each quota. Any other key has `default`.
pub fn rules(default: Quota, quotas: impl IntoIterator<Item = Quota>) -> String {
    let table = |quota| format!("{{ {} }}", settings(&quota));
    let mut rules = format!(
        "keys.unknown = 'trust'\nroutes.api.path = '/'\nplans.default.limits.only = {}\n",
        table(default)
    );
    for cost in COSTS {
        rules += &format!("routes.cost{cost} = {{ path = '/cost/{cost}', cost = {cost} }}\n");
    }
    for (index, quota) in quotas.into_iter().enumerate() {
        let (key, limit) = (key(index), table(quota));
        rules += &format!("customers.c{index} = {{ keys = ['{key}'], limits.only = {limit} }}\n");
    }
    rules
}

/// What one counter, asked at the same times, would have admitted.
pub fn admitted_exactly(quota: Quota, answers: &[Answer]) -> u64 {
    let (counter, limit) = (Local::new(), Arc::new(Limit::new("", "", quota)));
    let admits = |answer: &&Answer| {
        let charge = Charge { limit: limit.clone(), subject: Subject([0; 12]), cost: answer.cost };
        counter.allow(&[charge], answer.at()).is_allowed()
    };
    answers.iter().filter(admits).map(|answer| answer.cost).sum()
}
