//! The other region: what an operator says of it and does in it, and how the link to it stands.
//!
//! Usage itself travels by the limiter's courier, and each counter finds out for itself that the
//! link is cut. Nothing here is on the request path.

mod declaration;
mod link;

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::declaration::Declaration;
pub use self::link::{Link, LinkState, LinkStatus};
use crate::config::settings::RegionSettings;
use crate::store::redis::{self, Redis};

/// How long a command waits for a first answer from the peer.
const CONNECT_WITHIN: Duration = Duration::from_secs(5);

/// This region and its peer. Cheap to clone.
#[derive(Clone)]
pub struct Region {
    pub name: Arc<str>,
    pub peer_name: Arc<str>,
    home: Redis,
    pub peer: Redis,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Redis(#[from] redis::Error),
    #[error("this is the region `{name}`, and the only peer that it has is `{peer_name}`")]
    NotThePeer { name: Arc<str>, peer_name: Arc<str> },
    #[error("the settings have no [region] table, so there is no peer")]
    NoPeer,
    #[error("the stored declaration about the peer is damaged, or was written by a later Weir")]
    Unreadable,
}

/// What came of a command in the other region.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reached {
    pub region: String,
    pub outcome: Outcome,
    /// Why it failed.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// The region is declared down.
    Skipped,
    Failed,
}

#[derive(Debug, thiserror::Error)]
#[error("done in this region, but not in {region}: {problem}; repeat it once that is mended")]
pub struct Unreached {
    region: String,
    problem: String,
}

impl Region {
    /// Connects to nothing yet.
    pub fn new(settings: &RegionSettings, home: Redis) -> Result<Self, redis::Error> {
        let RegionSettings { name, peer_name, peer } = settings;
        let peer = Redis::of_peer(peer_name, peer)?;
        Ok(Self { name: name.as_str().into(), peer_name: peer_name.as_str().into(), home, peer })
    }

    /// Does `work` in the peer's Redis, unless the peer is declared down.
    pub async fn reach(&self, work: impl Future<Output = anyhow::Result<()>>) -> Reached {
        let attempt = async {
            if self.declaration().await?.is_some_and(|declared| declared.down) {
                return Ok(Outcome::Skipped);
            }
            self.peer.ready(CONNECT_WITHIN).await?;
            work.await.map(|()| Outcome::Done)
        };
        let (outcome, problem) = match attempt.await {
            Ok(outcome) => (outcome, None),
            Err(error) => (Outcome::Failed, Some(error.to_string())),
        };
        Reached { region: self.peer_name.to_string(), outcome, problem }
    }
}

impl Reached {
    /// Fails if there is a peer, and the command failed there.
    pub fn check(reached: Option<&Self>) -> Result<(), Unreached> {
        match reached.cloned() {
            Some(Self { region, problem: Some(problem), .. }) => Err(Unreached { region, problem }),
            _ => Ok(()),
        }
    }
}
