//! All that one gateway knows of one counter in Redis. No I/O and no clock.
//!
//! A request calls [`Account::recall`], then [`Account::draw`], and after a call of its own
//! [`Account::handle_reading`] or [`Account::fall_back`]. After any of these, [`Account::poll`]
//! gives the calls that the account wants made in the background.

mod claim;
mod errand;
mod fallback;
mod history;
mod ledger;
mod loan;
mod pulse;
mod refusals;
mod slots;
mod tally;

use std::sync::Arc;
use std::time::Duration;

use self::claim::Claim;
pub(super) use self::errand::{Errand, Occasion};
use self::history::History;
use self::ledger::Ledger;
use self::loan::Loan;
pub(super) use self::pulse::INTERVAL;
use self::pulse::Pulse;
use self::refusals::Refusals;
use self::slots::Slots;
pub(super) use self::tally::Flight;
use self::tally::Tally;
use super::distributed::regions::reach_of;
use super::{LimitStatus, calls};
use crate::algorithm::Algorithm;
use crate::classify::Charge;
use crate::clock::Time;
use crate::rules::Limit;
use crate::store::{Action, Reach, Reading, Resident};

/// A key is hot at this many requests in an interval.
const HOT: u64 = 4;
/// In its first interval a hot key reserves nothing below this many requests, so that a short
/// burst leaves no tokens stranded on one gateway while another refuses.
const FLOOD: u64 = 32;

/// The gateway's circumstances.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub now: Time,
    /// This region's gateways: at least 1.
    pub fleet: u32,
    pub regions: u32,
}

impl Context {
    /// The gateways that share a limit, taking the other region to be the size of this one.
    fn sharers(self, limit: &Limit) -> u32 {
        self.fleet.saturating_mul(if reach_of(limit) != Reach::ThisRegion {
            self.regions
        } else {
            1
        })
    }
}

#[derive(Debug, Default)]
pub(super) struct Account {
    requests: Pulse,
    history: History,
    affairs: Option<Box<Affairs>>,
}

/// What few clients need, kept apart so that the many stay small.
#[derive(Debug)]
struct Affairs {
    limit: Arc<Limit>,
    refusals: Refusals,
    tally: Option<Box<Tally>>,
    loan: Option<Box<Loan>>,
    ledger: Ledger,
    claim: Claim,
    slots: Slots,
    listed: Listed,
}

/// Which of the driver's upkeep lists hold the account.
#[derive(Debug, Default)]
pub(super) struct Listed {
    pub busy: bool,
    pub debtor: bool,
}

pub(super) enum Draw {
    Spent(LimitStatus),
    Over(LimitStatus),
    /// Wait for this sync, then draw again.
    Wait(Flight),
    /// Make a call of your own.
    Ask,
}

impl Account {
    /// Notes a request, and refuses it if its client is known to be over.
    pub fn recall(&mut self, charge: &Charge, now: Time) -> Option<LimitStatus> {
        let quota = &charge.limit.quota;
        if charge.cost > quota.capacity() {
            return Some(LimitStatus::over(0, quota.period().duration()));
        }
        self.requests.note(1, now);
        let affairs = self.affairs.as_mut()?;
        affairs.follow(&charge.limit);
        if let Some(tally) = &mut affairs.tally {
            tally.note_demand(charge.cost, now);
            if tally.held() >= charge.cost {
                return None;
            }
        }
        affairs.refusals.recall(charge.cost, now)
    }

    pub fn is_hot(&self, now: Time) -> bool {
        self.requests.peak(now) >= HOT
    }

    /// What Redis last said, however long ago, if that was to wait until after now.
    pub fn last_refusal(&self, cost: u64, now: Time) -> Option<LimitStatus> {
        self.affairs.as_ref()?.refusals.last_word(cost, now)
    }

    pub fn draw(&mut self, charge: &Charge, may_wait: bool, context: Context) -> Draw {
        let (now, fleet) = (context.now, context.sharers(&charge.limit));
        let quota = &charge.limit.quota;
        let tally = self.affairs.as_mut().and_then(|affairs| affairs.tally.as_mut());
        if let Some(status) = tally.and_then(|tally| tally.spend(charge.cost, now)) {
            self.note_admitted(charge, context);
            return Draw::Spent(status);
        }
        let requests = self.requests.peak(now);
        // A leaky bucket's delay and a slot's name are each one request's own.
        if requests < HOT
            || matches!(quota.algorithm(), Algorithm::LeakyBucket | Algorithm::Concurrency)
        {
            return Draw::Ask;
        }
        let affairs = self.affairs(&charge.limit);
        if let Some(status) = affairs.refusals.recall(charge.cost, now) {
            return Draw::Over(status);
        }
        // A dry key shares its calls even if it can hold nothing, so that one at a time asks again.
        let is_dry = affairs.refusals.any_lately(now);
        if !may_wait || !is_dry && tally::cap(quota, fleet) < charge.cost {
            return Draw::Ask;
        }
        let tally = affairs.tally.get_or_insert_with(|| Box::new(Tally::new(charge.cost, now)));
        let is_proven = is_dry
            || requests >= FLOOD
            || tally.is_in_flight()
            || tally.is_older_than_an_interval(now);
        if is_proven && !tally.is_paused(now) {
            Draw::Wait(tally.wait(charge.cost))
        } else {
            Draw::Ask
        }
    }

    /// Takes in the reply to a request's own call.
    pub fn handle_reading(
        &mut self,
        charge: &Charge,
        action: Action,
        reading: &Reading,
        context: Context,
    ) {
        if let Action::Acquire { slot, .. } = action {
            if reading.granted > 0 {
                self.affairs(&charge.limit).slots.hold(slot, context.now);
            }
            return;
        }
        if reading.granted > 0 {
            self.note_admitted(charge, context);
        }
        self.learn(&charge.limit, charge.cost, reading, false, context.now);
    }

