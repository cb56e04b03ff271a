//! What the API's handlers share.

use std::net::IpAddr;

use super::fleet::FleetReport;
use super::reply::ApiError;
use super::traffic::Traffic;
use crate::config::Diagnostic;
use crate::fleet::Member;
use crate::gate::Gate;
use crate::ops::Ops;
use crate::rules::Rules;

pub(super) const NO_ANSWER: (u16, &str) = (503, "Redis did not answer.");

/// Says why a gateway with these settings could not run some rules.
pub type RulesCheck = Box<dyn Fn(&Rules) -> Result<(), Diagnostic> + Send + Sync>;

/// The parts of a gateway that the API shows and drives.
pub struct Api {
    pub gate: Gate,
    pub ops: Ops,
    pub traffic: Traffic,
    /// This gateway, as it is now.
    pub member: Box<dyn Fn() -> Member + Send + Sync>,
    /// `None` unless the gateway follows published rules.
    pub check_rules: Option<RulesCheck>,
}

/// Who did something through the API, as far as can be known.
pub(super) fn author(peer: IpAddr) -> String {
    format!("the admin API, from {peer}")
}

impl Api {
    pub(super) async fn fleet(&self) -> Result<FleetReport, ApiError> {
        match &self.ops.redis {
            Some(redis) => Ok(FleetReport::read(redis).await?),
            None => Ok(FleetReport::alone((self.member)())),
        }
    }
}
