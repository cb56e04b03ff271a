//! The work of each interval: syncing tallies, renewing slots and reporting debts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::{Distributed, Remote};
use crate::classify::Subject;
use crate::clock::Time;
use crate::limiter::Stats;
use crate::limiter::counter::{CounterState, INTERVAL, Listed, PollReason};
use crate::store::Counter;

/// Debts go out at this many an interval, so that a fleet's do not bury a Redis that has just come
/// back. A client who is still sending does not wait in line: its next request reports its debt.
const DEBTORS_PER_INTERVAL: usize = 500;
/// More than there are counters, since one that is evicted stays listed until its turn.
const MOST_DEBTORS: usize = 400_000;

#[derive(Default)]
pub(super) struct Lists {
    busy: Mutex<Vec<Counter>>,
    debtors: Mutex<VecDeque<Counter>>,
}

/// A counter that this gateway keeps a tally for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HotKey {
    pub subject: Subject,
    pub limit: Arc<str>,
    pub requests_per_second: u64,
    pub tokens_held: u64,
}

impl Lists {
    pub fn enlist(&self, counter: Counter, state: &mut CounterState) {
        let Some((listed, wanted)) = state.listing() else { return };
        if wanted.busy && !listed.busy {
            listed.busy = true;
            self.busy.lock().push(counter);
        }
        if wanted.debtor && !listed.debtor {
            let mut debtors = self.debtors.lock();
            listed.debtor = debtors.len() < MOST_DEBTORS;
            debtors.extend(listed.debtor.then_some(counter));
        }
    }
}

impl<R: Remote> Distributed<R> {
    /// Call once an interval.
    pub fn tick(self: &Arc<Self>) {
        self.maintain(PollReason::Tick, DEBTORS_PER_INTERVAL);
    }

    /// Sends back every token and debt. They have arrived when [`Distributed::is_idle`].
    pub fn hand_back(self: &Arc<Self>) {
        self.maintain(PollReason::Shutdown, 20 * DEBTORS_PER_INTERVAL);
    }

    pub fn is_idle(&self) -> bool {
        self.calls_in_flight.load(Relaxed) == 0 && self.regions.is_idle()
    }

    fn maintain(self: &Arc<Self>, reason: PollReason, most_debtors: usize) {
        let view = self.view();
        self.regions.send_due(if reason == PollReason::Shutdown { Time::LATEST } else { view.now });
        let maintain = |counter: Counter, unlist: fn(&mut Listed)| {
            self.counters.lock(counter.subject).if_present(counter, |state| {
                if let Some((listed, _)) = state.listing() {
                    unlist(listed);
                }
                self.dispatch(counter, state, reason, view);
            });
        };
        let busy = std::mem::take(&mut *self.lists.busy.lock());
        let debtors: Vec<_> = {
            let mut debtors = self.lists.debtors.lock();
            let count = debtors.len().min(most_debtors);
            debtors.drain(..count).collect()
        };
        busy.into_iter().for_each(|counter| maintain(counter, |listed| listed.busy = false));
        debtors.into_iter().for_each(|counter| maintain(counter, |listed| listed.debtor = false));
    }

    pub fn stats(&self) -> Stats {
        let now = self.remote.now();
        let hot_key = |counter: Counter| {
            self.counters.lock(counter.subject).if_present(counter, |state| {
                let (limit, requests, tokens_held) = state.hot_key(now)?;
                Some(HotKey {
                    subject: counter.subject,
                    limit: Arc::clone(&limit.name),
                    requests_per_second: requests * 1000 / INTERVAL.as_millis() as u64,
                    tokens_held,
                })
            })?
        };
        let busy = self.lists.busy.lock().clone();
        let debtors = self.lists.debtors.lock().len();
        Stats {
            counters: self.counters.len(),
            hot_keys: busy.into_iter().filter_map(hot_key).collect(),
            debtors,
            syncs: self.syncs.load(Relaxed),
            fleet_size: self.fleet.load(Relaxed),
        }
    }
}
