//! The operations under `/v1`.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use super::endpoint::Endpoint;
use super::region::{self, UNREACHED};
use super::reply::Problem;
use super::status::{self, Traffic};
use super::{FleetReport, versions};
use crate::config::Diagnostic;
use crate::fleet::Member;
use crate::gate::{Decision, Gate, GateError};
use crate::ops::{Ops, OpsError, ResetOrder};
use crate::region::Reached;
use crate::rules::Rules;

const UNKNOWN_CLIENT: (u16, &str) = (404, "That is no customer, listed key or address.");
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

pub(super) fn endpoints() -> Vec<Endpoint> {
    let mut endpoints = vec![
        Endpoint::post("/v1/allow", allow).does("Charge a call to a key's limits").fails(&[
            (422, "The rules reject the key, or the cost is more than a limit ever holds."),
            (503, "Redis did not answer, and a limit says to deny."),
        ]),
        Endpoint::post(
            "/v1/usage",
            |api, query, _| async move { Ok(api.ops.usage(&query).await?) },
        )
        .does("What a client has left")
        .fails(&[UNKNOWN_CLIENT, NO_ANSWER]),
        Endpoint::post("/v1/why", |api, query, _| async move { Ok(api.ops.why(&query).await?) })
            .does("Which limits refused a client lately, across the fleet")
            .fails(&[UNKNOWN_CLIENT, NO_ANSWER]),
        Endpoint::post("/v1/reset", |api, order: ResetOrder, peer| async move {
            let done = api.ops.reset(&order, &author(peer)).await?;
            Reached::check(done.peer.as_ref())?;
            Ok(done)
        })
        .does("Give a client a fresh budget; the answer is its usage before")
        .fails(&[
            UNKNOWN_CLIENT,
            (422, "The client has no such limit."),
            UNREACHED,
            NO_ANSWER,
        ]),
        Endpoint::get("/v1/fleet", |api| async move { api.fleet().await })
            .does("The gateways, their rules and their breakers")
            .fails(&[NO_ANSWER]),
        Endpoint::get("/v1/status", |api| async move { Ok(status::read(&api).await) })
            .does("What the status page shows"),
        region::endpoint(),
    ];
    endpoints.extend(versions::endpoints());
    endpoints
}

/// Who did something through the API, as far as can be known.
pub(super) fn author(peer: IpAddr) -> String {
    format!("the admin API, from {peer}")
}

impl Api {
    pub(super) async fn fleet(&self) -> Result<FleetReport, Problem> {
        match &self.ops.redis {
            Some(redis) => Ok(FleetReport::read(redis).await?),
            None => Ok(FleetReport::alone((self.member)())),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Call {
    /// The caller's API key. Empty for a caller with none.
    key: String,
    /// 0 is free.
    #[serde(default = "one")]
    cost: u64,
    /// The caller's address. Limits per address count it, and an unlisted key counts as it.
    /// Default: the address that this request comes from.
    address: Option<IpAddr>,
}

fn one() -> u64 {
    1
}

async fn allow(api: Arc<Api>, call: Call, peer: IpAddr) -> Result<Decision, Problem> {
    let decision = api.gate.allow_from(&call.key, call.address.unwrap_or(peer), call.cost).await;
    decision.map_err(|error| match error {
        GateError::Unavailable { .. } => Problem::unavailable(error),
        GateError::UnknownKey | GateError::NeverFits { .. } => Problem::unprocessable(error),
    })
}

impl From<OpsError> for Problem {
    fn from(error: OpsError) -> Self {
        match error {
            OpsError::UnknownClient => Self::new(StatusCode::NOT_FOUND, error),
            OpsError::UnknownLimit(_) => Self::unprocessable(error),
            OpsError::Unreachable(_) | OpsError::Redis(_) => Self::unavailable(error),
        }
    }
}
