//! The work of each tick: syncing tallies, renewing slots and sending outboxes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Distributed, Remote};
use crate::clock::Time;
use crate::limiter::counter::{INTERVAL, PollReason};
use crate::limiter::{HotKey, Stats};
use crate::store::Counter;

/// Parked outboxes are sent at this many a tick, so that a fleet's do not swamp a Redis that has just
/// come back.
const UNPARKED_PER_TICK: usize = 500;
/// A stopping gateway has only seconds, and keeps up to this many calls in flight.
const MOST_IN_FLIGHT_AT_SHUTDOWN: usize = 10_000;

impl<R: Remote> Distributed<R> {
    /// Call it once an interval.
    pub fn tick(self: &Arc<Self>) {
        self.regions.send_due(self.remote.now());
        self.maintain(PollReason::Tick, UNPARKED_PER_TICK);
    }

    /// Starts returning every token and sending every outbox. Call it again until it returns true,
    /// which means that Redis has them all.
    pub fn flush(self: &Arc<Self>) -> bool {
        // A task that ends after this may bring more to send, so it takes another call to be sure.
        let in_flight = self.tasks.load(Relaxed);
        self.regions.send_due(Time::LATEST);
        self.maintain(PollReason::Shutdown, MOST_IN_FLIGHT_AT_SHUTDOWN.saturating_sub(in_flight));
        let unsent = self.tasks.load(Relaxed) + self.parked.lock().len();
        in_flight + unsent == 0 && self.regions.is_idle()
    }

    /// The usage, in units of cost, that waits for a shard to come back.
    pub fn parked_debt(&self) -> u64 {
        self.parked.lock().debt()
    }

    /// The usage, in units of cost, that was dropped because too many outboxes were parked.
    pub fn dropped_debt(&self) -> u64 {
        self.parked.lock().dropped()
    }

    fn maintain(self: &Arc<Self>, reason: PollReason, most_unparked: usize) {
        let view = self.view();
        let scheduled = std::mem::take(&mut *self.scheduled.lock());
        for counter in scheduled {
            self.counters.lock(counter.subject).if_present(counter, |state| {
                state.extended_if_any().into_iter().for_each(|it| it.is_scheduled = false);
                self.poll(counter, state, reason, view);
            });
        }
        let accepts_background_calls =
            |counter: Counter| self.remote.accepts_background_calls(counter.subject);
        let ready = self.parked.lock().next_ready(most_unparked, view, accepts_background_calls);
        for (counter, limit) in ready {
            // The counter may have been evicted, and with it this flag. The poll then unparks.
            self.change(counter, view, |state| {
                state.ensure_extended(&limit).has_parked_outbox = true
            });
        }
    }

    pub fn stats(&self) -> Stats {
        let now = self.remote.now();
        let hot_key = |counter: Counter| {
            self.counters.lock(counter.subject).if_present(counter, |state| {
                let (limit, requests, tokens_held) = state.hot_key(now)?;
                Some(HotKey {
                    subject: counter.subject,
                    limit: Arc::clone(&limit.name),
                    requests_per_second: u64::from(requests) * 1000 / INTERVAL.as_millis() as u64,
                    tokens_held,
                })
            })?
        };
        let scheduled = self.scheduled.lock().clone();
        let debtors = self.parked.lock().len();
        Stats {
            counters: self.counters.len(),
            hot_keys: scheduled.into_iter().filter_map(hot_key).collect(),
            debtors,
            dropped_debt: self.dropped_debt(),
            syncs: self.syncs.load(Relaxed),
            fleet_size: self.fleet.load(Relaxed),
        }
    }
}
