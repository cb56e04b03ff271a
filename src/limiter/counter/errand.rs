//! The calls that an account makes in the background, and what it does with their replies.

use std::sync::Arc;

use super::ledger::Adjustment;
use super::tally::{self, Sync};
use super::{Account, Affairs, Context, HOT, Listed};
use crate::classify::Subject;
use crate::clock::Time;
use crate::limiter::calls;
use crate::rules::{Limit, OnStoreFailure};
use crate::store::{Action, Call, Failure, Mode, Op, Ops, Reply, Urgency};

/// Why an account is being polled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// A request or a reply has just changed it.
    Change,
    /// An interval has passed.
    Upkeep,
    /// The gateway is stopping.
    Farewell,
}

/// What a background call was for.
pub struct Errand {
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

impl Errand {
    pub fn is_sync(&self) -> bool {
        matches!(self.purpose, Purpose::Sync { .. })
    }
}

impl Account {
    /// Passes `send` each call that is due. `is_available` says whether the shard would take one.
    pub fn poll(
        &mut self,
        subject: Subject,
        occasion: Occasion,
        context: Context,
        is_available: impl Fn() -> bool,
        mut send: impl FnMut(Call, Errand),
    ) {
        let Some(affairs) = &mut self.affairs else { return };
        let (now, fleet) = (context.now, context.sharers(&affairs.limit));
        let is_timed = occasion != Occasion::Change;
        if is_timed {
            affairs.slots.renew_if_due(&affairs.limit.quota, now);
            if occasion == Occasion::Farewell || self.requests.peak(now) < HOT {
                affairs.retire_tally();
            }
        }
        let mut send = |affairs: &Affairs, call: Call, purpose| {
            let adjustments = call.ops.iter().filter_map(adjustment).collect();
            send(call, Errand { limit: Arc::clone(&affairs.limit), adjustments, purpose });
        };

        let actions = affairs.slots.take_actions();
        for call in calls::calls(subject, &affairs.limit, actions, Urgency::Background) {
            send(affairs, call, Purpose::Report);
        }
        // Counted refusals go ahead of a sync, so that the wait it brings back allows for them.
        let is_syncing = affairs.tally.as_ref().is_some_and(|tally| tally.has_waiters());
        let is_due = is_timed || is_syncing || affairs.ledger.is_urgent();
        if is_due && !affairs.ledger.is_empty() && is_available() {
            let adjustments = affairs.take_ledger(now);
            let actions = adjust(&adjustments);
            for call in calls::calls(subject, &affairs.limit, actions, Urgency::Background) {
                send(affairs, call, Purpose::Report);
            }
        }
        if let Some(Sync { returns, need, want }) = affairs.poll_sync(occasion, fleet, now) {
            let returns: Vec<_> =
                returns.iter().map(|&(tokens, at)| (-(tokens as i64), at)).collect();
            let take = Action::Take { need, want, mode: Mode::Reserve };
            let (actions, urgency) =
                (adjust(&returns).chain([take]), calls::urgency(&affairs.limit));
            for call in calls::calls(subject, &affairs.limit, actions, urgency) {
                let is_last = call.ops.last().is_some_and(|op| op.action == take);
                send(affairs, call, if is_last { Purpose::Sync { need } } else { Purpose::Report });
            }
        }
        if affairs.loan.is_none()
            && affairs.limit.on_store_failure == OnStoreFailure::Local
            && let Some(op) =
                affairs.claim.poll(&affairs.limit, fleet, self.history.total(now), now)
        {
            let call = Call { subject, ops: Ops::one(op), urgency: Urgency::Background };
            send(affairs, call, Purpose::Claim);
        }
    }

    pub fn handle_errand(&mut self, errand: Errand, result: Result<Reply, Failure>, now: Time) {
        let Errand { limit, adjustments, purpose } = errand;
        let reply = match result {
            Ok(reply) => reply,
            Err(failure) => {
                return self.affairs(&limit).handle_failure(adjustments, purpose, failure, now);
            }
        };
        let Some(reading) = reply.readings.last() else { return };
        match purpose {
            Purpose::Report => {}
            Purpose::Claim => self.affairs(&limit).claim.land(&limit.quota, reading, now),
            Purpose::Sync { need } => {
                self.learn(&limit, need, reading, true, now);
                if let Some(tally) = &mut self.affairs(&limit).tally {
                    tally.land(reading, reply.at, now);
                }
            }
        }
    }

    /// The lists that hold the account, and those that should.
    pub fn listing(&mut self) -> Option<(&mut Listed, Listed)> {
        let affairs = self.affairs.as_mut()?;
        let wanted = Listed { busy: affairs.is_busy(), debtor: !affairs.ledger.is_empty() };
        Some((&mut affairs.listed, wanted))
    }
}

impl Affairs {
    fn retire_tally(&mut self) {
        self.hand_back();
        self.tally.take_if(|tally| !tally.is_in_flight());
    }

    fn take_ledger(&mut self, now: Time) -> Vec<Adjustment> {
        let adjustments = self.ledger.take();
        let Some(undrained) = self.loan.as_ref().and_then(|loan| loan.undrained(now)) else {
            return adjustments;
        };
        let net = adjustments.iter().fold(0i64, |net, (amount, _)| net.saturating_add(*amount));
        Vec::from_iter(Some((net.min(undrained), Time::LATEST)).filter(|(owed, _)| *owed != 0))
    }

    fn poll_sync(&mut self, occasion: Occasion, fleet: u32, now: Time) -> Option<Sync> {
        let tally = self.tally.as_mut().filter(|tally| !tally.is_in_flight())?;
        let cap = tally::cap(&self.limit.quota, fleet);
        // A dry key is asked about by its next request, and one that holds nothing has no need.
        let is_timely = occasion == Occasion::Upkeep
            && tally.is_due(now)
            && !tally.is_paused(now)
            && if self.refusals.any_lately(now) {
                tally.held() > cap
            } else {
                cap + tally.held() > 0
            };
        let sync = (tally.has_waiters() || is_timely).then(|| tally.take_off(cap, now));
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
                self.ledger.defer(amount, at);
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
