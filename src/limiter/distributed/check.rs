//! One request's way through its limits: it passes them all, or is charged to none.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Distributed, Remote};
use crate::classify::Charge;
use crate::clock::Time;
use crate::limiter::all_or_nothing::{self, Corrections};
use crate::limiter::counter::{Account, Context, Draw, Flight};
use crate::limiter::verdict::LimitStatuses;
use crate::limiter::{LimitStatus, Source, Verdict, calls};
use crate::store::{Action, Failure};

/// A request waits for the sync in flight and for the next, which knows of it. If others have
/// taken those tokens too, it makes a call of its own.
const MOST_WAITS: u8 = 2;

/// If it is dropped before it concludes, it gives back what it has taken.
pub(super) struct Check<'a, R: Remote> {
    shared: &'a Arc<Distributed<R>>,
    charges: &'a [Charge],
    statuses: LimitStatuses,
    /// Shadow limits name the source only if there is no other.
    source: (bool, Source),
    is_refused: bool,
    denied: Option<usize>,
    rounds: u8,
    context: Context,
}

/// The index of each charge, and what is asked for it.
type Asks = SmallVec<[(usize, Action); 2]>;

/// What a request is waiting for. Everything in it is already under way.
pub(super) struct Round<R: Remote> {
    calls: SmallVec<[(R::Pending, Asks); 1]>,
    flights: SmallVec<[(usize, Flight); 1]>,
}

impl<'a, R: Remote> Check<'a, R> {
    /// Looks for a known refusal before anything is spent.
    pub fn begin(shared: &'a Arc<Distributed<R>>, charges: &'a [Charge]) -> Self {
        let mut check = Self {
            shared,
            charges,
            statuses: smallvec![None; charges.len()],
            source: (false, Source::Memory),
            is_refused: false,
            denied: None,
            rounds: 0,
            context: shared.context(),
        };
        let (now, mut must_ask) = (check.context.now, false);
        for (index, charge) in charges.iter().enumerate() {
            let recall = |account: &mut Account| {
                // Only Redis can say just how much longer a counted refusal makes the wait.
                must_ask |= charge.limit.count_refused && !account.is_hot(now);
                account.recall(charge, now)
            };
            let mut part = shared.accounts.lock(charge.subject);
            check.statuses[index] = part.visit(charge.into(), Account::default, recall);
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
        let mut flights = SmallVec::new();
        for (index, charge) in self.charges.iter().enumerate() {
            if self.statuses[index].is_some() || self.is_stopped() {
                continue;
            }
            match self.change(charge, |account, context| account.draw(charge, may_wait, context)) {
                Draw::Spent(status) => self.decide(index, Some(status), Source::Tally),
                Draw::Over(status) => self.decide(index, Some(status), Source::Cache),
                Draw::Wait(flight) => flights.push((index, flight)),
                Draw::Ask => asks.push((index, calls::take(charge))),
            }
        }
        if self.is_stopped() || asks.is_empty() && flights.is_empty() {
            return None;
        }
        let calls = calls::by_subject(self.charges, asks).into_iter().map(|(call, indices)| {
            let asked = indices.into_iter().zip(call.ops.iter().map(|op| op.action)).collect();
            (self.shared.submit(call), asked)
        });
        Some(Round { calls: calls.collect(), flights })
    }

    pub async fn await_round(&mut self, round: Round<R>) {
        for (pending, asked) in round.calls {
            let result = pending.await;
            self.context.now = self.shared.remote.now();
            for (position, (index, action)) in asked.into_iter().enumerate() {
                let (reply, charge) = match &result {
                    Ok(reply) => (reply, &self.charges[index]),
                    Err(failure) => {
                        self.fall_back(index, action, *failure);
                        continue;
                    }
                };
                let reading = &reply.readings[position];
                self.shared.regions.observe(charge.into(), charge.limit.quota, reading);
                self.change(charge, |account, context| {
                    account.handle_reading(charge, action, reading, context)
                });
                self.decide(
                    index,
                    Some(LimitStatus::of(reading, &charge.limit.quota, reply.at)),
                    Source::Redis,
                );
            }
        }
        for (index, flight) in round.flights {
            if self.is_stopped() {
                break;
            }
            let landing = *flight.wait().await;
            self.context.now = self.shared.remote.now();
            if let Err(failure) = landing {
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

    fn change<T>(&self, charge: &Charge, change: impl FnOnce(&mut Account, Context) -> T) -> T {
        self.shared.change(charge.into(), self.context, |account| change(account, self.context))
    }

    fn fall_back(&mut self, index: usize, action: Action, failure: Failure) {
        let charge = &self.charges[index];
        let status = self
            .change(charge, |account, context| account.fall_back(charge, action, failure, context));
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
        self.shared.settle(charge, counted_at, 0);
    }

    fn count_refusal(&self, charge: &Charge) -> Option<LimitStatus> {
        self.change(charge, |account, context| account.count_refusal(charge, context.now))
    }

    fn known_refusal(&self, charge: &Charge) -> Option<LimitStatus> {
        self.change(charge, |account, context| account.last_refusal(charge.cost, context.now))
    }
}

impl<R: Remote> Drop for Check<'_, R> {
    fn drop(&mut self) {
        for (charge, mut status) in self.charges.iter().zip(std::mem::take(&mut self.statuses)) {
            all_or_nothing::refund(self, charge, &mut status);
        }
    }
}
