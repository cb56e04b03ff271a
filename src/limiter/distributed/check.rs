//! Takes one request through its limits, on the shards that their subjects belong to.
//!
//! It goes in rounds. In each, every undecided charge is paid from its tally, waits for the tally's
//! sync, or gets a call of its own. Most requests need one round, and none needs more than three.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Distributed, Remote};
use crate::classify::Charge;
use crate::limiter::all_or_nothing::{self, Corrections};
use crate::limiter::counter::{CounterState, NextStep, PendingSync};
use crate::limiter::stand_in::stand_in_candidates;
use crate::limiter::verdict::LimitStatuses;
use crate::limiter::{FleetView, LimitStatus, Receipt, Source, Verdict, calls, policy};
use crate::store::{Action, Failure, Pending, Reply, Urgency};

/// A request waits for the sync in flight, and then for the next, which asks for its cost. If other
/// requests have taken those tokens too, it makes a call of its own.
const MOST_WAITS: u8 = 2;

/// If it is dropped before it concludes, it refunds what it has taken.
pub(super) struct Check<'a, R: Remote> {
    pub limiter: &'a Arc<Distributed<R>>,
    pub charges: &'a [Charge],
    pub view: FleetView,
    /// One for each charge. `None` until it is decided.
    pub statuses: LimitStatuses,
    /// The charges whose shard failed.
    pub failures: Vec<FailedCharge>,
    /// The calls whose replies have not been taken in.
    calls: SmallVec<[OwnCall; 1]>,
    /// The calls that failed, and that Redis may have run.
    maybe_run: Vec<OwnCall>,
    /// The furthest that a limit had to go for its answer: first the enforced ones, then the shadows.
    sources: [Option<Source>; 2],
    /// An enforced limit is over, so the request gets 429.
    is_refused: bool,
    /// The charge whose limit denies without Redis, so that the request gets 503 unless it is refused.
    denied: Option<usize>,
    /// How many charges, from the first, have been added to their counters' demand.
    demand_noted: usize,
}

#[derive(Clone, Copy)]
pub(super) struct FailedCharge {
    pub index: usize,
    pub action: Action,
    pub failure: Failure,
}

/// A call for this request alone.
struct OwnCall {
    pending: Pending,
    /// For each op: the index of its charge, and its action.
    asked: SmallVec<[(usize, Action); 2]>,
}

impl<'a, R: Remote> Check<'a, R> {
    /// Looks for a cached refusal, before anything is spent.
    pub fn begin(limiter: &'a Arc<Distributed<R>>, charges: &'a [Charge]) -> Self {
        let mut check = Self {
            limiter,
            charges,
            view: limiter.view(),
            statuses: smallvec![None; charges.len()],
            failures: Vec::new(),
            calls: SmallVec::new(),
            maybe_run: Vec::new(),
            sources: [None; 2],
            is_refused: false,
            denied: None,
            demand_noted: 0,
        };
        let view = check.view;
        // A counted refusal lengthens the wait, and only Redis knows by just how much. So the cache
        // is not used with such a limit, unless the client is flooding.
        let must_ask = charges.iter().filter(|charge| charge.limit.count_refused).any(|charge| {
            let is_hot = |state: &mut CounterState| state.is_hot(view.now);
            limiter.counters.lock(charge.subject).if_present(charge.into(), is_hot) != Some(true)
        });
        for (index, charge) in charges.iter().enumerate() {
            let look_up = |state: &mut CounterState| {
                state.follow_reload(&charge.limit, view);
                if must_ask { None } else { state.refuse_from_cache(charge, view.now) }
            };
            let mut partition = limiter.counters.lock(charge.subject);
            let cached = partition.visit(charge.into(), CounterState::default, look_up);
            if let Some(refusal) = LimitStatus::never_fits(charge).or(cached) {
                check.decide(index, refusal, Source::Cache);
            }
        }
        check
    }

