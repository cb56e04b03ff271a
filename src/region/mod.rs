//! Everything that exists only for a second region, the peer: repeating commands there, declaring
//! it down or back, and watching the link to it.
//!
//! [`Replicator`] sends usage to the peer in the background. Each counter detects a cut link by
//! itself, so no request waits for anything here.

mod command;
mod declaration;
mod link;
mod publish;
mod replicator;

use std::sync::Arc;

pub use self::command::{PeerFailed, PeerOutcome, PeerReport};
pub use self::declaration::Declaration;
pub use self::link::PeerLink;
pub use self::publish::{PeerPublication, unfinished_rollback};
pub use self::replicator::{ReplicationStats, Replicator};
use crate::config::Settings;
use crate::config::settings::RegionSettings;
use crate::store::redis::{Redis, RedisError, RedisLog};

/// This region and its peer. Cheap to clone.
#[derive(Clone)]
pub struct Region {
    pub name: Arc<str>,
    pub peer_name: Arc<str>,
    home: Redis,
    pub peer: Redis,
}

#[derive(Debug, thiserror::Error)]
pub enum RegionError {
    #[error(transparent)]
    Redis(#[from] RedisError),
    #[error("this is the region `{name}`, and the only peer that it has is `{peer_name}`")]
    NotThePeer { name: Arc<str>, peer_name: Arc<str> },
    #[error("the settings have no [region] table, so there is no peer")]
    NoPeer,
    #[error("the stored declaration about the peer is damaged, or was written by a later Weir")]
    Unreadable,
}

impl Region {
    /// Connects to nothing yet.
    pub fn new(settings: &RegionSettings, home: Redis) -> Result<Self, RedisError> {
        let RegionSettings { name, peer_name, peer } = settings;
        let peer = Redis::with_log(peer, RedisLog::of_peer(peer_name))
            .map_err(|error| RedisError::Settings(format!("the peer `{peer_name}`: {error}")))?;
        Ok(Self { name: name.as_str().into(), peer_name: peer_name.as_str().into(), home, peer })
    }

    /// `None` if the settings have no `[region]`. `home` is this region's Redis.
    pub fn from_settings(settings: &Settings, home: &Redis) -> Result<Option<Self>, RedisError> {
        settings.region.as_ref().map(|region| Self::new(region, home.clone())).transpose()
    }
}
