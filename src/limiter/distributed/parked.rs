//! The outboxes of counters whose shard is down.
//!
//! They are kept here and not with their counters, which may be evicted before the shard is back.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use crate::limiter::FleetView;
use crate::limiter::counter::{Extended, Outbox, PackedOutbox};
use crate::rules::Limit;
use crate::store::Counter;

/// As many counters as the limiter's table remembers, in about 20 MB. One that has debts in several
/// slices of a period takes 64 bytes more, and 16 for each slice.
pub const MOST_PARKED: usize = 300_000;

#[derive(Default)]
pub(super) struct ParkedOutboxes {
    /// A tree, since a hash table this large would stall requests each time it grew.
    outboxes: BTreeMap<Counter, (Arc<Limit>, PackedOutbox)>,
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
    pub fn debt(&mut self) -> u64 {
        let debts = self.outboxes.values_mut().map(|(_, packed)| packed.change(|it| it.debt()));
        debts.fold(0, u64::saturating_add)
    }

    /// Moves a counter's outbox here.
    pub fn park(&mut self, counter: Counter, from: &mut Extended, view: FleetView) {
        let outbox = std::mem::take(&mut from.outbox);
        from.has_parked_outbox = true;
        if let Some((_, parked)) = self.outboxes.get_mut(&counter) {
            parked.change(|parked| parked.merge(&from.limit.quota, outbox, view));
        } else if self.outboxes.len() < MOST_PARKED {
            self.outboxes.insert(counter, (Arc::clone(&from.limit), PackedOutbox::new(outbox)));
        } else {
            self.dropped = self.dropped.saturating_add(outbox.debt());
        }
    }

    /// Moves a counter's outbox back to it.
    pub fn unpark(&mut self, counter: Counter, to: &mut Extended, view: FleetView) {
        to.has_parked_outbox = false;
        if let Some((_, parked)) = self.outboxes.remove(&counter) {
            to.outbox.merge(&to.limit.quota, parked.unpack(), view);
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
        for (number, (&counter, (limit, packed))) in (1..).zip(next) {
            // At the end of the tree the cursor stays unset, and the next turn starts again.
            self.cursor = (number == count).then_some(counter);
            let has_expired = |outbox: &mut Outbox| {
                outbox.update(&limit.quota, view);
                outbox.is_empty()
            };
            if packed.change(has_expired) {
                expired.push(counter);
            } else if accepts_background_calls(counter) {
                ready.push((counter, Arc::clone(limit)));
            }
        }
        expired.into_iter().for_each(|counter| self.forget(counter));
        ready
    }
}
