//! All that one gateway knows of one counter in Redis. No I/O and no clock.
//!
//! A request calls [`CounterState::recall`], then [`CounterState::next_step`], and after a call of its own
//! [`CounterState::handle_reading`] or [`CounterState::fall_back`]. After any of these, [`CounterState::poll`]
//! gives the calls that the state wants made in the background.

mod background;
mod claim;
mod fallback;
mod history;
mod local_share;
mod outbox;
mod rate;
mod refusals;
mod slots;
mod tally;

use std::sync::Arc;
use std::time::Duration;

pub(super) use self::background::{BackgroundCall, PollReason};
use self::claim::Claim;
use self::history::RecentUsage;
use self::local_share::LocalShare;
use self::outbox::Outbox;
pub(super) use self::rate::INTERVAL;
use self::rate::RateWindow;
use self::refusals::RefusalCache;
use self::slots::Slots;
pub(super) use self::tally::PendingSync;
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
pub(super) struct FleetView {
    pub now: Time,
    /// This region's gateways: at least 1.
    pub fleet: u32,
    pub regions: u32,
}

impl FleetView {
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
pub(super) struct CounterState {
    requests: RateWindow,
    history: RecentUsage,
    extended: Option<Box<Extended>>,
}

/// What few clients need, kept apart so that the many stay small.
#[derive(Debug)]
struct Extended {
    limit: Arc<Limit>,
    refusals: RefusalCache,
    tally: Option<Box<Tally>>,
    share: Option<Box<LocalShare>>,
    outbox: Outbox,
    claim: Claim,
    slots: Slots,
    listed: Listed,
}

/// Which of the driver's tick lists hold the state.
#[derive(Debug, Default)]
pub(super) struct Listed {
    pub busy: bool,
    pub debtor: bool,
}

pub(super) enum NextStep {
    Spent(LimitStatus),
    Over(LimitStatus),
    /// Wait for this sync, then next_step again.
    Wait(PendingSync),
    /// Make a call of your own.
    Ask,
}

impl CounterState {
    /// Notes a request, and refuses it if its client is known to be over.
    pub fn recall(&mut self, charge: &Charge, now: Time) -> Option<LimitStatus> {
        let quota = &charge.limit.quota;
        if charge.cost > quota.capacity() {
            return Some(LimitStatus::over(0, quota.period().duration()));
        }
        self.requests.note(1, now);
        let extended = self.extended.as_mut()?;
        extended.follow(&charge.limit);
        if let Some(tally) = &mut extended.tally {
            tally.note_demand(charge.cost, now);
            if tally.held() >= charge.cost {
                return None;
            }
        }
        extended.refusals.recall(charge.cost, now)
    }

    pub fn is_hot(&self, now: Time) -> bool {
        self.requests.peak(now) >= HOT
    }

    /// What Redis last said, however long ago, if that was to wait until after now.
    pub fn last_refusal(&self, cost: u64, now: Time) -> Option<LimitStatus> {
        self.extended.as_ref()?.refusals.unexpired(cost, now)
    }

    pub fn next_step(&mut self, charge: &Charge, may_wait: bool, view: FleetView) -> NextStep {
        let (now, fleet) = (view.now, view.sharers(&charge.limit));
        let quota = &charge.limit.quota;
        let tally = self.extended.as_mut().and_then(|extended| extended.tally.as_mut());
        if let Some(status) = tally.and_then(|tally| tally.spend(charge.cost, now)) {
            self.note_admitted(charge, view);
            return NextStep::Spent(status);
        }
        let requests = self.requests.peak(now);
        // A leaky bucket's delay and a slot's name are each one request's own.
        if requests < HOT
            || matches!(quota.algorithm(), Algorithm::LeakyBucket | Algorithm::Concurrency)
        {
            return NextStep::Ask;
        }
        let extended = self.extended(&charge.limit);
        if let Some(status) = extended.refusals.recall(charge.cost, now) {
            return NextStep::Over(status);
        }
        // An exhausted key shares its calls even if it can hold nothing, so that one at a time asks again.
        let is_exhausted = extended.refusals.any_lately(now);
        if !may_wait || !is_exhausted && tally::cap(quota, fleet) < charge.cost {
            return NextStep::Ask;
        }
        let tally = extended.tally.get_or_insert_with(|| Box::new(Tally::new(charge.cost, now)));
        let is_proven = is_exhausted
            || requests >= FLOOD
            || tally.is_in_flight()
            || tally.is_older_than_an_interval(now);
        if is_proven && !tally.is_paused(now) {
            NextStep::Wait(tally.wait(charge.cost))
        } else {
            NextStep::Ask
        }
    }

