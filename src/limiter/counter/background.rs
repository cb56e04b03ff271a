//! The calls that a counter makes in the background, and what it does with their replies.

use std::sync::Arc;

use super::outbox::Adjustment;
use super::tally::{self, SyncRequest};
use super::{CounterState, Extended, FleetView, HOT, Listed};
use crate::classify::Subject;
use crate::clock::Time;
use crate::limiter::calls;
use crate::rules::{Limit, OnStoreFailure};
use crate::store::{Action, Call, Failure, Mode, Op, Ops, Reply, Urgency};

/// Why a counter is being polled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PollReason {
    /// A request or a reply has just changed it.
    Change,
    /// An interval has passed.
    Tick,
    /// The gateway is stopping.
    Shutdown,
}

/// What a background call was for.
pub struct BackgroundCall {
    limit: Arc<Limit>,
    /// The adjustments that it carries, to post again if it never leaves.
    adjustments: Vec<Adjustment>,
    purpose: Purpose,
}

#[derive(Clone, Copy)]
enum Purpose {
    Sync { need: u64 },
    Claim,
    Report,
}

impl BackgroundCall {
    pub fn is_sync(&self) -> bool {
        matches!(self.purpose, Purpose::Sync { .. })
    }
}

impl CounterState {
    /// Passes `send` each call that is due. `is_available` says whether the shard would take one.
    pub fn poll(
        &mut self,
        subject: Subject,
        reason: PollReason,
        view: FleetView,
        is_available: impl Fn() -> bool,
        mut send: impl FnMut(Call, BackgroundCall),
    ) {
        let Some(extended) = &mut self.extended else { return };
        let (now, fleet) = (view.now, view.sharers(&extended.limit));
        let is_timed = reason != PollReason::Change;
        if is_timed {
            extended.slots.renew_if_due(&extended.limit.quota, now);
            if reason == PollReason::Shutdown || self.requests.peak(now) < HOT {
                extended.retire_tally();
            }
        }
        let mut send = |extended: &Extended, call: Call, purpose| {
            let adjustments = call.ops.iter().filter_map(adjustment).collect();
            send(call, BackgroundCall { limit: Arc::clone(&extended.limit), adjustments, purpose });
        };

        let actions = extended.slots.take_actions();
        for call in calls::calls(subject, &extended.limit, actions, Urgency::Background) {
            send(extended, call, Purpose::Report);
        }
        // Counted refusals go ahead of a sync, so that the wait it brings back allows for them.
        let is_syncing = extended.tally.as_ref().is_some_and(|tally| tally.has_waiters());
        let is_due = is_timed || is_syncing || extended.outbox.is_urgent();
        if is_due && !extended.outbox.is_empty() && is_available() {
            let adjustments = extended.take_outbox(now);
            let actions = adjust(&adjustments);
            for call in calls::calls(subject, &extended.limit, actions, Urgency::Background) {
                send(extended, call, Purpose::Report);
            }
        }
        if let Some(SyncRequest { returns, need, want }) = extended.poll_sync(reason, fleet, now) {
            let returns: Vec<_> =
                returns.iter().map(|&(tokens, at)| (-(tokens as i64), at)).collect();
            let take = Action::Take { need, want, mode: Mode::Reserve };
            let (actions, urgency) =
                (adjust(&returns).chain([take]), calls::urgency(&extended.limit));
            for call in calls::calls(subject, &extended.limit, actions, urgency) {
                let is_last = call.ops.last().is_some_and(|op| op.action == take);
                send(
                    extended,
                    call,
                    if is_last { Purpose::Sync { need } } else { Purpose::Report },
                );
            }
        }
        if extended.share.is_none()
            && extended.limit.on_store_failure == OnStoreFailure::Local
            && let Some(op) =
                extended.claim.poll(&extended.limit, fleet, self.history.total(now), now)
        {
            let call = Call { subject, ops: Ops::one(op), urgency: Urgency::Background };
            send(extended, call, Purpose::Claim);
        }
    }

    pub fn handle_background_reply(
        &mut self,
        background: BackgroundCall,
        result: Result<Reply, Failure>,
        now: Time,
    ) {
        let BackgroundCall { limit, adjustments, purpose } = background;
        let reply = match result {
            Ok(reply) => reply,
            Err(failure) => {
                return self.extended(&limit).handle_failure(adjustments, purpose, failure, now);
            }
        };
        let Some(reading) = reply.readings.last() else { return };
        match purpose {
            Purpose::Report => {}
            Purpose::Claim => {
                self.extended(&limit).claim.handle_reading(&limit.quota, reading, now)
            }
            Purpose::Sync { need } => {
                self.learn(&limit, need, reading, true, now);
                if let Some(tally) = &mut self.extended(&limit).tally {
                    tally.finish_sync(reading, reply.at, now);
                }
            }
        }
    }

    /// The lists that hold the state, and those that should.
    pub fn listing(&mut self) -> Option<(&mut Listed, Listed)> {
        let extended = self.extended.as_mut()?;
        let wanted = Listed { busy: extended.is_busy(), debtor: !extended.outbox.is_empty() };
        Some((&mut extended.listed, wanted))
    }
}

impl Extended {
    fn retire_tally(&mut self) {
        self.hand_back();
        self.tally.take_if(|tally| !tally.is_in_flight());
    }

    fn take_outbox(&mut self, now: Time) -> Vec<Adjustment> {
        let adjustments = self.outbox.take();
        let Some(undrained) = self.share.as_ref().and_then(|share| share.undrained(now)) else {
            return adjustments;
        };
        let net = adjustments.iter().fold(0i64, |net, (amount, _)| net.saturating_add(*amount));
        Vec::from_iter(Some((net.min(undrained), Time::LATEST)).filter(|(owed, _)| *owed != 0))
    }

    fn poll_sync(&mut self, reason: PollReason, fleet: u32, now: Time) -> Option<SyncRequest> {
        let tally = self.tally.as_mut().filter(|tally| !tally.is_in_flight())?;
        let cap = tally::cap(&self.limit.quota, fleet);
        // An exhausted key is asked about by its next request, and one that holds nothing has no need.
        let is_timely = reason == PollReason::Tick
            && tally.is_due(now)
            && !tally.is_paused(now)
            && if self.refusals.any_lately(now) {
                tally.held() > cap
            } else {
                cap + tally.held() > 0
            };
        let sync = (tally.has_waiters() || is_timely).then(|| tally.begin_sync(cap, now));
        tally.forget_woken();
        sync
    }

    fn handle_failure(
        &mut self,
        adjustments: Vec<Adjustment>,
        purpose: Purpose,
        failure: Failure,
        now: Time,
    ) {
        if !failure.may_have_run {
            for (amount, at) in adjustments {
                self.outbox.defer(amount, at);
            }
        }
        if let (Purpose::Sync { .. }, Some(tally)) = (purpose, &mut self.tally) {
            tally.fail(failure, now);
        }
    }
}

fn adjustment(op: &Op) -> Option<Adjustment> {
    let Action::Adjust { amount, at } = op.action else { return None };
    Some((amount, at))
}

fn adjust(adjustments: &[Adjustment]) -> impl Iterator<Item = Action> {
    adjustments.iter().map(|&(amount, at)| Action::Adjust { amount, at })
}
