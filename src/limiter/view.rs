//! What a counter needs to know of the gateway that it is in.

use crate::clock::Time;
use crate::limiter::policy;
use crate::rules::Limit;
use crate::store::Reach;

#[derive(Clone, Copy)]
pub struct FleetView {
    /// On the gateway's own clock, which times everything that stays in the gateway.
    pub now: Time,
    /// How many microseconds Redis's clock is ahead. `None` until Redis has first answered.
    pub clock_offset: Option<i64>,
    /// This region's gateways: at least 1.
    pub fleet: u32,
    pub regions: u32,
}

impl FleetView {
    /// The gateways that share a limit, taking the other region to be the size of this one.
    pub fn sharers(self, limit: &Limit) -> u32 {
        let regions = if policy::reach(limit) == Reach::ThisRegion { 1 } else { self.regions };
        self.fleet.saturating_mul(regions)
    }

    /// The time on Redis's clock, which dates everything that is sent there.
    pub fn store_now(self) -> Time {
        self.to_store(self.now)
    }

    pub fn to_store(self, local: Time) -> Time {
        local.shifted(self.clock_offset.unwrap_or(0))
    }

    pub fn to_local(self, store: Time) -> Time {
        store.shifted(self.clock_offset.unwrap_or(0).saturating_neg())
    }
}
