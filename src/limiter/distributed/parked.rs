//! The outboxes of counters whose shard is down.
//!
//! They are kept here and not with their counters, which may be evicted before the shard is back.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use crate::limiter::FleetView;
use crate::limiter::counter::{Extended, Outbox};
use crate::rules::Limit;
use crate::store::Counter;

/// Two limits for each of 300,000 clients: about 80 MB, and 16 bytes more for each further
/// slice of a period in which a client was admitted.
pub const MOST_PARKED: usize = 600_000;

#[derive(Default)]
pub(super) struct ParkedOutboxes {
    /// A tree, since a hash table this large would stall requests each time it grew.
    outboxes: BTreeMap<Counter, (Arc<Limit>, Outbox)>,
    /// Where the last call to `next_ready` stopped.
    cursor: Option<Counter>,
    /// The usage that there was no room for, in units of cost.
    dropped: u64,
}

impl ParkedOutboxes {
    pub fn len(&self) -> usize {
        self.outboxes.len()
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// The usage that is parked, in units of cost.
    pub fn debt(&self) -> u64 {
        self.outboxes.values().fold(0, |sum, (_, outbox)| sum.saturating_add(outbox.debt()))
    }

    /// Moves a counter's outbox here.
    pub fn park(&mut self, counter: Counter, from: &mut Extended, view: FleetView) {
        let outbox = std::mem::take(&mut from.outbox);
        from.has_parked_outbox = true;
        if let Some((_, parked)) = self.outboxes.get_mut(&counter) {
            parked.merge(&from.limit.quota, outbox, view);
        } else if self.outboxes.len() < MOST_PARKED {
            self.outboxes.insert(counter, (Arc::clone(&from.limit), outbox));
        } else {
            self.dropped = self.dropped.saturating_add(outbox.debt());
        }
    }

    /// Moves a counter's outbox back to it.
    pub fn unpark(&mut self, counter: Counter, to: &mut Extended, view: FleetView) {
        to.has_parked_outbox = false;
        if let Some((_, parked)) = self.outboxes.remove(&counter) {
            to.outbox.merge(&to.limit.quota, parked, view);
            to.outbox.is_urgent = true;
        }
    }

    pub fn forget(&mut self, counter: Counter) {
        self.outboxes.remove(&counter);
    }

    /// Looks at the next `count` outboxes in turn, drops those whose usage no longer counts, and
    /// returns the counters of those whose shard `accepts_background_calls`.
    pub fn next_ready(
        &mut self,
        count: usize,
        view: FleetView,
        accepts_background_calls: impl Fn(Counter) -> bool,
    ) -> Vec<(Counter, Arc<Limit>)> {
        let start = self.cursor.take().map_or(Bound::Unbounded, Bound::Excluded);
        let (mut ready, mut expired) = (Vec::new(), Vec::new());
        let next = self.outboxes.range_mut((start, Bound::Unbounded)).take(count);
        for (number, (&counter, (limit, outbox))) in (1..).zip(next) {
            // At the end of the tree the cursor stays unset, and the next turn starts again.
            self.cursor = (number == count).then_some(counter);
            outbox.update(&limit.quota, view);
            if outbox.is_empty() {
                expired.push(counter);
            } else if accepts_background_calls(counter) {
                ready.push((counter, Arc::clone(limit)));
            }
        }
        expired.into_iter().for_each(|counter| self.forget(counter));
        ready
    }
}
