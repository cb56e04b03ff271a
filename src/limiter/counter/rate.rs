//! How much has arrived lately.

use std::time::Duration;

use crate::clock::Time;

/// How often a hot key's tally syncs, and the span over which heat and demand are measured.
pub const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default)]
pub struct RateWindow {
    interval_ends: Time,
    current: u32,
    previous: u32,
}

impl RateWindow {
    pub fn note(&mut self, amount: u64, now: Time) {
        if now >= self.interval_ends {
            let follows_on = now < self.interval_ends + INTERVAL;
            self.previous = if follows_on { self.current } else { 0 };
            self.interval_ends = if follows_on { self.interval_ends } else { now } + INTERVAL;
            self.current = 0;
        }
        self.current = self.current.saturating_add(amount.try_into().unwrap_or(u32::MAX));
    }

    /// The larger of this interval so far and the last one.
    pub fn peak(&self, now: Time) -> u64 {
        u64::from(if now < self.interval_ends {
            self.current.max(self.previous)
        } else if now < self.interval_ends + INTERVAL {
            self.current
        } else {
            0
        })
    }
}