    /// Returns when each charge is decided or has failed, or when one has refused the request.
    pub async fn ask_shards(&mut self) {
        for round in 0.. {
            let syncs = self.start_round(round < MOST_WAITS);
            if self.calls.is_empty() && syncs.is_empty() {
                return;
            }
            while let Some(call) = self.calls.last_mut() {
                let outcome = (&mut call.pending).await;
                self.view.now = self.limiter.remote.now();
                let Some(call) = self.calls.pop() else { break };
                match outcome {
                    Ok(reply) => self.handle_reply(&call, &reply),
                    Err(failure) => self.fail(call, failure),
                }
            }
            for (index, sync) in syncs {
                if !self.is_stopped()
                    && let Err(failure) = *sync.wait().await
                {
                    // Whatever a late sync is granted goes back, so this request is not counted.
                    let failure = Failure { may_have_run: false, ..failure };
                    let action = calls::take(&self.charges[index]);
                    self.failures.push(FailedCharge { index, action, failure });
                }
                self.view.now = self.limiter.remote.now();
            }
        }
    }

    /// Takes each undecided charge's next step. Returns the syncs to wait for.
    fn start_round(&mut self, may_wait: bool) -> SmallVec<[(usize, PendingSync); 1]> {
        let (mut asks, mut syncs) = (SmallVec::<[_; 2]>::new(), SmallVec::new());
        for (index, charge) in self.charges.iter().enumerate() {
            let has_failed = self.failures.iter().any(|failed| failed.index == index);
            if self.statuses[index].is_some() || has_failed || self.is_stopped() {
                continue;
            }
            let is_first_step = index >= self.demand_noted;
            self.demand_noted = self.demand_noted.max(index + 1);
            let step = self.change(index, |state, charge, view| {
                if is_first_step {
                    state.note_demand(charge, view.now);
                }
                state.next_step(charge, may_wait, view)
            });
            match step {
                NextStep::Decided(status) if status.over => {
                    self.decide(index, status, Source::Cache)
                }
                NextStep::Decided(status) => self.decide(index, status, Source::Tally),
                NextStep::Wait(sync) => syncs.push((index, sync)),
                NextStep::Ask => asks.push((index, calls::take(charge))),
            }
        }
        if self.is_stopped() {
            return SmallVec::new();
        }
        for (mut call, indices) in calls::by_subject(self.charges, asks) {
            if indices.iter().any(|index| self.would_be_denied(&self.charges[*index])) {
                call.urgency = Urgency::Patient;
            }
            let asked = indices.into_iter().zip(call.ops.iter().map(|op| op.action)).collect();
            self.calls.push(OwnCall { pending: self.limiter.submit(call), asked });
        }
        syncs
    }

    /// Whether the limit guards a credential, and one failed call would get the request a 503.
    fn would_be_denied(&self, charge: &Charge) -> bool {
        let stand_in = || {
            self.limiter.remote.first_elsewhere(charge.subject, stand_in_candidates(charge.subject))
        };
        policy::denies_credential_guess(charge, self.view)
            && (charge.limit.is_stand_in || stand_in().is_none())
    }

    fn handle_reply(&mut self, call: &OwnCall, reply: &Reply) {
        for (&(index, action), reading) in call.asked.iter().zip(&reply.readings) {
            let charge = &self.charges[index];
            self.limiter.regions.observe(charge.into(), charge.limit.quota, reading);
            self.change(index, |state, charge, view| {
                state.handle_reading(charge, action, reading, view)
            });
            self.decide(
                index,
                LimitStatus::of(reading, &charge.limit.quota, reply.at),
                Source::Redis,
            );
        }
    }

    fn fail(&mut self, call: OwnCall, failure: Failure) {
        let failed = |&(index, action)| FailedCharge { index, action, failure };
        self.failures.extend(call.asked.iter().map(failed));
        self.maybe_run.extend(failure.may_have_run.then_some(call));
    }

    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Whether the request is already refused or denied, so that no more limits need be asked.
    pub fn is_stopped(&self) -> bool {
        self.is_refused || self.denied.is_some()
    }

