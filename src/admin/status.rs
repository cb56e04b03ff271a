//! What the status page shows.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use super::api::Api;
use super::fleet::FleetReport;
use crate::admission::Totals;
use crate::clock;
use crate::fleet::Member;
use crate::limiter;
use crate::ops::{Refused, most_refused};
use crate::rules::Rules;

const RANKING_SPAN: Duration = Duration::from_secs(300);
const HOT_KEYS_SHOWN: usize = 8;
/// Short, so that the page still loads while Redis is slow.
const REDIS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Status")]
pub struct StatusReport {
    /// The gateway that answered.
    gateway: Member,
    /// Whether counts are in Redis, rather than in this gateway's memory.
    shared: bool,
    /// This gateway's decisions in each of the last 121 seconds, oldest first.
    traffic: Vec<Totals>,
    /// The busiest of the keys that this gateway serves from a local tally.
    hot_keys: Vec<HotKeyReport>,
    /// Across the fleet, in the last five minutes or 2,000 events. Null if Redis did not answer.
    most_refused: Option<Vec<Refused>>,
    /// Null if Redis did not answer.
    fleet: Option<FleetReport>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "HotKey")]
struct HotKeyReport {
    /// Null unless the rules list the client: of any other, a gateway keeps only the digest.
    client: Option<String>,
    digest: String,
    limit: Arc<str>,
    requests_per_second: u64,
    tokens_held: u64,
}

pub(super) async fn read(api: &Api) -> StatusReport {
    let (most_refused, fleet) = tokio::join!(
        timeout(REDIS_TIMEOUT, most_refused(&api.ops.history, clock::wall() - RANKING_SPAN)),
        timeout(REDIS_TIMEOUT, api.fleet()),
    );
    let mut hot_keys = api.ops.limiter.stats().hot_keys;
    hot_keys.sort_by_key(|key| Reverse(key.requests_per_second));
    hot_keys.truncate(HOT_KEYS_SHOWN);
    let rules = api.ops.rules.load();
    StatusReport {
        gateway: (api.member)(),
        shared: api.ops.redis.is_some(),
        traffic: api.traffic.per_second(),
        hot_keys: hot_keys.into_iter().map(|key| HotKeyReport::named(key, &rules)).collect(),
        most_refused: most_refused.ok().and_then(Result::ok),
        fleet: fleet.ok().and_then(Result::ok),
    }
}

impl HotKeyReport {
    fn named(key: limiter::HotKey, rules: &Rules) -> Self {
        let limiter::HotKey { subject, limit, requests_per_second, tokens_held } = key;
        let digest = hex::encode(subject.0);
        let client = rules.accounts.by_subject(subject).map(|account| match account.customer {
            Some(name) => format!("customer:{name}"),
            None => format!("key:{digest}"),
        });
        Self { client, digest, limit, requests_per_second, tokens_held }
    }
}
