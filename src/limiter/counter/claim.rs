//! Permission to go on serving a client above this gateway's share when all of Redis is down.
//!
//! A client that is pinned to one gateway should keep its rate in an outage. If each gateway decided
//! that alone, a client pinned to two could keep half its limit on each, and use the other gateways'
//! shares as well. So the part above the share is claimed while Redis is up, from a second counter
//! that holds half the limit for the whole fleet.

use std::time::Duration;

use super::FleetView;
use crate::algorithm::{Algorithm, Log, Quota};
use crate::clock::Time;
use crate::rules::{Limit, OnStoreFailure};
use crate::store::{Action, Mode, Op, Reach, Reading};

/// A claim is for at least a twentieth of the limit, which bounds the calls that claims cost.
const SMALLEST_PART: u64 = 20;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Claim {
    /// Each grant lasts for one period.
    granted: Log,
    next_call: Time,
}

/// Whether a client that this gateway has `served` so much in a period needs a claim. A long limit
/// does not: its local share goes by what the client had left.
pub fn is_needed(limit: &Limit, served: u64, view: FleetView) -> bool {
    let sharers = u64::from(view.sharers(limit));
    sharers > 2
        && served > 1
        && served > limit.quota.limit() / sharers
        && limit.on_store_failure == OnStoreFailure::Local
        && !limit.is_stand_in
        && !limit.quota.is_long()
}

/// The usage per period to allow in an outage: what was `served`, with a quarter more of the part
/// above the share as room to vary, up to half the limit.
pub fn rate_to_keep(quota: &Quota, share: u64, served: u64) -> u64 {
    (served + served.saturating_sub(share) / 4).min(quota.limit() / 2)
}

impl Claim {
    pub fn held(&mut self, now: Time) -> u64 {
        self.granted.advance(now);
        self.granted.total()
    }

    /// The op that claims more, once the client has used up half of its room to vary.
    pub fn poll(&mut self, limit: &Limit, served: u64, view: FleetView) -> Option<Op> {
        let (quota, now) = (&limit.quota, view.now);
        if now < self.next_call || !is_needed(limit, served, view) {
            return None;
        }
        let share = quota.limit() / u64::from(view.sharers(limit));
        let (covered, wanted) = (share + self.held(now), rate_to_keep(quota, share, served));
        if covered >= (served.min(wanted) + wanted) / 2 {
            return None;
        }
        self.next_call = now + RETRY;
        let want = (wanted - covered).max(quota.limit().div_ceil(SMALLEST_PART));
        let half = Quota::new(Algorithm::RollingWindow, quota.limit() / 2, quota.period(), None);
        let action = Action::Take { need: 1, want, mode: Mode::Enforced };
        Some(Op {
            limit: limit.id.sibling(b'k'),
            quota: half.ok()?,
            action,
            reach: Reach::ThisRegion,
        })
    }

    pub fn handle_reading(&mut self, quota: &Quota, reading: &Reading, now: Time) {
        self.granted.insert(reading.granted, now + quota.period().duration());
        self.next_call = now + reading.wait;
    }
}
