//! The operation at `/v1/region`.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::api::{self, Api, NO_ANSWER};
use super::endpoint::Endpoint;
use super::reply::Problem;
use crate::region::{Declaration, Error, Unreached};

pub(super) const UNREACHED: (u16, &str) =
    (502, "It was done in this region, but not in the other. Repeating the call mends that.");

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeclareOrder {
    /// The other region's name.
    pub peer: String,
    /// False declares it back.
    pub down: bool,
}

pub(super) fn endpoint() -> Endpoint {
    Endpoint::post("/v1/region", declare)
        .does("Declare the other region down, or back")
        .fails(&[(404, "The gateway has no such peer."), NO_ANSWER])
}

async fn declare(api: Arc<Api>, order: DeclareOrder, from: IpAddr) -> Result<Declaration, Problem> {
    let region = api.ops.region.as_ref().ok_or(Error::NoPeer)?;
    Ok(region.declare(&order.peer, order.down, &api::author(from)).await?)
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::NoPeer | Error::NotThePeer { .. } => Self::new(StatusCode::NOT_FOUND, error),
            Error::Redis(_) | Error::Unreadable => Self::unavailable(error),
        }
    }
}

impl From<Unreached> for Problem {
    fn from(error: Unreached) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, error)
    }
}
