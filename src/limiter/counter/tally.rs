//! A hot key's tokens, paid for ahead. The gateway spends only what it holds.
//!
//! A sync is one call that returns the surplus or reserves more. It is made once an interval, and at
//! once when a request finds too few tokens. Such requests wait for it together.

use std::sync::Arc;

use tokio::sync::SetOnce;

use super::FleetView;
use super::rate::INTERVAL;
use crate::algorithm::{Algorithm, Quota};
use crate::clock::Time;
use crate::limiter::receipt::{Receipt, slice_start};
use crate::rules::Limit;
use crate::store::{Failure, Reading};

/// The next sync to finish, for requests to wait on.
pub type PendingSync = Arc<SetOnce<Result<(), Failure>>>;

#[derive(Debug)]
pub struct Tally {
    held: u64,
    /// When Redis counted the tokens that are held. `None` before the first sync.
    receipt: Option<Receipt>,
    state: SyncState,
    pending: PendingSync,
    /// The total cost of the requests that wait on `pending`.
    waiting: u64,
    /// The cost of the latest request that found too few tokens.
    last_cost: u64,
    created: Time,
    last_sync: Time,
}

/// What a sync asks Redis for.
pub struct SyncRequest {
    /// The fewest tokens that are worth taking.
    pub need: u64,
    /// How many to hold afterwards.
    pub target: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SyncState {
    Idle,
    InFlight,
    /// The last sync woke requests of this total cost and brought too little for them. They are
    /// about to come back, so the next sync starts now and asks for them too.
    Short {
        woken: u64,
    },
    /// The last sync failed. Until this time, requests make their own calls.
    Paused {
        until: Time,
    },
}

/// The most that one gateway may hold beyond what waiting requests need: its part of 3% of the
/// limit, and of half the burst. On 50 gateways it is 0 for any limit under 1,667.
pub fn cap(limit: &Limit, view: FleetView) -> u64 {
    let quota = &limit.quota;
    let whole = match quota.algorithm() {
        Algorithm::SlidingLog | Algorithm::LeakyBucket | Algorithm::Concurrency => 0,
        _ => (quota.limit() * 3 / 100).min(quota.capacity() / 2),
    };
    whole / u64::from(view.sharers(limit))
}

impl Tally {
    pub fn new(now: Time) -> Self {
        Self {
            held: 0,
            receipt: None,
            state: SyncState::Idle,
            pending: PendingSync::default(),
            waiting: 0,
            last_cost: 1,
            created: now,
            last_sync: now,
        }
    }

    pub fn held(&self) -> u64 {
        self.held
    }

    pub fn spend(&mut self, cost: u64) -> Option<Receipt> {
        self.held = self.held.checked_sub(cost)?;
        self.receipt
    }

    /// Returns how much of `amount` it had.
    pub fn spend_up_to(&mut self, amount: u64) -> u64 {
        let spent = amount.min(self.held);
        self.held -= spent;
        spent
    }

    /// Removes the tokens above `keep`, for the caller to refund.
    pub fn take_surplus(&mut self, keep: u64) -> Option<(u64, Receipt)> {
        let surplus = self.spend_up_to(self.held.saturating_sub(keep));
        self.receipt.filter(|_| surplus > 0).map(|receipt| (surplus, receipt))
    }

    /// Keeps refunded tokens to spend again, if Redis counted them at about the same time as the
    /// ones that are held. Returns whether it did.
    pub fn put_back(&mut self, quota: &Quota, tokens: u64, refunded: Receipt) -> bool {
        let is_alike = self.receipt.is_some_and(|held| match quota.algorithm().is_bucket() {
            true => refunded.at + 3 * INTERVAL >= held.at,
            false => slice_start(quota, refunded.at) == slice_start(quota, held.at),
        });
        self.held += if is_alike { tokens } else { 0 };
        is_alike
    }

    /// Queues a request for the next sync, or returns `None` if it should make its own call.
    ///
    /// Unless told to `skip_warm_up`, a tally reserves nothing in its first interval. Otherwise a short
    /// burst would leave tokens unused on this gateway while another refuses the client.
    pub fn join_next_sync(
        &mut self,
        cost: u64,
        skip_warm_up: bool,
        now: Time,
    ) -> Option<PendingSync> {
        self.last_cost = cost;
        match self.state {
            SyncState::Paused { until } if now < until => return None,
            SyncState::Idle if !skip_warm_up && now < self.created + INTERVAL => return None,
            _ => self.waiting += cost,
        }
        Some(Arc::clone(&self.pending))
    }

    pub fn is_in_flight(&self) -> bool {
        self.state == SyncState::InFlight
    }

    /// Whether requests need a sync that has not been started.
    pub fn is_awaited(&self) -> bool {
        matches!(self.state, SyncState::Short { .. }) || self.waiting > 0 && !self.is_in_flight()
    }

    /// Whether this interval's sync is due. One that requests caused a moment ago counts as it.
    pub fn is_due(&self, now: Time) -> bool {
        match self.state {
            SyncState::InFlight => false,
            SyncState::Paused { until } => now >= until,
            _ => now >= self.last_sync + INTERVAL * 9 / 10,
        }
    }

    /// Asks for enough for the waiting requests, and for two intervals of `demand` up to `cap`. If the
    /// cap is below one request, it only asks whether there is room, and each request then makes its
    /// own call.
    pub fn begin_sync(&mut self, cap: u64, demand: u64, now: Time) -> SyncRequest {
        let woken = if let SyncState::Short { woken } = self.state { woken } else { 0 };
        (self.state, self.last_sync) = (SyncState::InFlight, now);
        let target = self.waiting + woken + cap.min(2 * demand);
        SyncRequest { need: self.last_cost, target: if cap < self.last_cost { 0 } else { target } }
    }

    /// Takes in the reply and wakes the waiting requests. All that is held is from now on dated by
    /// this sync; returned is what was held before, with its old receipt.
    pub fn finish_sync(&mut self, reading: &Reading, receipt: Receipt) -> Option<(u64, Receipt)> {
        let earlier = self.receipt.replace(receipt).map(|earlier| (self.held, earlier));
        self.held += reading.granted;
        let has_more = reading.granted > 0 && reading.wait.is_zero();
        let woken = self.wake(Ok(()));
        self.state = if has_more && woken > self.held {
            SyncState::Short { woken }
        } else {
            SyncState::Idle
        };
        earlier
    }

    pub fn fail_sync(&mut self, failure: Failure, now: Time) {
        self.state = SyncState::Paused { until: now + INTERVAL };
        self.wake(Err(failure));
    }

    /// Returns the cost of the requests that were waiting.
    fn wake(&mut self, result: Result<(), Failure>) -> u64 {
        // This cannot fail: each `PendingSync` is set once, as it is replaced.
        let _ = std::mem::take(&mut self.pending).set(result);
        std::mem::take(&mut self.waiting)
    }
}
