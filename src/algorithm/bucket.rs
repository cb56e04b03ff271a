//! `gcra` and `leaky_bucket`: one time, at which the bucket is full again.

use std::time::Duration;

use super::Quota;
use crate::clock::Time;

/// Times are in nanoseconds, so that high rates keep their precision.
#[derive(Clone, Debug, Default)]
pub struct Bucket {
    pub(super) full_at: i64,
    /// The interval that `full_at` was reckoned with, or 0. It is kept only for a bucket that is
    /// over half empty: the others are then a bare integer in Redis, which is much smaller.
    pub(super) interval: i64,
}

impl Bucket {
    /// If the rate has been raised since the last change, rescales what the client owes to it.
    pub fn advance(&mut self, quota: &Quota, now: Time) {
        let (lag, interval) = (self.lag(now), quota.interval_nanos());
        if self.interval > interval {
            let owed = lag as f64 / self.interval as f64;
            self.set_lag(quota, (owed * interval as f64).ceil() as i64, now);
        } else if self.interval == 0 && lag > depth(quota) / 2 {
            self.set_lag(quota, depth(quota) / 2, now);
        }
    }

    pub fn remaining(&self, quota: &Quota, now: Time) -> u64 {
        ((depth(quota) - self.lag(now)).max(0) / quota.interval_nanos()) as u64
    }

    pub fn wait(&self, quota: &Quota, need: u64, now: Time) -> Duration {
        round_up(self.lag(now) + need as i64 * quota.interval_nanos() - depth(quota))
    }

    pub fn until_full(&self, now: Time) -> Duration {
        round_up(self.lag(now))
    }

    pub fn add(&mut self, quota: &Quota, amount: i64, at: Time, now: Time) {
        if amount > 0 && at + quota.period().duration() <= now {
            return;
        }
        let lag = self.lag(now).saturating_add(amount.saturating_mul(quota.interval_nanos()));
        self.set_lag(quota, lag.clamp(0, quota.deepest_debt().as_nanos() as i64), now);
    }

    /// How long the bucket needs to fill.
    fn lag(&self, now: Time) -> i64 {
        self.full_at.saturating_sub(nanos(now)).max(0)
    }

    fn set_lag(&mut self, quota: &Quota, lag: i64, now: Time) {
        self.full_at = nanos(now).saturating_add(lag);
        self.interval = if lag > depth(quota) / 2 { quota.interval_nanos() } else { 0 };
    }
}

/// How long an empty bucket needs to fill.
fn depth(quota: &Quota) -> i64 {
    quota.capacity() as i64 * quota.interval_nanos()
}

fn nanos(time: Time) -> i64 {
    time.micros().saturating_mul(1000)
}

fn round_up(nanos: i64) -> Duration {
    Duration::from_micros((nanos.max(0) as u64).div_ceil(1000))
}
