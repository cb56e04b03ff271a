//! One request's way through its limits: it passes them all, or is charged to none.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Distributed, Remote};
use crate::classify::Charge;
use crate::clock::Time;
use crate::limiter::all_or_nothing::{self, Corrections};
use crate::limiter::counter::{CounterState, FleetView, NextStep, PendingSync};
use crate::limiter::verdict::LimitStatuses;
use crate::limiter::{LimitStatus, Source, Verdict, calls};
use crate::store::{Action, Failure};

/// A request waits for the sync in flight and for the next, which knows of it. If others have
/// taken those tokens too, it makes a call of its own.
const MOST_WAITS: u8 = 2;

/// If it is dropped before it concludes, it gives back what it has taken.
pub(super) struct Check<'a, R: Remote> {
    limiter: &'a Arc<Distributed<R>>,
    charges: &'a [Charge],
    statuses: LimitStatuses,
    /// Shadow limits name the source only if there is no other.
    source: (bool, Source),
    is_refused: bool,
    denied: Option<usize>,
    rounds: u8,
    view: FleetView,
}

/// The index of each charge, and what is asked for it.
type Asks = SmallVec<[(usize, Action); 2]>;

/// What a request is waiting for. Everything in it is already under way.
pub(super) struct Round<R: Remote> {
    calls: SmallVec<[(R::Pending, Asks); 1]>,
    syncs: SmallVec<[(usize, PendingSync); 1]>,
}

impl<'a, R: Remote> Check<'a, R> {
    /// Looks for a known refusal before anything is spent.
    pub fn begin(limiter: &'a Arc<Distributed<R>>, charges: &'a [Charge]) -> Self {
        let mut check = Self {
            limiter,
            charges,
            statuses: smallvec![None; charges.len()],
            source: (false, Source::Memory),
            is_refused: false,
            denied: None,
            rounds: 0,
            view: limiter.view(),
        };
        let (now, mut must_ask) = (check.view.now, false);
        for (index, charge) in charges.iter().enumerate() {
            let recall = |state: &mut CounterState| {
                // Only Redis can say just how much longer a counted refusal makes the wait.
                must_ask |= charge.limit.count_refused && !state.is_hot(now);
                state.recall(charge, now)
            };
            let mut part = limiter.counters.lock(charge.subject);
            check.statuses[index] = part.visit(charge.into(), CounterState::default, recall);
        }
        for index in 0..charges.len() {
            if let Some(known) = check.statuses[index].take().filter(|_| !must_ask) {
                check.decide(index, Some(known), Source::Cache);
            }
        }
        check
    }

    /// Spends from tallies where it can, and sets calls going for the rest.
    pub fn next_round(&mut self) -> Option<Round<R>> {
        let may_wait = self.rounds < MOST_WAITS;
        self.rounds += 1;
        let mut asks = Asks::new();
        let mut syncs = SmallVec::new();
        for (index, charge) in self.charges.iter().enumerate() {
            if self.statuses[index].is_some() || self.is_stopped() {
                continue;
            }
            match self.change(charge, |state, view| state.next_step(charge, may_wait, view)) {
                NextStep::Spent(status) => self.decide(index, Some(status), Source::Tally),
                NextStep::Over(status) => self.decide(index, Some(status), Source::Cache),
                NextStep::Wait(pending_sync) => syncs.push((index, pending_sync)),
                NextStep::Ask => asks.push((index, calls::take(charge))),
            }
        }
        if self.is_stopped() || asks.is_empty() && syncs.is_empty() {
            return None;
        }
        let calls = calls::by_subject(self.charges, asks).into_iter().map(|(call, indices)| {
            let asked = indices.into_iter().zip(call.ops.iter().map(|op| op.action)).collect();
            (self.limiter.submit(call), asked)
        });
        Some(Round { calls: calls.collect(), syncs })
    }

    pub async fn await_round(&mut self, round: Round<R>) {
        for (pending, asked) in round.calls {
            let result = pending.await;
            self.view.now = self.limiter.remote.now();
            for (position, (index, action)) in asked.into_iter().enumerate() {
                let (reply, charge) = match &result {
                    Ok(reply) => (reply, &self.charges[index]),
                    Err(failure) => {
                        self.fall_back(index, action, *failure);
                        continue;
                    }
                };
                let reading = &reply.readings[position];
                self.limiter.regions.observe(charge.into(), charge.limit.quota, reading);
                self.change(charge, |state, view| {
                    state.handle_reading(charge, action, reading, view)
                });
                self.decide(
                    index,
                    Some(LimitStatus::of(reading, &charge.limit.quota, reply.at)),
                    Source::Redis,
                );
            }
        }
        for (index, pending_sync) in round.syncs {
            if self.is_stopped() {
                break;
            }
            let result = *pending_sync.wait().await;
            self.view.now = self.limiter.remote.now();
            if let Err(failure) = result {
                // What a late sync was granted goes back, so this request is still owed.
                let failure = Failure { may_have_run: false, ..failure };
                self.fall_back(index, calls::take(&self.charges[index]), failure);
            }
        }
    }

    pub fn conclude(mut self) -> Verdict {
        let mut statuses = std::mem::take(&mut self.statuses);
        let outcome = all_or_nothing::conclude(&self, self.charges, &mut statuses, self.denied);
        Verdict { outcome, source: self.source.1, statuses }
    }

    fn is_stopped(&self) -> bool {
        self.is_refused || self.denied.is_some()
    }

    fn change<T>(
        &self,
        charge: &Charge,
        change: impl FnOnce(&mut CounterState, FleetView) -> T,
    ) -> T {
        self.limiter.change(charge.into(), self.view, |state| change(state, self.view))
    }

    fn fall_back(&mut self, index: usize, action: Action, failure: Failure) {
        let charge = &self.charges[index];
        let status =
            self.change(charge, |state, view| state.fall_back(charge, action, failure, view));
        self.decide(index, status, Source::Fallback);
    }

    /// With no status, the charge's limit denies.
    fn decide(&mut self, index: usize, status: Option<LimitStatus>, source: Source) {
        let is_enforced = !self.charges[index].limit.shadow;
        self.source = self.source.max((is_enforced, source));
        match status {
            Some(status) => self.is_refused |= status.over && is_enforced,
            None => self.denied = Some(index),
        }
        self.statuses[index] = status;
    }
}

impl<R: Remote> Corrections for Check<'_, R> {
    fn refund(&self, charge: &Charge, counted_at: Time) {
        self.limiter.settle(charge, counted_at, 0);
    }

    fn count_refusal(&self, charge: &Charge) -> Option<LimitStatus> {
        self.change(charge, |state, view| state.count_refusal(charge, view.now))
    }

    fn known_refusal(&self, charge: &Charge) -> Option<LimitStatus> {
        self.change(charge, |state, view| state.last_refusal(charge.cost, view.now))
    }
}

impl<R: Remote> Drop for Check<'_, R> {
    fn drop(&mut self) {
        for (charge, mut status) in self.charges.iter().zip(std::mem::take(&mut self.statuses)) {
            all_or_nothing::refund(self, charge, &mut status);
        }
    }
}
