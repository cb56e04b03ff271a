//! How a counter decides a request whose call to Redis failed.

use std::sync::Arc;
use std::time::Duration;

use super::local_share::{LocalShare, Terms};
use super::{CounterState, Extended, FleetView, outbox};
use crate::algorithm::Meter;
use crate::classify::Charge;
use crate::limiter::{LimitStatus, calls};
use crate::rules::{Limit, OnStoreFailure};
use crate::store::{Action, Failure};

impl CounterState {
    /// `None` if the limit denies.
    pub fn fall_back(
        &mut self,
        charge: &Charge,
        action: Action,
        failure: Failure,
        view: FleetView,
    ) -> Option<LimitStatus> {
        if let Action::Acquire { slot, .. } = action {
            let status = self.admit_slot(&charge.limit, view);
            let slots = &mut self.extended(&charge.limit).slots;
            match status {
                Some(LimitStatus { over: false, .. }) => slots.hold(slot, view.now),
                _ if failure.may_have_run => slots.disown(slot),
                _ => {}
            }
            return status;
        }
        (!calls::denies(&charge.limit)).then(|| self.admit(charge, failure, view))
    }

    fn admit(&mut self, charge: &Charge, failure: Failure, view: FleetView) -> LimitStatus {
        let (now, fleet) = (view.now, view.sharers(&charge.limit));
        let Charge { limit, cost, .. } = charge;
        let (quota, history) = (&limit.quota, &mut self.history);
        let extended = self.extended.get_or_insert_with(|| Extended::new(limit));
        extended.share.take_if(|share| share.is_stale(quota, now));
        let share = extended.share.get_or_insert_with(|| {
            let terms = Terms {
                fleet,
                claimed: extended.claim.held(now),
                fault_began: failure.last_answer,
            };
            Box::new(LocalShare::open(quota, terms, history, now))
        });
        let is_unbounded = limit.on_store_failure == OnStoreFailure::Allow;
        if !is_unbounded {
            let known = extended.refusals.unexpired(*cost, now);
            if let Some(refusal) = share
                .refuse(*cost, history, now)
                .into_iter()
                .chain(known)
                .max_by_key(|over| over.reset)
            {
                return refusal;
            }
        }
        let at = outbox::date(quota, now);
        if !failure.may_have_run {
            extended.outbox.forget_lapsed(quota, now);
            extended.outbox.post(*cost as i64, at);
        }
        let admitted = share.admit(quota, *cost, history, at, now);
        // With no bound on its queue, a leaky bucket must not make anyone wait in it.
        if is_unbounded { LimitStatus { delay_micros: 0, ..admitted } } else { admitted }
    }

    fn admit_slot(
        &mut self,
        limit: &Arc<Limit>,
        FleetView { now, fleet, .. }: FleetView,
    ) -> Option<LimitStatus> {
        let share = limit.quota.limit().div_ceil(fleet.into());
        let free = share.saturating_sub(self.extended(limit).slots.in_use());
        match limit.on_store_failure {
            _ if calls::denies(limit) => None,
            OnStoreFailure::Local | OnStoreFailure::Deny if free == 0 => {
                Some(LimitStatus::over(0, Meter::SLOT_WAIT))
            }
            _ => Some(LimitStatus::counted(free.saturating_sub(1), Duration::ZERO, now)),
        }
    }
}