    /// Changes what a counted request is charged; see [`calls::settlement`].
    pub fn settle(&mut self, limit: &Arc<Limit>, amount: i64, at: Time, now: Time) {
        if calls::holds_slots(limit) {
            return self.affairs(limit).slots.release_one();
        }
        let size = amount.unsigned_abs();
        if amount > 0 {
            self.history.add(&limit.quota, size, now);
        } else {
            self.history.remove(&limit.quota, size, at, now);
        }
        let affairs = self.affairs(limit);
        if amount < 0 && affairs.tally.as_mut().is_some_and(|tally| tally.put_back(size, at)) {
            return;
        }
        if amount < 0 {
            affairs.refusals = Refusals::default();
        }
        if let Some(loan) = &mut affairs.loan {
            loan.adjust(amount, now);
        }
        affairs.ledger.post(amount, at);
    }

    /// Charges a refusal that Redis has not seen to a limit that counts them. Returns how the limit
    /// then stands, if it is known to be over.
    pub fn count_refusal(&mut self, charge: &Charge, now: Time) -> Option<LimitStatus> {
        let Charge { limit, cost, .. } = charge;
        let affairs = self.affairs(limit);
        affairs.ledger.defer(*cost as i64, ledger::date(&limit.quota, now));
        affairs.refusals.lengthen(&limit.quota, *cost, now);
        affairs.refusals.last_word(*cost, now)
    }

    /// Forgets what was spent, after Redis has. Requests in flight keep their slots.
    pub fn reset(&mut self) {
        self.history = History::default();
        if let Some(affairs) = &mut self.affairs {
            (affairs.refusals, affairs.ledger, affairs.loan) = Default::default();
            if let Some(tally) = &mut affairs.tally {
                tally.hand_back_above(0);
            }
        }
    }

    /// For a hot key: its limit, its requests in an interval, and the tokens held for it.
    pub fn heat(&self, now: Time) -> Option<(&Arc<Limit>, u64, u64)> {
        let affairs = self.affairs.as_ref()?;
        Some((&affairs.limit, self.requests.peak(now), affairs.tally.as_ref()?.held()))
    }

    fn affairs(&mut self, limit: &Arc<Limit>) -> &mut Affairs {
        self.affairs.get_or_insert_with(|| Affairs::new(limit))
    }

    fn note_admitted(&mut self, charge: &Charge, context: Context) {
        let (now, fleet) = (context.now, context.sharers(&charge.limit));
        let quota = &charge.limit.quota;
        self.history.add(quota, charge.cost, now);
        if claim::is_above_share(quota, fleet, self.history.total(now)) {
            self.affairs(&charge.limit);
        }
    }

    /// Takes in what Redis said of the counter when it was asked for `cost`. A sync is this gateway's
    /// first call after a wait, so if it finds no room, another gateway has taken it.
    fn learn(
        &mut self,
        limit: &Arc<Limit>,
        cost: u64,
        reading: &Reading,
        is_sync: bool,
        now: Time,
    ) {
        self.history.full_at = now + reading.reset;
        let is_hot = self.is_hot(now);
        let is_dry = reading.over || is_hot && !reading.wait.is_zero();
        if !is_dry && self.affairs.is_none() {
            return;
        }
        let affairs = self.affairs(limit);
        if affairs.ledger.is_empty() {
            affairs.loan = None;
        }
        affairs.refusals.forget_up_to(reading.remaining);
        // The rate may have changed while the call was out.
        if is_dry && affairs.limit.quota == limit.quota {
            let hold = if is_hot {
                refusals::hot_hold(&limit.quota, is_sync && reading.over)
            } else {
                Duration::ZERO
            };
            affairs.refusals.remember(cost, reading, hold, now);
        }
    }
}

impl Affairs {
    fn new(limit: &Arc<Limit>) -> Box<Self> {
        Box::new(Self {
            limit: Arc::clone(limit),
            refusals: Refusals::default(),
            tally: None,
            loan: None,
            ledger: Ledger::default(),
            claim: Claim::default(),
            slots: Slots::default(),
            listed: Listed::default(),
        })
    }

    /// Keeps up with reloaded rules: a changed rate applies from the next request.
    fn follow(&mut self, limit: &Arc<Limit>) {
        if Arc::ptr_eq(&self.limit, limit) {
            return;
        }
        if self.limit.quota != limit.quota {
            (self.refusals, self.loan) = Default::default();
            self.hand_back();
        }
        self.limit = Arc::clone(limit);
    }

    fn hand_back(&mut self) {
        for (tokens, at) in self.tally.iter_mut().flat_map(|tally| tally.hand_back_above(0)) {
            self.ledger.post(-(tokens as i64), at);
        }
    }

    fn is_busy(&self) -> bool {
        self.tally.is_some() || self.slots.in_use() > 0
    }
}

impl Resident for Account {
    fn heap_bytes(&self) -> usize {
        let affairs = self.affairs.as_ref().map_or(0, |affairs| {
            let loan = if affairs.loan.is_some() { size_of::<Loan>() } else { 0 };
            size_of::<Affairs>() + loan + affairs.ledger.heap_bytes()
        });
        self.history.heap_bytes() + affairs
    }

    /// Tallies are bounded by the rate of requests, and slots by the connections.
    fn is_pinned(&self) -> bool {
        self.affairs.as_ref().is_some_and(|affairs| affairs.is_busy())
    }
}
