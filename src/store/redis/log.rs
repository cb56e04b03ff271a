//! The log lines about a Redis: a few for each outage, however many calls fail.

use std::sync::Arc;
use std::time::Duration;

use super::topology::Topology;
use super::{BreakerState, RedisError};
use crate::clock::Time;
use crate::config::settings::Address;

/// The least time between two warnings that a shard's breaker has opened.
const OUTAGE_INTERVAL: Duration = Duration::from_secs(10);
/// The least time between two warnings of a shard's error replies.
const ERROR_REPLY_INTERVAL: Duration = Duration::from_secs(60);

/// By default, for the Redis that holds this gateway's counts.
#[derive(Clone, Default)]
pub struct RedisLog {
    peer: Option<Arc<str>>,
}

impl RedisLog {
    /// For the Redis of the region `name`. Only error replies are logged: its outages do not touch
    /// this region's limits, and `region/` reports them in its own words.
    pub fn of_peer(name: &str) -> Self {
        Self { peer: Some(name.into()) }
    }

    pub(super) fn never_reached(&self, error: &RedisError) {
        if self.peer.is_none() {
            tracing::warn!("{error}; limits follow on_store_failure until it answers");
        }
    }

    pub(super) fn discovery_failing(&self, error: &RedisError) {
        if self.peer.is_none() {
            tracing::warn!(
                "{error}; connections that are open are not affected, but no failover or lost \
                 connection can be recovered from until this is put right"
            );
        }
    }

    pub(super) fn discovery_recovered(&self) {
        if self.peer.is_none() {
            tracing::info!("new connections work again, and a failover would be followed");
        }
    }

    pub(super) fn sharded_behind(&self, shard: &Address) {
        tracing::info!(
            peer = self.peer.as_deref(),
            %shard,
            "Redis has several shards behind this address, so each client's calls are sent apart"
        );
    }

    pub(super) fn new_primaries(&self, topology: &Topology) {
        if self.peer.is_none() {
            let primaries: Vec<_> = topology.primaries.iter().map(Address::to_string).collect();
            let cluster = topology.is_cluster();
            let place = if topology.is_proxy { "through a proxy at" } else { "at" };
            tracing::info!(cluster, "counting in Redis {place} {}", primaries.join(", "));
        }
    }

    /// A shard whose breaker starts open continues an outage that has been logged already.
    pub(super) fn of_shard(&self, address: Address, state: BreakerState) -> OutageLog {
        OutageLog {
            address,
            peer: self.peer.clone(),
            outage_is_logged: state == BreakerState::Open,
            next_outage: Time::EPOCH,
            next_error_reply: Time::EPOCH,
        }
    }
}

/// One shard's lines.
pub struct OutageLog {
    address: Address,
    peer: Option<Arc<str>>,
    /// An outage's start has been logged, and its end has not.
    outage_is_logged: bool,
    /// The earliest time for the next warning of each kind.
    next_outage: Time,
    next_error_reply: Time,
}

impl OutageLog {
    pub fn breaker(&mut self, state: BreakerState, problem: &str, now: Time) {
        if self.peer.is_some() {
            return;
        }
        let shard = &self.address;
        if state == BreakerState::Open && !self.outage_is_logged && now >= self.next_outage {
            tracing::warn!(%shard, "{problem}; its limits follow on_store_failure until it is back");
            (self.outage_is_logged, self.next_outage) = (true, now + OUTAGE_INTERVAL);
        } else if state == BreakerState::Closed && self.outage_is_logged {
            tracing::info!(%shard, "Redis is back, and counts are shared again");
            self.outage_is_logged = false;
        }
    }

    /// Logged apart from outages, because too few calls may get it to open the breaker.
    pub fn error_reply(&mut self, error: &RedisError, now: Time) {
        if !self.outage_is_logged && now >= self.next_error_reply {
            tracing::warn!(peer = self.peer.as_deref(), shard = %self.address, "{error}");
            self.next_error_reply = now + ERROR_REPLY_INTERVAL;
        }
    }
}
