//! A counter's recent demand: the requests that no other limit refused, and what they cost.

use std::time::Duration;

use crate::clock::Time;

/// The span over which demand is measured, and the time between a tally's syncs.
pub const INTERVAL: Duration = Duration::from_millis(100);
/// From this many requests in an interval a key is hot. `next_step` says whether it gets a tally.
const HOT: u32 = 4;
/// From this many, the tally reserves tokens at once. See [`Tally::join_next_sync`](super::Tally::join_next_sync).
const FLOOD: u32 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    pub requests: u32,
    pub cost: u32,
}

#[derive(Debug, Default)]
pub struct RateWindow {
    interval_ends: Time,
    current: Demand,
    previous: Demand,
}

impl RateWindow {
    /// Negative amounts take back what was added a moment ago.
    pub fn add(&mut self, requests: i32, cost: i64, now: Time) {
        if now >= self.interval_ends {
            let is_next = now < self.interval_ends + INTERVAL;
            self.previous = if is_next { self.current } else { Demand::default() };
            self.interval_ends = if is_next { self.interval_ends } else { now } + INTERVAL;
            self.current = Demand::default();
        }
        let cost = cost.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        self.current.requests = self.current.requests.saturating_add_signed(requests);
        self.current.cost = self.current.cost.saturating_add_signed(cost);
    }

    /// The larger of this interval so far and the last whole one.
    pub fn peak(&self, now: Time) -> Demand {
        let Self { interval_ends, current, previous } = *self;
        if now < interval_ends {
            let requests = current.requests.max(previous.requests);
            Demand { requests, cost: current.cost.max(previous.cost) }
        } else if now < interval_ends + INTERVAL {
            current
        } else {
            Demand::default()
        }
    }

    pub fn is_hot(&self, now: Time) -> bool {
        self.peak(now).requests >= HOT
    }

    pub fn is_flood(&self, now: Time) -> bool {
        self.peak(now).requests >= FLOOD
    }
}
