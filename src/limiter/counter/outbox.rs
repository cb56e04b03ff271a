//! Adjustments that Redis has yet to hear of: refunds, settled costs, and an outage's debts.

use crate::algorithm::Quota;
use crate::clock::Time;
use crate::store::Ops;

/// An amount, and when on the store's clock it took place.
pub type Adjustment = (i64, Time);

/// The date for usage of this moment: the start of its slice, so that a outbox's entries stay few,
/// but never in the window before.
pub fn date(quota: &Quota, now: Time) -> Time {
    quota.period().slice(now).start.max(quota.period().window(now).start)
}

#[derive(Debug, Default)]
pub struct Outbox {
    entries: Vec<Adjustment>,
    is_urgent: bool,
}

impl Outbox {
    /// Notes an adjustment to send at once.
    pub fn post(&mut self, amount: i64, at: Time) {
        self.is_urgent = true;
        self.defer(amount, at);
    }

    /// Notes an adjustment to send with the next tick.
    pub fn defer(&mut self, amount: i64, at: Time) {
        let same_time = self.entries.iter().rposition(|entry| entry.1 == at);
        // A outbox goes out as one call. Once that is full, times are given up, not amounts.
        let is_full = self.entries.len() == Ops::MAX;
        match same_time.or(is_full.then_some(Ops::MAX - 1)) {
            Some(index) => self.entries[index].0 = self.entries[index].0.saturating_add(amount),
            None => self.entries.push((amount, at)),
        }
    }

    /// Drops what no algorithm would still count, so that a long outage's backlog is bounded.
    pub fn forget_lapsed(&mut self, quota: &Quota, now: Time) {
        let oldest = now - 2 * quota.period().duration();
        self.entries.retain(|(_, at)| *at > oldest);
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    pub fn take(&mut self) -> Vec<Adjustment> {
        let mut entries = std::mem::take(self).entries;
        entries.retain(|(amount, _)| *amount != 0);
        entries
    }

    pub fn heap_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<Adjustment>()
    }
}
