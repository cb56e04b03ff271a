//! How an account decides a request whose call to Redis failed.

use std::sync::Arc;
use std::time::Duration;

use super::loan::{Loan, Terms};
use super::{Account, Affairs, Context, ledger};
use crate::algorithm::Meter;
use crate::classify::Charge;
use crate::limiter::{LimitStatus, calls};
use crate::rules::{Limit, OnStoreFailure};
use crate::store::{Action, Failure};

impl Account {
    /// `None` if the limit denies.
    pub fn fall_back(
        &mut self,
        charge: &Charge,
        action: Action,
        failure: Failure,
        context: Context,
    ) -> Option<LimitStatus> {
        if let Action::Acquire { slot, .. } = action {
            let status = self.lend_slot(&charge.limit, context);
            let slots = &mut self.affairs(&charge.limit).slots;
            match status {
                Some(LimitStatus { over: false, .. }) => slots.hold(slot, context.now),
                _ if failure.may_have_run => slots.disown(slot),
                _ => {}
            }
            return status;
        }
        (!calls::denies(&charge.limit)).then(|| self.lend(charge, failure, context))
    }

    fn lend(&mut self, charge: &Charge, failure: Failure, context: Context) -> LimitStatus {
        let (now, fleet) = (context.now, context.sharers(&charge.limit));
        let Charge { limit, cost, .. } = charge;
        let (quota, history) = (&limit.quota, &mut self.history);
        let affairs = self.affairs.get_or_insert_with(|| Affairs::new(limit));
        affairs.loan.take_if(|loan| loan.is_stale(quota, now));
        let loan = affairs.loan.get_or_insert_with(|| {
            let terms =
                Terms { fleet, claimed: affairs.claim.held(now), fault_began: failure.last_answer };
            Box::new(Loan::open(quota, terms, history, now))
        });
        let is_unbounded = limit.on_store_failure == OnStoreFailure::Allow;
        if !is_unbounded {
            let known = affairs.refusals.last_word(*cost, now);
            if let Some(refusal) = loan
                .refuse(*cost, history, now)
                .into_iter()
                .chain(known)
                .max_by_key(|over| over.reset)
            {
                return refusal;
            }
        }
        let at = ledger::date(quota, now);
        if !failure.may_have_run {
            affairs.ledger.forget_lapsed(quota, now);
            affairs.ledger.post(*cost as i64, at);
        }
        let lent = loan.lend(quota, *cost, history, at, now);
        // With no bound on its queue, a leaky bucket must not make anyone wait in it.
        if is_unbounded { LimitStatus { delay_micros: 0, ..lent } } else { lent }
    }

    fn lend_slot(
        &mut self,
        limit: &Arc<Limit>,
        Context { now, fleet, .. }: Context,
    ) -> Option<LimitStatus> {
        let share = limit.quota.limit().div_ceil(fleet.into());
        let free = share.saturating_sub(self.affairs(limit).slots.in_use());
        match limit.on_store_failure {
            _ if calls::denies(limit) => None,
            OnStoreFailure::Local | OnStoreFailure::Deny if free == 0 => {
                Some(LimitStatus::over(0, Meter::SLOT_WAIT))
            }
            _ => Some(LimitStatus::counted(free.saturating_sub(1), Duration::ZERO, now)),
        }
    }
}