    /// Takes in the reply to a request's own call.
    pub fn handle_reading(
        &mut self,
        charge: &Charge,
        action: Action,
        reading: &Reading,
        view: FleetView,
    ) {
        if let Action::Acquire { slot, .. } = action {
            if reading.granted > 0 {
                self.extended(&charge.limit).slots.hold(slot, view.now);
            }
            return;
        }
        if reading.granted > 0 {
            self.note_admitted(charge, view);
        }
        self.learn(&charge.limit, charge.cost, reading, false, view.now);
    }

    /// Changes what a counted request is charged; see [`calls::settlement`].
    pub fn settle(&mut self, limit: &Arc<Limit>, amount: i64, at: Time, now: Time) {
        if calls::holds_slots(limit) {
            return self.extended(limit).slots.release_one();
        }
        let size = amount.unsigned_abs();
        if amount > 0 {
            self.history.add(&limit.quota, size, now);
        } else {
            self.history.remove(&limit.quota, size, at, now);
        }
        let extended = self.extended(limit);
        if amount < 0 && extended.tally.as_mut().is_some_and(|tally| tally.put_back(size, at)) {
            return;
        }
        if amount < 0 {
            extended.refusals = RefusalCache::default();
        }
        if let Some(share) = &mut extended.share {
            share.adjust(amount, now);
        }
        extended.outbox.post(amount, at);
    }

    /// Charges a refusal that Redis has not seen to a limit that counts them. Returns how the limit
    /// then stands, if it is known to be over.
    pub fn count_refusal(&mut self, charge: &Charge, now: Time) -> Option<LimitStatus> {
        let Charge { limit, cost, .. } = charge;
        let extended = self.extended(limit);
        extended.outbox.defer(*cost as i64, outbox::date(&limit.quota, now));
        extended.refusals.lengthen(&limit.quota, *cost, now);
        extended.refusals.unexpired(*cost, now)
    }

    /// Forgets what was spent, after Redis has. Requests in flight keep their slots.
    pub fn reset(&mut self) {
        self.history = RecentUsage::default();
        if let Some(extended) = &mut self.extended {
            (extended.refusals, extended.outbox, extended.share) = Default::default();
            if let Some(tally) = &mut extended.tally {
                tally.hand_back_above(0);
            }
        }
    }

    /// For a hot key: its limit, its requests in an interval, and the tokens held for it.
    pub fn hot_key(&self, now: Time) -> Option<(&Arc<Limit>, u64, u64)> {
        let extended = self.extended.as_ref()?;
        Some((&extended.limit, self.requests.peak(now), extended.tally.as_ref()?.held()))
    }

    fn extended(&mut self, limit: &Arc<Limit>) -> &mut Extended {
        self.extended.get_or_insert_with(|| Extended::new(limit))
    }

    fn note_admitted(&mut self, charge: &Charge, view: FleetView) {
        let (now, fleet) = (view.now, view.sharers(&charge.limit));
        let quota = &charge.limit.quota;
        self.history.add(quota, charge.cost, now);
        if claim::is_above_share(quota, fleet, self.history.total(now)) {
            self.extended(&charge.limit);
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
        let is_exhausted = reading.over || is_hot && !reading.wait.is_zero();
        if !is_exhausted && self.extended.is_none() {
            return;
        }
        let extended = self.extended(limit);
        if extended.outbox.is_empty() {
            extended.share = None;
        }
        extended.refusals.forget_up_to(reading.remaining);
        // The rate may have changed while the call was out.
        if is_exhausted && extended.limit.quota == limit.quota {
            let hold = if is_hot {
                refusals::hot_hold(&limit.quota, is_sync && reading.over)
            } else {
                Duration::ZERO
            };
            extended.refusals.remember(cost, reading, hold, now);
        }
    }
}

impl Extended {
    fn new(limit: &Arc<Limit>) -> Box<Self> {
        Box::new(Self {
            limit: Arc::clone(limit),
            refusals: RefusalCache::default(),
            tally: None,
            share: None,
            outbox: Outbox::default(),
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
            (self.refusals, self.share) = Default::default();
            self.hand_back();
        }
        self.limit = Arc::clone(limit);
    }

    fn hand_back(&mut self) {
        for (tokens, at) in self.tally.iter_mut().flat_map(|tally| tally.hand_back_above(0)) {
            self.outbox.post(-(tokens as i64), at);
        }
    }

    fn is_busy(&self) -> bool {
        self.tally.is_some() || self.slots.in_use() > 0
    }
}

impl Resident for CounterState {
    fn heap_bytes(&self) -> usize {
        let extended = self.extended.as_ref().map_or(0, |extended| {
            let share = if extended.share.is_some() { size_of::<LocalShare>() } else { 0 };
            size_of::<Extended>() + share + extended.outbox.heap_bytes()
        });
        self.history.heap_bytes() + extended
    }

    /// Tallies are bounded by the rate of requests, and slots by the connections.
    fn is_pinned(&self) -> bool {
        self.extended.as_ref().is_some_and(|extended| extended.is_busy())
    }
}
