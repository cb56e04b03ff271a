//! How long a request waits for one shard: `[redis] timeout`, or else a multiple of its round trip.

use std::time::Duration;

use crate::clock::Time;

/// Takes the round trip to be the shortest seen lately, as TCP BBR does. Load, pauses and lost
/// packets only ever lengthen a round trip, so none of them lengthens the timeout, and a shard
/// that turns slow still misses its deadlines.
#[derive(Clone, Copy, Debug)]
pub struct ShardTimeout {
    configured: Option<Duration>,
    round_trip: Option<Duration>,
    slower: Option<SlowerRun>,
}

/// Samples in a row that were all longer than the round trip in use.
#[derive(Clone, Copy, Debug)]
struct SlowerRun {
    since: Time,
    shortest: Duration,
}

impl ShardTimeout {
    /// The bounds of a timeout that is not configured.
    pub const FLOOR: Duration = Duration::from_millis(5);
    pub const CEILING: Duration = Duration::from_millis(100);
    /// One round trip for the network, and two for jitter and Redis's queue.
    const ROUND_TRIPS: u32 = 3;
    /// A run of slower samples this long sets the round trip. One is usually under way already, from
    /// ordinary jitter, so a move further away is accepted after once to twice this time.
    const SLOWER_RUN: Duration = Duration::from_secs(15);

    pub fn new(configured: Option<Duration>) -> Self {
        Self { configured, round_trip: None, slower: None }
    }

    /// Takes in how long one successful command took, whether or not that was too long.
    pub fn observe(&mut self, sample: Duration, now: Time) {
        if self.round_trip.is_none_or(|round_trip| sample <= round_trip) {
            (self.round_trip, self.slower) = (Some(sample), None);
            return;
        }
        let run = self.slower.get_or_insert(SlowerRun { since: now, shortest: sample });
        run.shortest = run.shortest.min(sample);
        if now.since(run.since) >= Self::SLOWER_RUN {
            (self.round_trip, self.slower) = (Some(run.shortest), None);
        }
    }

    pub fn get(&self) -> Duration {
        Self::at_distance(self.configured, self.round_trip.unwrap_or_default())
    }

    /// The timeout for a shard that is steadily `round_trip` away.
    pub fn at_distance(configured: Option<Duration>, round_trip: Duration) -> Duration {
        configured.unwrap_or(
            round_trip.saturating_mul(Self::ROUND_TRIPS).clamp(Self::FLOOR, Self::CEILING),
        )
    }

    /// `None` until the first sample.
    pub fn round_trip(&self) -> Option<Duration> {
        self.round_trip
    }

    /// Whether a quicker sample would shorten the timeout.
    pub fn could_fall(&self) -> bool {
        self.configured.is_none() && self.get() > Self::FLOOR
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// The timeout in milliseconds, after a sample of `micros` and some jitter in each of `seconds`.
    fn after(timeout: &mut ShardTimeout, seconds: Range<i64>, micros: u64) -> u128 {
        for second in seconds {
            let jitter = second as u64 * 37 % 100;
            timeout.observe(Duration::from_micros(micros + jitter), Time::from_secs(second));
        }
        timeout.get().as_millis()
    }

    #[test]
    fn the_first_sample_sets_it_within_its_bounds() {
        assert_eq!(ShardTimeout::new(None).get(), ShardTimeout::FLOOR);
        for (micros, millis) in [(200, 5), (1600, 5), (8000, 24), (30_000, 90), (1_500_000, 100)] {
            assert_eq!(after(&mut ShardTimeout::new(None), 0..1, micros), millis);
        }
    }

    #[test]
    fn a_configured_timeout_never_changes() {
        let mut timeout = ShardTimeout::new(Some(Duration::from_millis(2)));
        assert_eq!(after(&mut timeout, 0..100, 30_000), 2);
        assert_eq!(timeout.round_trip().unwrap().as_millis(), 30);
        assert!(!timeout.could_fall());
    }

    #[test]
    fn a_move_further_away_is_accepted_after_15_to_32_seconds_whenever_it_comes() {
        for moved in 1..60 {
            let mut timeout = ShardTimeout::new(None);
            after(&mut timeout, 0..moved, 200);
            assert_eq!(after(&mut timeout, moved..moved + 15, 8000), 5);
            assert_eq!(after(&mut timeout, moved + 15..moved + 32, 8000), 24);
        }
    }

    #[test]
    fn a_shard_that_is_quick_now_and_then_has_not_moved() {
        let mut timeout = ShardTimeout::new(None);
        for start in (0..600).step_by(10) {
            after(&mut timeout, start..start + 1, 200);
            assert_eq!(after(&mut timeout, start + 1..start + 10, 40_000), 5);
        }
    }

    #[test]
    fn a_late_reply_after_a_long_silence_changes_nothing() {
        let mut timeout = ShardTimeout::new(None);
        after(&mut timeout, 0..10, 200);
        assert_eq!(after(&mut timeout, 3600..3610, 900_000), 5);
    }

    #[test]
    fn one_quick_sample_brings_it_down() {
        let mut timeout = ShardTimeout::new(None);
        assert_eq!(after(&mut timeout, 0..60, 40_000), 100);
        assert!(timeout.could_fall());
        assert_eq!(after(&mut timeout, 60..61, 200), 5);
    }
}
