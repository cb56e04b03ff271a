//! The concurrency slots that this gateway holds for one client.

use crate::algorithm::Quota;
use crate::clock::Time;
use crate::store::{Action, Slot};

/// A lease survives two lost renewals.
const RENEWALS_PER_LEASE: u32 = 4;

/// Slots are alike, so a request that ends releases any one of them.
#[derive(Debug, Default)]
pub struct Slots {
    held: Vec<Slot>,
    renewed: Time,
    outbox: Vec<Action>,
}

impl Slots {
    pub fn in_use(&self) -> u64 {
        self.held.len() as u64
    }

    pub fn hold(&mut self, slot: Slot, now: Time) {
        if self.held.is_empty() {
            self.renewed = now;
        }
        self.held.push(slot);
    }

    pub fn release_one(&mut self) {
        self.outbox.extend(self.held.pop().map(Action::Release));
    }

    /// Releases a slot that Redis may have granted too late for its request.
    pub fn disown(&mut self, slot: Slot) {
        self.outbox.push(Action::Release(slot));
    }

    /// A renewal also tells Redis of slots that were granted without it, or that it has lost.
    pub fn renew_if_due(&mut self, quota: &Quota, now: Time) {
        if now >= self.renewed + quota.period().duration() / RENEWALS_PER_LEASE {
            self.renewed = now;
            self.outbox.extend(self.held.iter().copied().map(Action::Renew));
        }
    }

    /// What there is to send.
    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.outbox)
    }
}
