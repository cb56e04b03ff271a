//! A bound on requests in flight that follows the upstream's latency.
//!
//! There is none while latency is near its usual level. When a queue doubles it, the bound is set
//! by Little's law to the upstream's throughput times the latency that is wanted, and then steered
//! to hold that. Latency that does not fall with the bound was never a queue: the upstream has
//! become slower, so that is its new usual level, and the bound is lifted.

use std::time::Duration;

use crate::clock::Time;

/// Latency is judged over a window of at least this long and this many responses.
const WINDOW: Duration = Duration::from_millis(100);
const SAMPLES: usize = 30;
/// Latency over its usual level: what is taken for overload, and what the bound aims at.
const OVERLOADED: f64 = 2.0;
const WANTED: f64 = 1.1;
/// Seconds of latency that may be the scheduler's or the network's, and so mean nothing.
const JITTER: f64 = 0.001;
/// Fewer requests in flight than this are not a queue.
const SMALLEST_QUEUE: u32 = 8;
const LOWEST_LIMIT: f64 = 2.0;
/// A bound that has not been met for this long is lifted.
const CALM: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Adaptive {
    /// Latency without a queue.
    usual: Option<Level>,
    /// The latencies of the present window, in seconds.
    window: Vec<f64>,
    window_opened: Time,
    slow_windows: u32,
    bound: Option<Bound>,
}

/// In seconds.
#[derive(Clone, Copy)]
struct Level {
    mean: f64,
    lower_quartile: f64,
}

struct Bound {
    limit: f64,
    /// Requests sent before the last cut say nothing of its effect.
    cut_at: Time,
    met_at: Time,
    /// The limit and the latency when the present run of cuts began.
    before_cuts: Option<(f64, f64)>,
}

impl Level {
    fn of(latencies: &mut [f64]) -> Self {
        let mean = latencies.iter().sum::<f64>() / latencies.len() as f64;
        let (_, quartile, _) =
            latencies.select_nth_unstable_by(latencies.len() / 4, f64::total_cmp);
        Self { mean, lower_quartile: *quartile }
    }

    /// The mean, as far as a queue explains it. A queue delays the quick requests too; a run of
    /// heavy ones does not.
    fn explained(self, usual: Self) -> f64 {
        self.mean.min(usual.mean + self.lower_quartile - usual.lower_quartile)
    }

    fn wanted(self) -> f64 {
        self.mean * WANTED + JITTER
    }

    fn towards(self, other: Self, weight: f64) -> Self {
        let step = |from: f64, to: f64| from + (to - from) * weight;
        Self {
            mean: step(self.mean, other.mean),
            lower_quartile: step(self.lower_quartile, other.lower_quartile),
        }
    }
}

impl Adaptive {
    pub fn limit(&self) -> Option<u32> {
        self.bound.as_ref().map(|bound| bound.limit.ceil() as u32)
    }

    pub fn note_full(&mut self, now: Time) {
        if let Some(bound) = &mut self.bound {
            bound.met_at = now;
        }
    }

    pub fn observe(&mut self, sent: Time, now: Time, in_flight: u32) {
        if self.bound.as_ref().is_some_and(|bound| sent < bound.cut_at) {
            return;
        }
        if self.window.is_empty() {
            self.window_opened = now;
        }
        self.window.push(now.since(sent).as_secs_f64());
        let span = now.since(self.window_opened).as_secs_f64();
        // The first window is brief, to catch the usual level before any queue has built up.
        let shortest = self.usual.map_or(0.0, |usual| usual.mean.max(WINDOW.as_secs_f64()));
        if self.window.len() < SAMPLES || span < shortest {
            return;
        }
        let (level, throughput) = (Level::of(&mut self.window), self.window.len() as f64 / span);
        self.window.clear();
        let usual = *self.usual.get_or_insert(level);
        if let Some(bound) = self.bound.take() {
            self.bound = self.steer(bound, level, usual, now);
        } else if self.is_overloaded(level, usual, in_flight) {
            let limit = (throughput * usual.wanted()).max(LOWEST_LIMIT);
            let before_cuts = Some((f64::from(in_flight), level.explained(usual)));
            self.bound = Some(Bound { limit, cut_at: now, met_at: now, before_cuts });
        }
    }

    /// Follows the usual level while there is no bound; slowly, if a queue may be building.
    fn is_overloaded(&mut self, level: Level, usual: Level, in_flight: u32) -> bool {
        let latency = level.explained(usual);
        if latency > usual.mean * OVERLOADED + JITTER && in_flight >= SMALLEST_QUEUE {
            self.slow_windows += 1;
        } else {
            self.slow_windows = 0;
            self.usual =
                Some(usual.towards(level, if latency < usual.wanted() { 0.1 } else { 0.02 }));
        }
        self.slow_windows >= 2
    }

    fn steer(&mut self, mut bound: Bound, level: Level, usual: Level, now: Time) -> Option<Bound> {
        self.slow_windows = 0;
        let (latency, wanted) = (level.explained(usual), usual.wanted());
        if latency <= wanted {
            bound.before_cuts = None;
            if bound.met_at >= self.window_opened {
                bound.limit *= (wanted / latency).min(1.1);
            }
            return (now.since(bound.met_at) < CALM).then_some(bound);
        }
        let (limit_before, latency_before) =
            *bound.before_cuts.get_or_insert((bound.limit, latency));
        if bound.limit < 0.6 * limit_before && latency > 0.85 * latency_before {
            self.usual = Some(level);
            return None;
        }
        if bound.limit <= LOWEST_LIMIT {
            // There is nothing left to cut, so this is as fast as the upstream goes.
            self.usual = Some(level);
        }
        bound.limit = (bound.limit * (wanted / latency).max(0.7)).max(LOWEST_LIMIT);
        bound.cut_at = now;
        Some(bound)
    }
}
