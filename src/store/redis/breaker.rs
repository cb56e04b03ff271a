//! Decides when a shard is not worth waiting for, and when it is again.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::store::Urgency;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BreakerState {
    Closed,
    /// Only probes are sent.
    Open,
    /// The shard answers again, and hears every gateway's debts before it counts for them.
    Recovering,
}

impl BreakerState {
    pub const ALL: [Self; 3] = [Self::Closed, Self::Open, Self::Recovering];

    pub fn admits(self, urgency: Urgency) -> bool {
        match self {
            Self::Closed => true,
            Self::Open => false,
            Self::Recovering => urgency == Urgency::Background,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::Recovering => "recovering",
        }
    }
}

/// One shard's circuit breaker. It starts closed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Breaker {
    open: bool,
    /// The failures since the last success, and when the first of them was.
    run: Option<(u32, Time)>,
    recovering_until: Time,
}

impl Breaker {
    /// How often to probe while [`has_failures`](Self::has_failures).
    pub const PROBE_INTERVAL: Duration = Duration::from_millis(200);
    /// Long enough for every gateway to have probed and then reported its debts.
    pub const RECOVERY: Duration = Duration::from_millis(750);
    /// It opens after this many failures in a row, spanning this long. A fork for a snapshot or
    /// a slow command fails many calls at once, and is over sooner.
    const OPEN_AFTER: (u32, Duration) = (3, Duration::from_millis(250));

    /// For a shard that takes the place of one that failed.
    pub fn opened() -> Self {
        Self { open: true, ..Self::default() }
    }

    pub fn state(&self, now: Time) -> BreakerState {
        if self.open {
            BreakerState::Open
        } else if now < self.recovering_until {
            BreakerState::Recovering
        } else {
            BreakerState::Closed
        }
    }

    /// When the state will next change of itself.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        (self.state(now) == BreakerState::Recovering).then_some(self.recovering_until)
    }

    /// True after any failure, so that the breaker of a shard with no traffic still opens and closes.
    pub fn has_failures(&self) -> bool {
        self.open || self.run.is_some()
    }

    /// A probe or a request's call got its reply within `[redis] timeout`.
    pub fn succeeded(&mut self, now: Time) {
        self.run = None;
        if std::mem::take(&mut self.open) {
            self.recovering_until = now + Self::RECOVERY;
        }
    }

    /// A probe or a call timed out, was refused, or lost its connection.
    pub fn failed(&mut self, now: Time) {
        let (failures, since) = self.run.get_or_insert((0, now));
        *failures = failures.saturating_add(1);
        self.open |= *failures >= Self::OPEN_AFTER.0 && now.since(*since) >= Self::OPEN_AFTER.1;
    }
}

#[cfg(test)]
mod tests {
    use super::BreakerState::{Closed, Open, Recovering};
    use super::*;

    fn ms(millis: i64) -> Time {
        Time::from_micros(millis * 1000)
    }

    fn after_failures(at: impl IntoIterator<Item = i64>) -> Breaker {
        let mut breaker = Breaker::default();
        at.into_iter().for_each(|millis| breaker.failed(ms(millis)));
        breaker
    }

    #[test]
    fn a_hiccup_does_not_open_it_however_many_calls_fail() {
        let breaker = after_failures(0..200);
        assert_eq!(breaker.state(ms(200)), Closed);
        assert!(breaker.has_failures());
    }

    #[test]
    fn one_failure_on_each_side_of_a_pause_does_not_open_it() {
        assert_eq!(after_failures([0, 5000]).state(ms(5000)), Closed);
    }

    #[test]
    fn a_success_ends_the_run() {
        let mut breaker = after_failures([0, 100, 200]);
        breaker.succeeded(ms(210));
        assert!(!breaker.has_failures());
        breaker.failed(ms(300));
        assert_eq!(breaker.state(ms(300)), Closed);
    }

    #[test]
    fn it_opens_on_a_long_run_and_hears_debts_before_it_closes() {
        let mut breaker = after_failures([0, 100, 250]);
        assert_eq!(breaker.state(ms(60_000)), Open);
        assert!(!Open.admits(Urgency::Background));

        breaker.succeeded(ms(60_000));
        breaker.succeeded(ms(60_500));
        assert_eq!(breaker.state(ms(60_749)), Recovering);
        assert!(Recovering.admits(Urgency::Background) && !Recovering.admits(Urgency::Patient));
        assert_eq!(breaker.next_change(ms(60_001)), Some(ms(60_750)));
        assert_eq!(breaker.state(ms(60_750)), Closed);
    }
}
