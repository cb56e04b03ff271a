//! An operator's declaration that the peer is down, or back.
//!
//! It is stored in this region's Redis. Each gateway remembers the latest that it has seen, and
//! stores it again if Redis loses it.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Region, RegionError};
use crate::clock::Time;

const SCRIPT: &str = include_str!("../../lua/fleet/declare.lua");
/// The key's time to live. Every poll renews it, so it expires only if no gateway runs.
const LIFETIME: Duration = Duration::from_secs(30 * 86_400);

/// An operator's declaration that the other region is down, or back.
// A stored format, whose version is in its key: fields may be added, but none may change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Declaration {
    pub peer: String,
    /// While the peer is down, this region gives each client its whole limit rather than a share.
    pub down: bool,
    /// On Redis's clock, and later than the declaration before.
    #[schemars(with = "String")]
    pub time: Timestamp,
    pub by: String,
}

impl Region {
    /// The declaration in force, if one was ever made.
    pub async fn declaration(&self) -> Result<Option<Declaration>, RegionError> {
        self.merge_declaration(None).await
    }

    /// Returns the declaration in force afterwards. `peer` is named, so that a command run in the
    /// wrong region does nothing.
    pub async fn declare(
        &self,
        peer: &str,
        down: bool,
        by: &str,
    ) -> Result<Declaration, RegionError> {
        if !peer.eq_ignore_ascii_case(&self.peer_name) {
            let Self { name, peer_name, .. } = self.clone();
            return Err(RegionError::NotThePeer { name, peer_name });
        }
        let last = self.declaration().await?.map_or(Time::EPOCH, |last| last.time.into());
        let now = self.home.now(&self.declaration_key()).await?;
        let time = now.max(last + Duration::from_micros(1)).timestamp();
        let new = Declaration { peer: self.peer_name.to_string(), down, time, by: by.into() };
        self.merge_declaration(Some(&new)).await?.ok_or(RegionError::Unreadable)
    }

    /// Stores `known` if it is later than the stored declaration, and returns the later of the two.
    pub(super) async fn merge_declaration(
        &self,
        known: Option<&Declaration>,
    ) -> Result<Option<Declaration>, RegionError> {
        let known = known.map(|known| {
            (known.time.as_microsecond(), serde_json::to_string(known).expect("plain data"))
        });
        let args = (LIFETIME.as_millis() as u64, known);
        let json: Option<Vec<u8>> =
            self.home.eval(SCRIPT, &[&self.declaration_key()], args).await?;
        json.map(|json| serde_json::from_slice(&json).map_err(|_| RegionError::Unreadable))
            .transpose()
    }

    fn declaration_key(&self) -> String {
        format!("weir:1:{{region}}:declared:{}", self.peer_name.to_lowercase())
    }
}
