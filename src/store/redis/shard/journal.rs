//! A shard's log lines: a few for each outage, however many calls fail.

use std::sync::Arc;
use std::time::Duration;

use super::health::Health;
use crate::clock::Time;
use crate::config::settings::Address;
use crate::store::redis::{BreakerState, Error};

/// The least time between two warnings of one kind.
const QUIET: Duration = Duration::from_secs(10);

pub struct Journal {
    address: Address,
    /// The region that the shard is in, if it is not this one.
    peer: Option<Arc<str>>,
    /// The last line about the breaker left it open.
    said_open: bool,
    next_opening: Time,
    next_refusal: Time,
}

impl Journal {
    /// A shard that starts open continues an outage that has been logged.
    pub fn new(address: Address, peer: Option<Arc<str>>, state: BreakerState) -> Self {
        let said_open = state == BreakerState::Open;
        Self { address, peer, said_open, next_opening: Time::EPOCH, next_refusal: Time::EPOCH }
    }

    pub fn breaker(&mut self, state: BreakerState, health: &Health, now: Time) {
        if self.peer.is_some() {
            return;
        }
        let shard = &self.address;
        if state == BreakerState::Open && !self.said_open && now >= self.next_opening {
            let problem = health.problem.lock();
            tracing::warn!(%shard, "{problem}; its limits follow on_store_failure until it is back");
            (self.said_open, self.next_opening) = (true, now + QUIET);
        } else if state == BreakerState::Closed && self.said_open {
            tracing::info!(%shard, "Redis is back, and counts are shared again");
            self.said_open = false;
        }
    }

    /// An error reply, which may meet too few calls to open the breaker.
    pub fn refused(&mut self, error: &Error, now: Time) {
        if !self.said_open && now >= self.next_refusal {
            tracing::warn!(peer = self.peer.as_deref(), shard = %self.address, "{error}");
            self.next_refusal = now + 6 * QUIET;
        }
    }
}
