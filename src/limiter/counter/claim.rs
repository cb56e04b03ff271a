//! The right to keep serving a client above this gateway's share when Redis fails.
//!
//! A client pinned to one gateway should keep its rate in an outage. But were each gateway to judge
//! that alone, a client pinned to two could keep half its limit on both and add the other
//! gateways' shares. So the part above the share is claimed ahead of time, from a second counter
//! in Redis that holds half the limit for the whole fleet.

use std::time::Duration;

use crate::algorithm::{Algorithm, Log, Quota};
use crate::clock::Time;
use crate::rules::Limit;
use crate::store::{Action, Mode, Op, Reach, Reading};

/// A claim is at least this part of the limit, which bounds the calls that claims cost.
const SMALLEST_PART: u64 = 20;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Claim {
    granted: Log,
    asks_after: Time,
}

/// Whether `served` in a period is more than the gateway could go on serving without a claim.
pub fn is_above_share(quota: &Quota, fleet: u32, served: u64) -> bool {
    fleet > 2 && served > 1 && served > quota.limit() / u64::from(fleet)
}

/// The rate to keep for a client who was `served` so much: that, with room to vary, up to half
/// its limit.
pub fn rate_to_keep(quota: &Quota, share: u64, served: u64) -> u64 {
    (served + served.saturating_sub(share) / 4).min(quota.limit() / 2)
}

impl Claim {
    pub fn held(&mut self, now: Time) -> u64 {
        self.granted.advance(now);
        self.granted.total()
    }

    /// The op that claims more, if the client has used up half the room that it was left.
    pub fn poll(&mut self, limit: &Limit, fleet: u32, served: u64, now: Time) -> Option<Op> {
        let quota = &limit.quota;
        if now < self.asks_after || !is_above_share(quota, fleet, served) {
            return None;
        }
        let share = quota.limit() / u64::from(fleet);
        let (covered, wanted) = (share + self.held(now), rate_to_keep(quota, share, served));
        if covered >= (served.min(wanted) + wanted) / 2 {
            return None;
        }
        self.asks_after = now + RETRY;
        let want = (wanted - covered).max(quota.limit().div_ceil(SMALLEST_PART));
        Some(Op {
            limit: limit.id.sibling(b'k'),
            quota: Quota::new(Algorithm::RollingWindow, quota.limit() / 2, quota.period(), None)
                .ok()?,
            action: Action::Take { need: 1, want, mode: Mode::Enforced },
            reach: Reach::ThisRegion,
        })
    }

    pub fn handle_reading(&mut self, quota: &Quota, reading: &Reading, now: Time) {
        self.granted.insert(reading.granted, now + quota.period().duration());
        self.asks_after = now + reading.wait;
    }
}
