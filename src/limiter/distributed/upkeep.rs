//! The work of each interval: syncing tallies, renewing slots and reporting debts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::{Distributed, Remote};
use crate::classify::Subject;
use crate::clock::Time;
use crate::limiter::Stats;
use crate::limiter::counter::{Account, INTERVAL, Listed, Occasion};
use crate::store::Counter;

/// Debts go out at this many an interval, so that a fleet's do not bury a Redis that has just come
/// back. A client who is still sending does not wait in line: its next request reports its debt.
const DEBTORS_PER_INTERVAL: usize = 500;
/// More than there are accounts, since one that is evicted stays listed until its turn.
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
    pub fn enlist(&self, counter: Counter, account: &mut Account) {
        let Some((listed, wanted)) = account.listing() else { return };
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
    pub fn upkeep(self: &Arc<Self>) {
        self.tend(Occasion::Upkeep, DEBTORS_PER_INTERVAL);
    }

    /// Sends back every token and debt. They have arrived when [`Distributed::is_idle`].
    pub fn hand_back(self: &Arc<Self>) {
        self.tend(Occasion::Farewell, 20 * DEBTORS_PER_INTERVAL);
    }

    pub fn is_idle(&self) -> bool {
        self.errands_out.load(Relaxed) == 0 && self.regions.is_idle()
    }

    fn tend(self: &Arc<Self>, occasion: Occasion, most_debtors: usize) {
        let context = self.context();
        self.regions.send_due(if occasion == Occasion::Farewell {
            Time::LATEST
        } else {
            context.now
        });
        let tend = |counter: Counter, unlist: fn(&mut Listed)| {
            self.accounts.lock(counter.subject).if_present(counter, |account| {
                if let Some((listed, _)) = account.listing() {
                    unlist(listed);
                }
                self.dispatch(counter, account, occasion, context);
            });
        };
        let busy = std::mem::take(&mut *self.lists.busy.lock());
        let debtors: Vec<_> = {
            let mut debtors = self.lists.debtors.lock();
            let count = debtors.len().min(most_debtors);
            debtors.drain(..count).collect()
        };
        busy.into_iter().for_each(|counter| tend(counter, |listed| listed.busy = false));
        debtors.into_iter().for_each(|counter| tend(counter, |listed| listed.debtor = false));
    }

    pub fn stats(&self) -> Stats {
        let now = self.remote.now();
        let hot_key = |counter: Counter| {
            self.accounts.lock(counter.subject).if_present(counter, |account| {
                let (limit, requests, tokens_held) = account.heat(now)?;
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
            counters: self.accounts.len(),
            hot_keys: busy.into_iter().filter_map(hot_key).collect(),
            debtors,
            syncs: self.syncs.load(Relaxed),
            fleet_size: self.fleet.load(Relaxed),
        }
    }
}
