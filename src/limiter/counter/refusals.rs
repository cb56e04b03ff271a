//! The memory of who is over, which answers a flood without Redis.

use std::time::Duration;

use super::rate::INTERVAL;
use crate::algorithm::{Algorithm, Log, Quota};
use crate::clock::Time;
use crate::limiter::LimitStatus;
use crate::store::Reading;

/// A reset, or a refund through another gateway, shows within this long.
const LONGEST: Duration = Duration::from_secs(1);
/// Routes' costs are few; those of `POST /v1/allow` need not be.
const MOST_COSTS: usize = 8;

/// One refusal for each cost, since a dearer request has longer to wait.
#[derive(Debug, Default)]
pub struct RefusalCache(Vec<CachedRefusal>);

#[derive(Clone, Copy, Debug)]
struct CachedRefusal {
    cost: u64,
    remaining: u64,
    /// When the store expects the cost to fit.
    fits_at: Time,
    /// When to ask it again.
    lapses: Time,
}

impl RefusalCache {
    /// Remembers a reading that has no room for `cost`, for at least `hold`.
    pub fn remember(&mut self, cost: u64, reading: &Reading, hold: Duration, now: Time) {
        self.0.retain(|refusal| refusal.cost != cost);
        if self.0.len() == MOST_COSTS {
            self.0.remove(0);
        }
        let wait = reading.wait.max(hold);
        let (fits_at, lapses) = (now + wait, now + wait.min(LONGEST));
        self.0.reserve_exact(1);
        self.0.push(CachedRefusal { cost, remaining: reading.remaining, fits_at, lapses });
    }

    /// Forgets what a newer reading, with this much room, has proved wrong.
    pub fn forget_up_to(&mut self, remaining: u64) {
        self.0.retain(|refusal| refusal.cost > remaining);
    }

    /// Puts each wait off by as much as one more charge of `cost` could.
    pub fn lengthen(&mut self, quota: &Quota, cost: u64, now: Time) {
        let period = quota.period();
        for CachedRefusal { fits_at, .. } in &mut self.0 {
            *fits_at = (*fits_at).max(match quota.algorithm() {
                Algorithm::FixedWindow => *fits_at,
                Algorithm::SlidingWindow => period.window(period.window(now).end).end,
                algorithm if algorithm.is_bucket() => {
                    let earned_in = Duration::from_nanos(cost * quota.interval_nanos() as u64);
                    (*fits_at + earned_in).min(now + quota.deepest_debt())
                }
                _ => Log::slice_leaves(period, now),
            });
        }
    }

    pub fn recall(&self, cost: u64, now: Time) -> Option<LimitStatus> {
        self.find(cost, now, |refusal| refusal.lapses)
    }

    /// Where Redis cannot be asked, its last word holds for as long as it said.
    pub fn unexpired(&self, cost: u64, now: Time) -> Option<LimitStatus> {
        self.find(cost, now, |refusal| refusal.fits_at)
    }

    pub fn any_in_force(&self, now: Time) -> bool {
        self.0.iter().any(|refusal| now < refusal.lapses)
    }

    /// Whether the budget was exhausted a moment ago, and so probably still is.
    pub fn any_lately(&self, now: Time) -> bool {
        self.any_in_force(now - INTERVAL)
    }

    fn find(&self, cost: u64, now: Time, until: fn(&CachedRefusal) -> Time) -> Option<LimitStatus> {
        let refusal = self.0.iter().find(|refusal| refusal.cost == cost && now < until(refusal))?;
        Some(LimitStatus::over(refusal.remaining, refusal.fits_at.since(now)))
    }
}

/// How long a hot key's refusal lasts at least: to the next sync, or less where the client would
/// lose by the wait, because its window is short or its bucket fills fast.
pub fn hot_hold(quota: &Quota, was_beaten: bool) -> Duration {
    let fill = |burst| Duration::from_nanos(burst * quota.interval_nanos() as u64);
    INTERVAL.min(match quota.burst() {
        // A log knows just when each request leaves it, and a later call would only lose by it.
        None if quota.algorithm() == Algorithm::SlidingLog && !was_beaten => Duration::ZERO,
        None => quota.period().duration() / 200,
        // Another gateway got there first, and is keeping the bucket from overflowing.
        Some(burst) if was_beaten => fill(burst) / 2,
        Some(burst) => fill(burst) / 50,
    })
}
