//! What this gateway has admitted for a client, so that an outage is no fresh budget.

use std::time::Duration;

use crate::algorithm::{Algorithm, Log, Quota};
use crate::clock::Time;

#[derive(Debug, Default)]
pub struct RecentUsage {
    admitted: Log,
    /// For a bucket: when Redis last said that it would be full.
    pub full_at: Time,
}

impl RecentUsage {
    /// What was admitted within the last period.
    pub fn total(&mut self, now: Time) -> u64 {
        self.admitted.advance(now);
        self.admitted.total()
    }

    pub fn add(&mut self, quota: &Quota, cost: u64, now: Time) {
        self.admitted.insert(cost, leaves(quota, now));
    }

    /// Adds a cost that stays on the books for `periods`, more than one.
    pub fn add_for(&mut self, quota: &Quota, cost: u64, periods: f64, now: Time) {
        self.admitted.insert(cost, now + quota.period().duration().mul_f64(periods));
    }

    pub fn remove(&mut self, quota: &Quota, cost: u64, at: Time, now: Time) {
        if at + quota.period().duration() > now {
            // The store's clock may be ahead of ours.
            let earliest = leaves(quota, at.min(now));
            self.admitted.remove(cost, earliest, Time::LATEST);
        }
    }

    pub fn until_at_most(&self, most: u64, now: Time) -> Duration {
        self.admitted.until_at_most(most, now)
    }

    pub fn until_next_leaves(&self, now: Time) -> Duration {
        self.admitted.until_next_leaves(now)
    }

    pub fn heap_bytes(&self) -> usize {
        self.admitted.heap_bytes()
    }
}

fn leaves(quota: &Quota, at: Time) -> Time {
    match quota.algorithm() {
        Algorithm::FixedWindow => quota.period().window(at).end,
        _ => Log::slice_leaves(quota.period(), at),
    }
}
