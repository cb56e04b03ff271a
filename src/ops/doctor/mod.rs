//! `weir doctor`: what is wrong with a deployment, and the fix.
//!
//! `facts` asks Redis. `shards` and `fleet` judge what it found, with no I/O.

mod facts;
mod fleet;
mod report;
mod shards;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::facts::DeploymentFacts;
pub use self::report::{DoctorCheck, DoctorReport, Finding, FindingSeverity};
use crate::config::Settings;
use crate::config::settings::RulesSource;
use crate::store::redis::Redis;

/// Holds the settings that a deployment is judged against.
pub struct Doctor {
    timeout: Option<Duration>,
    fleet_size: u32,
    follows_published_rules: bool,
}

impl Doctor {
    pub fn new(settings: &Settings) -> Self {
        Self {
            timeout: settings.redis.as_ref().and_then(|redis| redis.timeout),
            fleet_size: settings.fleet.size.get(),
            follows_published_rules: settings.rules.source == RulesSource::Redis,
        }
    }

    /// A Redis that cannot be reached is a finding, so this does not fail.
    pub async fn examine(&self, redis: Option<&Redis>) -> DoctorReport {
        let Some(redis) = redis else {
            let summary = "There is no [redis] table, so this gateway counts alone, and there is \
                           nothing more to check.";
            return DoctorReport::new(vec![DoctorCheck::Connection.ok(summary)]);
        };
        DoctorReport::new(match facts::gather(redis).await {
            Ok(facts) => self.judge(&facts),
            Err(error) => vec![shards::unusable(&error, &error.to_string())],
        })
    }

    fn judge(&self, facts: &DeploymentFacts) -> Vec<Finding> {
        let mut findings = shards::judge(self, facts);
        findings.extend(fleet::judge(self, facts));
        findings
    }
}
