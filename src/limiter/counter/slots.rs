//! The concurrency slots that this gateway holds for one client.

use crate::algorithm::Quota;
use crate::clock::Time;
use crate::store::{Action, Slot};

/// A lease survives two lost renewals.
const RENEWALS_PER_LEASE: u32 = 4;

/// Slots are alike, so a request that ends releases any one of them.
#[derive(Debug, Default)]
pub struct Slots {
    /// Those that Redis has, or may have.
    registered: Vec<Slot>,
    /// Those granted in an outage. They need no release unless a renewal registers them first.
    unregistered: Vec<Slot>,
    renewed: Time,
}

impl Slots {
    pub fn in_use(&self) -> u64 {
        (self.registered.len() + self.unregistered.len()) as u64
    }

    pub fn hold_registered(&mut self, slot: Slot, now: Time) {
        if self.registered.is_empty() {
            self.renewed = now;
        }
        self.registered.push(slot);
    }

    pub fn hold_unregistered(&mut self, slot: Slot) {
        self.unregistered.push(slot);
    }

    /// Returns the slot to release in Redis, if there is one.
    pub fn release_one(&mut self) -> Option<Slot> {
        let registered = self.registered.pop();
        if registered.is_none() {
            self.unregistered.pop();
        }
        registered
    }

    /// The renewals that are due. They also put back any slot that Redis has lost.
    pub fn take_renewals(&mut self, quota: &Quota, now: Time) -> Vec<Action> {
        let due = self.renewed + quota.period().duration() / RENEWALS_PER_LEASE;
        if now < due && self.unregistered.is_empty() {
            return Vec::new();
        }
        self.renewed = now;
        self.registered.append(&mut self.unregistered);
        self.registered.iter().copied().map(Action::Renew).collect()
    }
}
