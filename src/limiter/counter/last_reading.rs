//! What Redis last said of a counter, and what this gateway has added since. It fills in a tallied
//! request's headers, and guides decisions in an outage.

use crate::algorithm::{Algorithm, Quota};
use crate::clock::Time;
use crate::store::Reading;

#[derive(Clone, Copy, Debug, Default)]
pub struct LastReading {
    /// Kept in place of what remained, so that it still holds if the limit is changed.
    pub used: u64,
    /// The epoch if Redis has never been read.
    read_at: Time,
    /// When a bucket is full, or a window next gives something back.
    pub resets_at: Time,
}

impl LastReading {
    pub fn update(&mut self, quota: &Quota, reading: &Reading, now: Time) {
        // With two regions, Redis also refuses a client that is too far ahead of what the other has
        // heard. Such a refusal ends before the budget grows, and says nothing of what is left.
        let waits_for_other_region =
            reading.over && reading.wait < reading.reset && !refills_evenly(quota);
        if waits_for_other_region {
            return;
        }
        let used = quota.capacity().saturating_sub(reading.remaining);
        *self = Self { used, read_at: now, resets_at: now + reading.reset };
    }

    pub fn add(&mut self, amount: i64) {
        self.used = self.used.saturating_add_signed(amount);
    }

    /// An estimate of what remains now, if other gateways have spent nothing: once the budget starts
    /// to grow, it is taken to grow at the limit's rate. `None` if the reading is too old to tell.
    pub fn remaining(&self, quota: &Quota, now: Time) -> Option<u64> {
        let expires = match quota.algorithm() {
            Algorithm::FixedWindow | Algorithm::Concurrency => self.resets_at,
            _ => self.read_at + quota.period().duration(),
        };
        let grows_from = if refills_evenly(quota) { self.read_at } else { self.resets_at };
        let used = self.used.saturating_sub(quota.earned_in(now.since(grows_from)));
        (now < expires).then(|| quota.capacity().saturating_sub(used))
    }
}

fn refills_evenly(quota: &Quota) -> bool {
    quota.algorithm().is_bucket() || quota.algorithm() == Algorithm::SlidingWindow
}
