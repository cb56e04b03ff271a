//! Remembers that a client is over, so that its flood is answered without Redis.

use std::time::Duration;

use super::rate::INTERVAL;
use crate::algorithm::{Algorithm, Log, Quota};
use crate::clock::Time;
use crate::limiter::LimitStatus;
use crate::store::Reading;

/// Redis is asked again after this long, so a reset or another gateway's refund shows within it.
const LONGEST_FRESH: Duration = Duration::from_secs(1);
/// Routes have few costs, but callers of `POST /v1/allow` may send any number of them.
const MOST_COSTS: usize = 8;

/// One refusal for each cost, since each has its own `Retry-After`.
#[derive(Debug, Default)]
pub struct RefusalCache(Vec<CachedRefusal>);

#[derive(Clone, Copy, Debug)]
struct CachedRefusal {
    cost: u64,
    remaining: u64,
    /// When Redis expects the cost to fit.
    over_until: Time,
    fresh_until: Time,
}

impl RefusalCache {
    /// Remembers a reading with no room for `cost`, and makes its wait `at_least` this long.
    pub fn remember(&mut self, cost: u64, reading: &Reading, at_least: Duration, now: Time) {
        self.0.retain(|refusal| refusal.cost != cost);
        if self.0.len() == MOST_COSTS {
            self.0.remove(0);
        }
        let wait = reading.wait.max(at_least);
        let (over_until, fresh_until) = (now + wait, now + wait.min(LONGEST_FRESH));
        self.0.reserve_exact(1);
        self.0.push(CachedRefusal { cost, remaining: reading.remaining, over_until, fresh_until });
    }

    /// Forgets the refusals that a newer reading, with this much room, has outdated.
    pub fn forget_up_to(&mut self, remaining: u64) {
        self.0.retain(|refusal| refusal.cost > remaining);
    }

    /// Extends each wait by the most that one more charge of `cost` could add to it.
    pub fn lengthen(&mut self, quota: &Quota, cost: u64, now: Time) {
        let period = quota.period();
        for CachedRefusal { over_until, .. } in &mut self.0 {
            *over_until = (*over_until).max(match quota.algorithm() {
                Algorithm::FixedWindow => *over_until,
                Algorithm::SlidingWindow => period.window(period.window(now).end).end,
                Algorithm::Gcra | Algorithm::LeakyBucket => {
                    (*over_until + quota.time_to_earn(cost)).min(now + quota.deepest_debt())
                }
                _ => Log::slice_leaves(period, now),
            });
        }
    }

    /// A refusal of just this cost that is recent enough to give without asking Redis.
    pub fn fresh(&self, cost: u64, now: Time) -> Option<LimitStatus> {
        let refusal = self.0.iter().find(|it| it.cost == cost && now < it.fresh_until)?;
        Some(refusal.status(now))
    }

    /// For when Redis is not asked: a refusal holds until its retry time, for that cost or more.
    pub fn unexpired(&self, cost: u64, now: Time) -> Option<LimitStatus> {
        let covering = self.0.iter().filter(|it| it.cost <= cost && now < it.over_until);
        Some(covering.max_by_key(|it| it.over_until)?.status(now))
    }

    /// Whether a refusal is fresh, or was within the last interval. The budget is then probably spent.
    pub fn is_exhausted(&self, now: Time) -> bool {
        self.0.iter().any(|refusal| now < refusal.fresh_until + INTERVAL)
    }
}

impl CachedRefusal {
    fn status(&self, now: Time) -> LimitStatus {
        LimitStatus::over(self.remaining, self.over_until.since(now))
    }
}

/// The least time between calls for a hot key that is over. It is one interval, or less where budget
/// would go unused meanwhile: in a short window, or a bucket that soon fills.
pub fn hot_wait(quota: &Quota, is_contended: bool) -> Duration {
    INTERVAL.min(match quota.burst() {
        // A log's wait is exact, so asking any later would only cost the client.
        None if quota.algorithm() == Algorithm::SlidingLog && !is_contended => Duration::ZERO,
        None => quota.period().duration() / 200,
        // Another gateway is taking what the bucket earns, so none of it is lost by waiting.
        Some(burst) if is_contended => quota.time_to_earn(burst) / 2,
        Some(burst) => quota.time_to_earn(burst) / 50,
    })
}
