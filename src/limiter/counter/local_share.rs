//! This gateway's share of a limit, lent to a client while Redis cannot be asked.

use std::time::Duration;

use super::claim;
use super::history::RecentUsage;
use crate::algorithm::{Meter, Period, Quota};
use crate::clock::Time;
use crate::limiter::LimitStatus;

/// The client may have spent its whole limit on one other gateway just before the fault. For one
/// period the rest lend this much more between them, and no further.
const OPENING_PART: f64 = 0.6;
/// A limit longer than an hour lends this part of its share, as outages are far shorter than it.
const LONG_LIMIT_PART: f64 = 0.1;
/// A long limit's share does not refill. Redis's return ends it, and no one knows when that is.
const LONG_LIMIT_WAIT: Duration = Duration::from_secs(60);
/// A request dearer than the share is repaid over at most this many periods.
const LONGEST_REPAYMENT: f64 = 1000.0;

#[derive(Debug)]
pub struct LocalShare {
    /// The most to admit in any one period.
    allowance: f64,
    /// A lower allowance, and the time at which it ends.
    opening: (f64, Time),
    /// What a long limit has left to lend.
    reserve: Option<f64>,
    has_admitted: bool,
    /// A bucket is paced as a smaller bucket, so that a steady client owes nothing afterwards.
    pace: Option<(Quota, Meter)>,
    last_used: Time,
}

pub struct Terms {
    pub fleet: u32,
    /// What the gateway has claimed above its share.
    pub claimed: u64,
    /// When Redis last answered, if it ever has.
    pub fault_began: Option<Time>,
}

impl LocalShare {
    pub fn open(quota: &Quota, terms: Terms, history: &mut RecentUsage, now: Time) -> Self {
        let whole = quota.limit().max(quota.capacity()) as f64;
        let served = history.total(now);
        let share = quota.limit() / u64::from(terms.fleet);
        let kept = claim::rate_to_keep(quota, share, served).min(share + terms.claimed);
        let allowance = (whole / f64::from(terms.fleet)).max(kept as f64);

        let others = f64::from(terms.fleet - 1);
        let opening = (served as f64 + OPENING_PART * whole / others).max(kept as f64);
        let opening_ends = terms.fault_began.map_or(now, |began| began + quota.period().duration());
        let is_long = quota.period().duration() > Period::HOUR.duration();
        Self {
            allowance,
            opening: (opening.min(allowance), opening_ends),
            reserve: is_long.then_some(allowance * LONG_LIMIT_PART),
            has_admitted: false,
            pace: pace(quota, allowance / whole, history.full_at, now),
            last_used: now,
        }
    }

    /// Whether it is left over from an earlier outage.
    pub fn is_stale(&self, quota: &Quota, now: Time) -> bool {
        now > self.last_used + quota.period().duration()
    }

    /// The refusal, if `cost` does not fit. A cost above the share fits when nothing else is owed.
    pub fn refuse(
        &mut self,
        cost: u64,
        history: &mut RecentUsage,
        now: Time,
    ) -> Option<LimitStatus> {
        self.last_used = now;
        let remaining = self.remaining(history, now);
        let in_window = history.until_at_most(self.allowance(now).saturating_sub(cost), now);
        let in_bucket = self.pace.as_ref().map_or(Duration::ZERO, |(quota, meter)| {
            if cost > quota.capacity() { meter.reset(now) } else { meter.wait(quota, cost, now) }
        });
        let is_drained = self.has_admitted && self.reserve.is_some_and(|left| left < cost as f64);
        let wait = if is_drained { LONG_LIMIT_WAIT } else { in_window.max(in_bucket) };
        (!wait.is_zero()).then(|| LimitStatus::over(remaining.min(cost - 1), wait))
    }

    /// Lends `cost`, whether or not it fits, as usage of the time `at`.
    pub fn admit(
        &mut self,
        quota: &Quota,
        cost: u64,
        history: &mut RecentUsage,
        at: Time,
        now: Time,
    ) -> LimitStatus {
        match cost as f64 / self.allowance {
            periods if periods > 1.0 => {
                history.add_for(quota, cost, periods.min(LONGEST_REPAYMENT), now)
            }
            _ => history.add(quota, cost, now),
        }
        self.has_admitted = true;
        self.adjust(cost as i64, now);
        let remaining = self.remaining(history, now);
        match &self.pace {
            Some((quota, meter)) => {
                LimitStatus::counted(remaining, meter.reset(now), at).queued(quota, cost)
            }
            None => LimitStatus::counted(remaining, history.until_next_leaves(now), at),
        }
    }

    pub fn adjust(&mut self, amount: i64, now: Time) {
        if let Some(left) = &mut self.reserve {
            *left -= amount as f64;
        }
        if let Some((quota, meter)) = &mut self.pace {
            meter.add(quota, amount, now, now);
        }
    }

    /// For a bucket, the most that the client can owe: the rest has drained since it was lent.
    pub fn undrained(&self, now: Time) -> Option<i64> {
        let (quota, meter) = self.pace.as_ref()?;
        Some(meter.reset(now).as_nanos().div_ceil(quota.interval_nanos() as u128) as i64)
    }

    fn allowance(&self, now: Time) -> u64 {
        (if now < self.opening.1 { self.opening.0 } else { self.allowance }) as u64
    }

    fn remaining(&self, history: &mut RecentUsage, now: Time) -> u64 {
        let in_window = self.allowance(now).saturating_sub(history.total(now));
        let in_bucket = self.pace.as_ref().map(|(quota, meter)| meter.remaining(quota, now));
        let in_reserve = self.reserve.map(|left| left as u64);
        in_bucket.into_iter().chain(in_reserve).fold(in_window, u64::min)
    }
}

/// A bucket `part` the size of the whole, which goes on from where Redis's stood.
fn pace(whole: &Quota, part: f64, full_at: Time, now: Time) -> Option<(Quota, Meter)> {
    let scale = |amount: u64| ((amount as f64 * part).round() as u64).max(1);
    let burst = scale(whole.burst()?);
    let quota =
        Quota::new(whole.algorithm(), scale(whole.limit()), whole.period(), Some(burst)).ok()?;
    let mut meter = Meter::new(quota.algorithm());
    let owed = full_at.since(now).as_nanos() / quota.interval_nanos() as u128;
    meter.add(&quota, owed.min(burst.into()) as i64, now, now);
    Some((quota, meter))
}
