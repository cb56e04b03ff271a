//! The calls that a counter makes for itself: tally syncs, its outbox, slot renewals and claims.

use std::sync::Arc;

use super::tally::{self, SyncRequest};
use super::{AnswerTo, CounterState, FleetView};
use crate::classify::Subject;
use crate::limiter::receipt::slice_start;
use crate::limiter::{Receipt, calls, policy};
use crate::rules::Limit;
use crate::store::{Action, Call, Failure, Mode, Op, Ops, Reply, Urgency};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PollReason {
    /// A request or a reply has just changed the counter.
    Change,
    /// An interval has passed.
    Tick,
    Shutdown,
}

/// What to remember of a call until its reply.
pub struct BackgroundCall {
    pub limit: Arc<Limit>,
    ops: Ops,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// The last op is a tally's take. Those before it are from the outbox.
    Sync,
    Claim,
    /// All of the ops are from the outbox, or renew slots.
    Report,
}

impl BackgroundCall {
    pub fn is_sync(&self) -> bool {
        self.purpose == Purpose::Sync
    }
}

impl CounterState {
    /// Passes `send` each call that is due. `accepts_background_calls` says whether the shard would take one.
    pub fn poll(
        &mut self,
        subject: Subject,
        reason: PollReason,
        view: FleetView,
        accepts_background_calls: impl Fn() -> bool,
        mut send: impl FnMut(Call, BackgroundCall),
    ) {
        let is_tick_or_shutdown = reason != PollReason::Change;
        if reason == PollReason::Shutdown || is_tick_or_shutdown && !self.is_hot(view.now) {
            self.drop_tally(view);
        }
        let take = self.poll_sync(reason, view);
        let Some(extended) = &mut self.extended else { return };
        let limit = &extended.limit;
        let mut send = |call: Call, purpose| {
            let ops = call.ops.clone();
            send(call, BackgroundCall { limit: Arc::clone(limit), ops, purpose });
        };

        // The outbox goes ahead of the take, so that the sync's answer allows for it.
        if take.is_some() || is_tick_or_shutdown || extended.outbox.is_urgent {
            let mut actions = Vec::new();
            if accepts_background_calls() {
                actions = extended.outbox.take_actions(&limit.quota, view);
                actions.extend(extended.slots.take_renewals(&limit.quota, view.now));
            }
            let urgency = take.map_or(Urgency::Background, |_| policy::urgency(limit));
            for call in calls::calls(subject, limit, actions.into_iter().chain(take), urgency) {
                let has_take = call.ops.last().map(|op| op.action) == take;
                send(call, if has_take { Purpose::Sync } else { Purpose::Report });
            }
        }
        if extended.local_share.is_none()
            && let Some(op) = extended.claim.poll(limit, self.usage.total(view.now), view)
        {
            send(Call { subject, ops: Ops::one(op), urgency: Urgency::Background }, Purpose::Claim);
        }
    }

    pub fn handle_reply(&mut self, call: &BackgroundCall, reply: &Reply, view: FleetView) {
        let (limit, quota) = (&call.limit, &call.limit.quota);
        let Some(reading) = reply.readings.last() else { return };
        match call.purpose {
            Purpose::Report => {}
            Purpose::Claim => {
                self.ensure_extended(limit).claim.handle_reading(quota, reading, view.now)
            }
            Purpose::Sync => {
                let need = call.ops.last().and_then(|op| op.action.as_take()).map_or(1, |it| it.0);
                self.learn(limit, need, reading, AnswerTo::Sync, view.now);
                let (extended, receipt) =
                    (self.ensure_extended(limit), Receipt::of(reading, reply.at));
                let earlier =
                    extended.tally.as_mut().and_then(|it| it.finish_sync(reading, receipt));
                // Tokens that are carried into a new slice are moved there in Redis too.
                if let Some((tokens, earlier)) = earlier
                    && !quota.algorithm().is_bucket()
                    && slice_start(quota, earlier.at) != slice_start(quota, receipt.at)
                {
                    extended.outbox.add(quota, -(tokens as i64), earlier, view);
                    extended.outbox.add(quota, tokens as i64, receipt, view);
                }
            }
        }
    }

    pub fn handle_failure(&mut self, call: &BackgroundCall, failure: Failure, view: FleetView) {
        let extended = self.ensure_extended(&call.limit);
        call.ops.iter().for_each(|op| extended.outbox.restore(op.action, failure.may_have_run));
        if let Some(tally) = extended.tally.as_mut().filter(|_| call.is_sync()) {
            tally.fail_sync(failure, view.now);
        }
    }

    /// Takes in what became of a call after [`handle_failure`](Self::handle_failure) was told that it
    /// may have run. Tokens that come too late are returned.
    pub fn handle_late_outcome(
        &mut self,
        call: &BackgroundCall,
        outcome: Result<Reply, Failure>,
        view: FleetView,
    ) {
        let extended = self.ensure_extended(&call.limit);
        match outcome {
            Ok(reply) => {
                if let Some(reading) = reply.readings.last().filter(|_| call.is_sync()) {
                    extended.queue(-(reading.granted as i64), Receipt::of(reading, reply.at), view);
                }
            }
            Err(failure) => {
                let is_usage = |op: &&Op| matches!(op.action, Action::Adjust { .. });
                let usage = call.ops.iter().filter(is_usage);
                usage.for_each(|op| extended.outbox.restore(op.action, failure.may_have_run));
            }
        }
    }

    /// Refunds the tally's tokens above `keep`.
    pub(super) fn return_tokens_above(&mut self, keep: u64, view: FleetView) {
        let Some(extended) = &mut self.extended else { return };
        let Some((tokens, receipt)) = extended.tally.as_mut().and_then(|it| it.take_surplus(keep))
        else {
            return;
        };
        // Unlike a request's charge, these were never used, so a bucket gets them back in full.
        let drains_at = Receipt::unsent(&extended.limit.quota, view.store_now()).drains_at;
        extended.queue(-(tokens as i64), Receipt { drains_at, ..receipt }, view);
        self.last_reading.add(-(tokens as i64));
    }

    /// A tally whose sync is in flight is kept until the next tick, to take in the reply.
    fn drop_tally(&mut self, view: FleetView) {
        self.return_tokens_above(0, view);
        if let Some(extended) = &mut self.extended {
            extended.tally.take_if(|tally| !tally.is_in_flight());
        }
    }

    /// Starts a sync if one is due, and returns its take.
    fn poll_sync(&mut self, reason: PollReason, view: FleetView) -> Option<Action> {
        let (extended, now) = (self.extended.as_mut()?, view.now);
        let tally = extended.tally.as_mut()?;
        let is_due = reason == PollReason::Tick && tally.is_due(now);
        if !is_due && !tally.is_awaited() {
            return None;
        }
        let (cap, held) = (tally::cap(&extended.limit, view), tally.held());
        // An exhausted key has nothing to reserve, and is asked about by its next request.
        let has_tokens_to_move =
            if extended.refusals.is_exhausted(now) { held > cap } else { cap + held > 0 };
        if !has_tokens_to_move && !tally.is_awaited() {
            return None;
        }
        let SyncRequest { need, target } =
            tally.begin_sync(cap, self.rate.peak(now).cost.into(), now);
        self.return_tokens_above(target, view);
        Some(Action::Take { need, want: target.saturating_sub(held), mode: Mode::Enforced })
    }
}
