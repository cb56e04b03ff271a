//! The part of a heartbeat that a gateway with a second region adds. `region/link.rs` fills it in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The link to the other region, as one gateway sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkStatus {
    /// The gateway's own region.
    pub region: String,
    pub peer: String,
    pub state: LinkState,
    /// To the peer's Redis. Null while it cannot be used.
    pub round_trip_ms: Option<u64>,
    /// Why it cannot be used.
    pub problem: Option<String>,
    /// The age of the oldest usage that this gateway has yet to send to the peer.
    pub lag_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    Up,
    Cut,
    DeclaredDown,
}
