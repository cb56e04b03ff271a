//! A hot key's tokens, paid for ahead. The gateway spends only what it holds.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::SetOnce;

use super::rate::{INTERVAL, RateWindow};
use crate::algorithm::{Algorithm, Quota};
use crate::clock::Time;
use crate::limiter::LimitStatus;
use crate::store::{Failure, Reading};

/// A sync on its way to Redis, for requests to wait on.
pub type PendingSync = Arc<SetOnce<Result<(), Failure>>>;

/// Tokens that the store counted at one time, and can take back as of that time.
pub type Grant = (u64, Time);

#[derive(Debug)]
pub struct Tally {
    /// Oldest first. They are spent from the front and handed back from the back.
    grants: VecDeque<Grant>,
    held: u64,
    demand: RateWindow,
    /// Demand as it stood at the last sync, halved at each one after, so that one quiet interval
    /// does not leave the next one short.
    usual_demand: u64,
    /// The cost of the latest request to wait, and of all that are waiting.
    cost: u64,
    waiting: u64,
    /// The cost of the requests that the last sync woke, until the next poll.
    woken: u64,
    pending_sync: PendingSync,
    is_in_flight: bool,
    started: Time,
    synced: Time,
    /// After a failed sync, requests go their own way until then.
    paused_until: Time,
    /// From the last reply: the store's clock, its remaining budget, and when that next grows.
    store_time: Time,
    store_remaining: u64,
    resets: Time,
}

/// What one sync hands back and asks for.
#[derive(Debug)]
pub struct SyncRequest {
    pub returns: Vec<Grant>,
    pub need: u64,
    pub want: u64,
}

/// The most that one gateway may hold: its part of 3% of the limit, and of half the burst.
pub fn cap(quota: &Quota, fleet: u32) -> u64 {
    let whole = match quota.algorithm() {
        Algorithm::SlidingLog | Algorithm::LeakyBucket | Algorithm::Concurrency => 0,
        _ => (quota.limit() * 3 / 100).min(quota.capacity() / 2),
    };
    whole / u64::from(fleet)
}

impl Tally {
    pub fn new(cost: u64, now: Time) -> Self {
        Self {
            grants: VecDeque::new(),
            held: 0,
            demand: RateWindow::default(),
            usual_demand: 0,
            cost,
            waiting: 0,
            woken: 0,
            pending_sync: PendingSync::default(),
            is_in_flight: false,
            started: now,
            synced: now,
            paused_until: Time::EPOCH,
            store_time: Time::LATEST,
            store_remaining: 0,
            resets: now,
        }
    }

    pub fn held(&self) -> u64 {
        self.held
    }

    pub fn note_demand(&mut self, cost: u64, now: Time) {
        self.demand.note(cost, now);
    }

    pub fn is_older_than_an_interval(&self, now: Time) -> bool {
        now >= self.started + INTERVAL
    }

    pub fn is_paused(&self, now: Time) -> bool {
        now < self.paused_until
    }

    pub fn is_in_flight(&self) -> bool {
        self.is_in_flight
    }

    pub fn has_waiters(&self) -> bool {
        self.waiting > 0 || self.woken > self.held
    }

    /// A top-up stands in for the next timed sync, unless it was most of an interval ago.
    pub fn is_due(&self, now: Time) -> bool {
        now >= self.synced + INTERVAL * 9 / 10
    }

    pub fn spend(&mut self, cost: u64, now: Time) -> Option<LimitStatus> {
        self.held = self.held.checked_sub(cost)?;
        let (mut owed, mut counted_at) = (cost, self.store_time);
        while let Some((tokens, at)) = self.grants.front_mut().filter(|_| owed > 0) {
            let spent = owed.min(*tokens);
            (owed, *tokens, counted_at) = (owed - spent, *tokens - spent, *at);
            if *tokens == 0 {
                self.grants.pop_front();
            }
        }
        let remaining = self.store_remaining + self.held;
        Some(LimitStatus::counted(remaining, self.resets.since(now), counted_at))
    }

    /// Takes back tokens that were spent a moment ago. Older ones belong to the store.
    pub fn put_back(&mut self, tokens: u64, at: Time) -> bool {
        let is_fresh = at + 3 * INTERVAL >= self.store_time;
        if is_fresh {
            self.held += tokens;
            match self.grants.iter_mut().find(|grant| grant.1 == at) {
                Some(grant) => grant.0 += tokens,
                None => self.grants.push_front((tokens, at)),
            }
        }
        is_fresh
    }

    /// Queues a request behind the sync that is in flight, or the one about to leave.
    pub fn wait(&mut self, cost: u64) -> PendingSync {
        self.cost = cost;
        self.waiting += cost;
        Arc::clone(&self.pending_sync)
    }

    /// Asks for what the waiting requests need, and up to `cap` more to hold. Where the cap is below
    /// their cost it only asks whether there is room, and each then makes an exact call of its own.
    pub fn begin_sync(&mut self, cap: u64, now: Time) -> SyncRequest {
        let demand = self.demand.peak(now);
        self.usual_demand = demand.max((self.usual_demand + demand) / 2);
        let wanted = self.waiting + self.woken + cap.min(2 * self.usual_demand);
        let target = if cap < self.cost { 0 } else { wanted };
        self.is_in_flight = true;
        self.synced = now;
        let want = target.saturating_sub(self.held);
        SyncRequest { returns: self.hand_back_above(target), need: self.cost, want }
    }

    /// Takes in the reply, and wakes the requests that waited. Those whom it cannot serve come
    /// straight back, so the demand that they stand for is kept if the store may have more.
    pub fn finish_sync(&mut self, reading: &Reading, at: Time, now: Time) {
        if reading.granted > 0 {
            self.held += reading.granted;
            self.grants.push_back((reading.granted, at));
        }
        self.store_time = at;
        self.store_remaining = reading.remaining;
        self.resets = now + reading.reset;
        self.woken = if reading.granted > 0 && reading.wait.is_zero() { self.waiting } else { 0 };
        self.wake(Ok(()));
    }

    /// Call once any follow-up sync has left: the woken requests now count themselves again.
    pub fn forget_woken(&mut self) {
        self.woken = 0;
    }

    pub fn fail(&mut self, failure: Failure, now: Time) {
        self.paused_until = now + INTERVAL;
        self.wake(Err(failure));
    }

    pub fn hand_back_above(&mut self, keep: u64) -> Vec<Grant> {
        let mut returns = Vec::new();
        while let Some((tokens, at)) = self.grants.back_mut().filter(|_| self.held > keep) {
            let surplus = (self.held - keep).min(*tokens);
            returns.push((surplus, *at));
            self.held -= surplus;
            *tokens -= surplus;
            if *tokens == 0 {
                self.grants.pop_back();
            }
        }
        returns
    }

    fn wake(&mut self, result: Result<(), Failure>) {
        (self.is_in_flight, self.waiting) = (false, 0);
        // Each pending_sync is set here, once, as it is replaced.
        let _ = std::mem::take(&mut self.pending_sync).set(result);
    }
}
