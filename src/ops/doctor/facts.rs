//! Asks Redis for all that the doctor judges. It changes no count, rule or setting.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use crate::fleet::rules::{self, VersionError};
use crate::fleet::{Member, Membership, RulesInUse};
use crate::store::redis::{ClockReading, Primary, Redis, RedisError, ServerInfo, Withheld};

/// How long Redis has to say where its primaries are, and then each primary for all its answers.
const TIME_LIMIT: Duration = Duration::from_secs(5);
/// The quickest of this many readings of a clock is used.
const CLOCK_READINGS: usize = 5;

pub struct DeploymentFacts {
    pub is_behind_proxy: bool,
    pub unserved_slots: usize,
    /// Each primary's address, and what it said.
    pub shards: Vec<(String, Result<ShardFacts, RedisError>)>,
    /// The error is in words.
    pub fleet: Result<FleetFacts, String>,
}

pub struct ShardFacts {
    /// A run of the limiter's script.
    pub write: Result<(), RedisError>,
    pub missing_permissions: Result<Vec<String>, RedisError>,
    pub clock: Result<ClockReading, RedisError>,
    pub info: Result<ServerInfo, Withheld>,
    pub replicas: Result<u64, Withheld>,
    /// `None` unless there are other shards.
    pub requires_full_coverage: Option<Result<bool, Withheld>>,
}

pub struct FleetFacts {
    pub gateways: Vec<Member>,
    pub published: Option<PublishedFacts>,
}

/// The current published version of the rules.
pub struct PublishedFacts {
    pub rules: RulesInUse,
    /// Redis has all of its text.
    pub is_complete: bool,
}

pub async fn gather(redis: &Redis) -> Result<DeploymentFacts, RedisError> {
    let survey = redis.survey(TIME_LIMIT).await?;
    let has_other_shards = survey.primaries.len() > 1;
    let shards = survey.primaries.iter().map(|primary| async move {
        let facts = timeout(TIME_LIMIT, of_shard(primary, has_other_shards)).await;
        let silent = |_| Err(RedisError::timed_out(&primary.address, TIME_LIMIT));
        (primary.address.to_string(), facts.unwrap_or_else(silent))
    });
    let (shards, fleet) = tokio::join!(join_all(shards), timeout(TIME_LIMIT, of_fleet(redis)));
    Ok(DeploymentFacts {
        is_behind_proxy: survey.is_behind_proxy,
        unserved_slots: survey.unserved_slots,
        shards,
        fleet: match fleet {
            Ok(fleet) => fleet.map_err(|error| error.to_string()),
            Err(_) => Err("the shard that holds it did not answer".into()),
        },
    })
}

async fn of_shard(primary: &Primary, has_other_shards: bool) -> Result<ShardFacts, RedisError> {
    let write = match primary.probe().await {
        Err(error) if error.obstacle().is_some() => return Err(error),
        outcome => outcome,
    };
    let info = primary.info().await;
    Ok(ShardFacts {
        write,
        missing_permissions: primary.missing_permissions().await,
        clock: quickest_reading(primary).await,
        replicas: match info.as_ref().ok().and_then(|info| info.replicas) {
            Some(replicas) => Ok(replicas),
            None => primary.replicas().await,
        },
        info,
        requires_full_coverage: match has_other_shards {
            true => Some(primary.requires_full_coverage().await),
            false => None,
        },
    })
}

async fn quickest_reading(primary: &Primary) -> Result<ClockReading, RedisError> {
    let mut quickest = primary.clock().await?;
    for _ in 1..CLOCK_READINGS {
        quickest = std::cmp::min_by_key(quickest, primary.clock().await?, |it| it.round_trip);
    }
    Ok(quickest)
}

async fn of_fleet(redis: &Redis) -> Result<FleetFacts, VersionError> {
    let published = match rules::current(redis).await? {
        Some(version) => Some(PublishedFacts {
            is_complete: rules::is_complete(redis, &version).await?,
            rules: RulesInUse { version: Some(version.number), digest: version.digest },
        }),
        None => None,
    };
    Ok(FleetFacts { gateways: Membership::members(redis).await?, published })
}
