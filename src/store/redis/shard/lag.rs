//! How far behind the gateway itself is running.

use std::time::Duration;

use crate::clock::Time;

/// How long a sample counts.
const MEMORY: Duration = Duration::from_secs(1);
/// Beyond this, even a swamped gateway had better decide for itself.
const MOST: Duration = Duration::from_millis(50);

/// The longest that a ready task has lately waited for its turn: some microseconds, unless the
/// gateway is saturated.
///
/// Redis gets that much longer to answer. Requests are waiting that long in any case, and what
/// swamps the gateway (a shared processor, a full network queue) holds up Redis's replies too.
#[derive(Default)]
pub struct Lag {
    longest: Duration,
    until: Time,
}

impl Lag {
    pub fn observe(&mut self, waited: Duration, now: Time) {
        let waited = waited.min(MOST);
        if waited >= self.longest || now >= self.until {
            *self = Self { longest: waited, until: now + MEMORY };
        }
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
        let (mut lag, start, short) = (Lag::default(), Time::from_secs(100), MOST / 50);
        lag.observe(Duration::from_secs(5), start);
        lag.observe(short, start + MEMORY / 2);
        assert_eq!(lag.get(), MOST);
        lag.observe(short, start + MEMORY);
        assert_eq!(lag.get(), short);
    }
}
