//! What Redis last said of a counter. It fills in a tallied request's headers, and guides an outage.

use crate::algorithm::Quota;
use crate::clock::Time;
use crate::limiter::{LimitStatus, Receipt};
use crate::store::Reading;

#[derive(Clone, Copy, Debug, Default)]
pub struct LastReading {
    /// Not what remained, so that it still holds if the limit is changed.
    used: u64,
    /// When a bucket is full, or a window next gives something back. The epoch if never read.
    pub resets_at: Time,
}

impl LastReading {
    pub fn of(quota: &Quota, reading: &Reading, now: Time) -> Self {
        let used = quota.capacity().saturating_sub(reading.remaining);
        Self { used, resets_at: now + reading.reset }
    }

    /// Allows for usage that this gateway has added or refunded since.
    pub fn adjust(&mut self, quota: &Quota, amount: i64, now: Time) {
        self.used = self.used.saturating_add_signed(amount);
        if quota.algorithm().is_bucket() && self.resets_at != Time::EPOCH {
            let (full_at, shift) =
                (self.resets_at.max(now), quota.time_to_earn(amount.unsigned_abs()));
            self.resets_at = if amount > 0 { full_at + shift } else { (full_at - shift).max(now) };
        }
    }

    /// What remained then, until the budget next grows.
    pub fn remaining(&self, quota: &Quota, now: Time) -> Option<u64> {
        (now < self.resets_at).then(|| quota.capacity().saturating_sub(self.used))
    }

    /// The most that can remain now, if that is known. Other gateways may have spent some of it.
    pub fn most_remaining(&self, quota: &Quota, now: Time) -> Option<u64> {
        if !quota.algorithm().is_bucket() || self.resets_at == Time::EPOCH {
            return self.remaining(quota, now);
        }
        Some(quota.capacity().saturating_sub(quota.earned_in(self.resets_at.since(now))))
    }

    /// The status of a request that was paid for from a tally, which still holds `held` tokens.
    pub fn status(&self, quota: &Quota, held: u64, receipt: Receipt, now: Time) -> LimitStatus {
        let remaining = quota.capacity().saturating_sub(self.used) + held;
        LimitStatus::counted(remaining, self.resets_at.since(now), receipt)
    }
}
