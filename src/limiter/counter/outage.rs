//! A counter's steps for a request whose own shard has failed. `distributed/fallback.rs` has the order.

use std::time::Duration;

use super::local_share::{KnownUsage, LocalShare};
use super::{CounterState, Extended, FleetView};
use crate::algorithm::Meter;
use crate::classify::Charge;
use crate::clock::Time;
use crate::limiter::{LimitStatus, Receipt, calls};
use crate::rules::OnStoreFailure;
use crate::store::{Action, Failure, Reading};

impl CounterState {
    /// The refusal, if Redis's last answer shows that the request cannot fit.
    pub fn known_over(&self, charge: &Charge, now: Time) -> Option<LimitStatus> {
        self.unexpired_refusal(charge.cost, now).or_else(|| {
            let left = self.last_reading.most_remaining(&charge.limit.quota, now)?;
            let wait = self.last_reading.resets_at.since(now);
            (left < charge.cost).then(|| LimitStatus::over(left, wait).degraded())
        })
    }

    /// What Redis last said that the client had left.
    pub fn last_remaining(&self, charge: &Charge, now: Time) -> Option<u64> {
        self.last_reading.remaining(&charge.limit.quota, now)
    }

    /// For a stand-in that has failed too, which is most often one slow reply. Admits the request
    /// if every gateway could do the same out of what the stand-in last had left.
    pub fn admit_by_last_reading(
        &mut self,
        charge: &Charge,
        view: FleetView,
    ) -> Option<LimitStatus> {
        let (quota, now) = (&charge.limit.quota, view.now);
        let for_all = charge.cost.saturating_mul(view.sharers(&charge.limit).into());
        let remaining = self.last_reading.most_remaining(quota, now)?.checked_sub(for_all)?;
        self.last_reading.adjust(quota, for_all as i64, now);
        let reset = self.last_reading.resets_at.since(now);
        Some(LimitStatus::counted(remaining, reset, Receipt::unsent(quota, view.store_now())))
    }

    /// Decides by the local share, in the outage that began at `since`. A limit that says `allow`
    /// is counted in the same way, and never refuses.
    pub fn decide_locally(&mut self, charge: &Charge, since: Time, view: FleetView) -> LimitStatus {
        let (now, Charge { limit, cost, .. }) = (view.now, charge);
        let is_enforced = limit.on_store_failure != OnStoreFailure::Allow;
        let extended = self.extended.get_or_insert_with(|| Extended::new(limit));
        if calls::holds_slots(limit) {
            let share = limit.quota.limit().div_ceil(view.sharers(limit).into());
            let receipt = Receipt::unsent(&limit.quota, view.store_now());
            return match share.saturating_sub(extended.slots.in_use()) {
                0 if is_enforced => LimitStatus::over(0, Meter::SLOT_WAIT),
                free => LimitStatus::counted(free.saturating_sub(1), Duration::ZERO, receipt),
            };
        }
        extended.local_share.take_if(|share| !share.is_current(since, now));
        let share = extended.local_share.get_or_insert_with(|| {
            let (served, claimed) = (self.usage.total(now), extended.claim.held(now));
            let known = KnownUsage { last_reading: self.last_reading, served, claimed };
            Box::new(LocalShare::new(limit, known, since, view))
        });
        if is_enforced && let Some(refusal) = share.refusal(*cost, &mut self.usage, now) {
            return refusal;
        }
        let admitted = share.admit(&limit.quota, *cost, &mut self.usage, view);
        // Under `allow` a leaky bucket's queue has no bound, so no one is made to wait in it.
        if is_enforced { admitted } else { LimitStatus { delay_micros: 0, ..admitted } }
    }

    /// Counts what was admitted for a stand-in against the local share too, in case that shard fails next.
    pub fn note_stand_in_usage(&mut self, charge: &Charge, FleetView { now, .. }: FleetView) {
        if !calls::holds_slots(&charge.limit) {
            self.usage.add(&charge.limit.quota, charge.cost, now);
            let share = self.extended(&charge.limit).local_share.as_mut();
            share.into_iter().for_each(|share| share.adjust(charge.cost as i64, now));
        }
    }

    /// Notes that the shard is owed a request that was admitted without it.
    pub fn owe(
        &mut self,
        charge: &Charge,
        action: Action,
        receipt: Receipt,
        may_have_run: bool,
        view: FleetView,
    ) {
        let Extended { slots, outbox, .. } = self.extended(&charge.limit);
        match action {
            Action::Acquire { slot, .. } if may_have_run => slots.hold_registered(slot, view.now),
            Action::Acquire { slot, .. } => slots.hold_unregistered(slot),
            _ => {
                outbox.add(&charge.limit.quota, charge.cost as i64, receipt, view);
                outbox.make_urgent();
            }
        }
    }

    /// Takes in the `outcome` of a call that its request did not wait for, and refunds what the call
    /// was granted. If the outcome is never known, a request that was `admitted` is taken to have been
    /// counted by the call, and its debt is cancelled: nothing may count twice.
    pub fn reconcile(
        &mut self,
        charge: &Charge,
        action: Action,
        admitted: Option<Receipt>,
        outcome: Result<(&Reading, Time), Failure>,
        view: FleetView,
    ) {
        let (quota, outbox) = (&charge.limit.quota, &mut self.extended(&charge.limit).outbox);
        let (amount, receipt) = match (action, outcome, admitted) {
            (Action::Acquire { slot, .. }, _, None) => return outbox.release(slot),
            (Action::Acquire { .. }, ..) => return,
            (_, Ok((reading, at)), _) => (reading.granted, Receipt::of(reading, at)),
            (_, Err(failure), Some(receipt)) if failure.may_have_run => (charge.cost, receipt),
            (_, Err(_), _) => return,
        };
        outbox.add(quota, -(amount as i64), receipt, view);
        outbox.make_urgent();
    }
}
