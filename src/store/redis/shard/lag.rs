//! How far behind the gateway itself is running.

use std::time::Duration;

use crate::clock::Time;

/// How long a sample counts.
const SAMPLE_LIFETIME: Duration = Duration::from_secs(1);
/// The most that is added to a deadline, however overloaded the gateway is.
const MAX_LAG: Duration = Duration::from_millis(50);

/// The longest that a ready task has lately waited for its turn, or calls for room in the window:
/// some microseconds, unless the gateway is saturated.
///
/// Redis gets that much longer to answer. Requests are waiting that long in any case, and what
/// swamps the gateway (a shared processor, a full network queue) holds up Redis's replies too.
#[derive(Default)]
pub struct GatewayLag {
    longest: Duration,
    until: Time,
    /// Since when every write has left calls waiting.
    backlog_began: Option<Time>,
}

impl GatewayLag {
    pub fn observe(&mut self, waited: Duration, now: Time) {
        let waited = waited.min(MAX_LAG);
        if waited >= self.longest || now >= self.until {
            (self.longest, self.until) = (waited, now + SAMPLE_LIFETIME);
        }
    }

    /// Counts the time for which writes have not emptied the queue. Nothing is written to a stalled
    /// shard, so a stall cannot lengthen its own deadline.
    pub fn observe_write(&mut self, left_calls_waiting: bool, now: Time) {
        let began = self.backlog_began.take().unwrap_or(now);
        self.backlog_began = left_calls_waiting.then_some(began);
        self.observe(now.since(began), now);
    }

    /// As of the last observation.
    pub fn get(&self) -> Duration {
        self.longest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_longest_recent_wait_within_a_bound() {
        let (mut lag, start, short) = (GatewayLag::default(), Time::from_secs(100), MAX_LAG / 50);
        lag.observe(Duration::from_secs(5), start);
        lag.observe(short, start + SAMPLE_LIFETIME / 2);
        assert_eq!(lag.get(), MAX_LAG);
        lag.observe(short, start + SAMPLE_LIFETIME);
        assert_eq!(lag.get(), short);
    }

    #[test]
    fn a_backlog_counts_for_as_long_as_writes_do_not_clear_it() {
        let (mut lag, ms) = (GatewayLag::default(), Duration::from_millis);
        for (at, left_calls_waiting) in [(0, true), (4, true), (9, false), (40, false)] {
            lag.observe_write(left_calls_waiting, Time::EPOCH + ms(at));
        }
        assert_eq!(lag.get(), ms(9));
    }
}
