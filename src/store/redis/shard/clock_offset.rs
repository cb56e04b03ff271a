//! How far Redis's clock is ahead of the gateway's, so that debts can be dated as Redis would.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::clock::{self, Time};

const UNKNOWN: i64 = i64::MIN;
/// A reply that took longer says too little about when its call ran.
const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(100);
/// Every request reads the offset, so it is written only for a change of over this many microseconds.
const TOLERANCE: u64 = 1000;

/// In microseconds. One serves all shards, whose clocks are taken to agree.
pub struct ClockOffset(AtomicI64);

impl Default for ClockOffset {
    fn default() -> Self {
        Self(AtomicI64::new(UNKNOWN))
    }
}

impl ClockOffset {
    pub fn get(&self) -> Option<i64> {
        Some(self.0.load(Relaxed)).filter(|offset| *offset != UNKNOWN)
    }

    /// For a call that was `sent` and `received` on the gateway's clock, and `ran` on Redis's.
    pub fn observe(&self, sent: Time, ran: Time, received: Time) {
        let round_trip = received.since(sent);
        let offset = ran.micros().saturating_sub((sent + round_trip / 2).micros());
        let is_news = |known: i64| {
            let uncertainty = TOLERANCE + clock::micros(round_trip / 2) as u64;
            round_trip <= LONGEST_ROUND_TRIP && known.abs_diff(offset) > uncertainty
        };
        if self.get().is_none_or(is_news) {
            self.0.store(offset, Relaxed);
        }
    }
}