    pub fn decide(&mut self, index: usize, status: LimitStatus, source: Source) {
        let is_shadow = self.charges[index].limit.shadow;
        let furthest = &mut self.sources[usize::from(is_shadow)];
        *furthest = Some(source).max(*furthest);
        self.is_refused |= status.over && !is_shadow;
        self.statuses[index] = Some(status);
    }

    pub fn deny(&mut self, index: usize) {
        (self.denied, self.sources[0]) = (Some(index), Some(Source::Fallback));
    }

    pub fn change<T>(
        &self,
        index: usize,
        change: impl FnOnce(&mut CounterState, &Charge, FleetView) -> T,
    ) -> T {
        let (charge, view) = (&self.charges[index], self.view);
        self.limiter.change(charge.into(), view, |state| change(state, charge, view))
    }

    pub fn conclude(mut self) -> Verdict {
        let mut statuses = self.finish_and_reconcile();
        if self.is_stopped() {
            let is_passed = |index: &usize| statuses[*index].is_none_or(|status| !status.over);
            for index in (0..self.demand_noted).filter(is_passed) {
                self.change(index, |state, charge, view| state.forget_demand(charge, view.now));
            }
        }
        let outcome = all_or_nothing::conclude(&self, self.charges, &mut statuses, self.denied);
        let source = self.sources[0].or(self.sources[1]).unwrap_or(Source::Memory);
        Verdict { outcome, source, statuses }
    }

    /// Ends the check, and leaves its charges for the caller to keep or refund. A call that is still
    /// unanswered is reconciled with them when its reply comes.
    pub fn finish_and_reconcile(&mut self) -> LimitStatuses {
        if !self.calls.is_empty() || !self.maybe_run.is_empty() {
            for call in self.calls.drain(..).chain(self.maybe_run.drain(..)) {
                let admitted =
                    |index: usize| self.statuses[index].and_then(|status| status.receipt);
                let asked = call
                    .asked
                    .iter()
                    .map(|&(index, action)| (self.charges[index].clone(), action, admitted(index)));
                self.limiter.spawn(reconcile(
                    Arc::clone(self.limiter),
                    call.pending,
                    asked.collect(),
                ));
            }
        }
        std::mem::take(&mut self.statuses)
    }
}

async fn reconcile<R: Remote>(
    limiter: Arc<Distributed<R>>,
    pending: Pending,
    asked: Vec<(Charge, Action, Option<Receipt>)>,
) {
    let (outcome, view) = (pending.final_outcome().await, limiter.view());
    for (position, (charge, action, admitted)) in asked.into_iter().enumerate() {
        let outcome = outcome.as_ref().map(|reply| (&reply.readings[position], reply.at));
        limiter.change((&charge).into(), view, |state| {
            state.reconcile(&charge, action, admitted, outcome.map_err(|failure| *failure), view);
        });
    }
}

impl<R: Remote> Corrections for Check<'_, R> {
    fn refund(&self, charge: &Charge, receipt: Receipt) {
        self.limiter.settle(charge, receipt, 0);
    }

    fn force_charge(&self, charge: &Charge) -> Receipt {
        self.limiter.change(charge.into(), self.view, |state| state.force_charge(charge, self.view))
    }

    fn unexpired_refusal(&self, charge: &Charge) -> Option<LimitStatus> {
        let refusal =
            |state: &mut CounterState| state.unexpired_refusal(charge.cost, self.view.now);
        self.limiter.counters.lock(charge.subject).if_present(charge.into(), refusal)?
    }
}

impl<R: Remote> Drop for Check<'_, R> {
    fn drop(&mut self) {
        for (charge, mut status) in self.charges.iter().zip(self.finish_and_reconcile()) {
            all_or_nothing::refund(self, charge, &mut status);
        }
    }
}
