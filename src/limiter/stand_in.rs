//! A healthy shard counts for a sick one.
//!
//! The stand-in is an ordinary counter under another subject, whose slot is on another primary. Every
//! gateway derives the same subject, so the fleet still shares one count. The stand-in does not know
//! what the client spent before the fault, so at first it grants only half the limit.

use std::sync::Arc;

use super::counter::FleetView;
use crate::algorithm::{Algorithm, Period, Quota};
use crate::classify::{Charge, Subject};
use crate::clock::Time;
use crate::rules::{Limit, OnStoreFailure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StandIn {
    pub subject: Subject,
    pub is_halved: bool,
}

/// The subjects that may stand in for `subject`, in order. The first on a healthy shard does.
pub fn stand_in_candidates(subject: Subject) -> impl Iterator<Item = Subject> {
    // With two shards, all 32 land on the sick one for one subject in four billion.
    (0..32u8).map(move |number| Subject::of(&[b"stand-in", &subject.0, &[number]]))
}

impl StandIn {
    /// Whether a stand-in can count `limit` in an outage that began at `since`. It remembers one day
    /// of a longer period, so it cannot once the outage is older than that.
    pub fn can_count(limit: &Limit, since: Time, now: Time) -> bool {
        limit.on_store_failure == OnStoreFailure::Local
            && !(is_over_a_day(&limit.quota) && now.since(since) >= Period::DAY.duration())
    }

    /// Whether the client may have usage that counts now, and that the stand-in does not know of.
    pub fn has_unknown_usage(limit: &Limit, since: Time, view: FleetView) -> bool {
        let period = limit.quota.period();
        match limit.quota.algorithm() {
            // A request can be in flight for any length of time, and the other region goes on.
            Algorithm::Concurrency => true,
            _ if view.sharers(limit) > view.fleet => true,
            Algorithm::FixedWindow => period.window(view.store_now()).start <= view.to_store(since),
            _ => view.now < since + period.duration(),
        }
    }

    /// `charge` as the stand-in counts it. `left` is what the client last had left, if that is known.
    pub fn charge(self, charge: &Charge, left: Option<u64>) -> Charge {
        let whole = &charge.limit.quota;
        let limit = Limit {
            quota: self.quota(whole, charge.cost, left.filter(|_| whole.is_long())),
            // A stand-in is not replicated, and claims nothing for an outage of its own.
            per_region: true,
            on_store_failure: OnStoreFailure::Allow,
            ..Limit::clone(&charge.limit)
        };
        Charge { limit: Arc::new(limit), subject: self.subject, cost: charge.cost }
    }

    fn quota(self, whole: &Quota, cost: u64, left: Option<u64>) -> Quota {
        let part = |amount: u64| if self.is_halved { amount.div_ceil(2) } else { amount };
        let capacity = |amount: u64| amount.min(left.unwrap_or(u64::MAX)).max(cost);
        let (algorithm, limit, period) = (whole.algorithm(), whole.limit(), whole.period());
        let quota = match whole.burst() {
            // A burst of under half the limit is kept whole, for clients that send in bursts.
            Some(burst) => {
                let burst = capacity(burst.min(part(burst.max(limit))));
                Quota::new(algorithm, part(limit), period, Some(burst))
            }
            // Otherwise this outage's usage would count against every other for the rest of a month.
            None if is_over_a_day(whole) => {
                Quota::new(Algorithm::RollingWindow, capacity(part(limit)), Period::DAY, None)
            }
            None => Quota::new(algorithm, capacity(part(limit)), period, None),
        };
        // Only a burst that would take months to refill at half the rate is invalid.
        quota.unwrap_or(*whole)
    }
}

fn is_over_a_day(quota: &Quota) -> bool {
    quota.period().duration() > Period::DAY.duration()
        && quota.algorithm() != Algorithm::Concurrency
}

#[cfg(test)]
mod tests {
    use super::*;

    const HALVED: StandIn = StandIn { subject: Subject([0; 12]), is_halved: true };

    fn quota(algorithm: Algorithm, limit: u64, period: Period, burst: Option<u64>) -> Quota {
        Quota::new(algorithm, limit, period, burst).unwrap()
    }

    #[test]
    fn half_a_limit_is_rounded_up_and_holds_at_least_one_request() {
        let limit = |limit, cost| {
            let whole = quota(Algorithm::RollingWindow, limit, Period::HOUR, None);
            HALVED.quota(&whole, cost, None).limit()
        };
        assert_eq!([limit(5, 1), limit(1000, 200), limit(1000, 600)], [3, 500, 600]);
    }

    #[test]
    fn a_bucket_keeps_a_small_burst_and_halves_a_large_one() {
        let gcra = |limit, burst| quota(Algorithm::Gcra, limit, Period::MINUTE, Some(burst));
        assert_eq!(HALVED.quota(&gcra(1000, 100), 1, None), gcra(500, 100));
        assert_eq!(HALVED.quota(&gcra(1000, 1000), 1, None), gcra(500, 500));
    }

    #[test]
    fn a_month_is_counted_over_a_day_and_capped_by_what_was_left() {
        let month = quota(Algorithm::FixedWindow, 1000, Period::Month, None);
        let day = |limit| quota(Algorithm::RollingWindow, limit, Period::DAY, None);
        assert_eq!([None, Some(40)].map(|left| HALVED.quota(&month, 1, left)), [day(500), day(40)]);
    }
}
