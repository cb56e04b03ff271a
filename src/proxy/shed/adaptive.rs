//! A bound on requests in flight that follows the upstream's latency.
//!
//! Latency shows a queue at the upstream only after it has formed, and by then every priority waits
//! in it. So excess requests are held in the gateway, where `critical` ones can overtake them.
//!
//! *Depth* is the number of requests in flight. The *baseline* is the latency without a queue.
//!
//! 1. **Pacing.** The depth may exceed by half what the upstream has served at its baseline. That
//!    soft limit is the *pace*.
//! 2. **Probing.** When latency doubles, the wait in the gateway included, the bound is cut to the
//!    depth that should give the target latency (Little's law). If latency does not fall, there was
//!    no queue: the upstream has become slower, and that is its new baseline.
//! 3. **Shedding.** If latency falls and requests still wait, the upstream is overloaded. The bound
//!    is adjusted to hold the latency at the target.

use std::time::Duration;

use super::ShedMode;
use crate::clock::Time;

/// Latency is judged over a window of at least this long and this many responses.
const WINDOW: Duration = Duration::from_millis(100);
const SAMPLES: usize = 30;
/// Overload is latency over this multiple of the baseline, with the wait in the gateway included...
const OVERLOADED: f64 = 2.0;
/// ...and over this multiple at the upstream alone.
const QUEUED: f64 = 1.25;
/// The multiple of the baseline that the bound aims at.
const TARGET: f64 = 1.1;
/// Seconds of latency that may be the scheduler's or the network's, and so mean nothing.
const JITTER: f64 = 0.001;
/// Fewer requests in flight than this are not a queue.
const MIN_QUEUE: f64 = 8.0;
/// The pace, as a multiple of the depth served at the baseline. A `critical` request can become
/// this many times slower.
const HEADROOM: f64 = 1.5;
/// Pacing needs an accurate baseline, so it starts only after this many windows at normal latency.
const WINDOWS_BEFORE_PACING: u32 = 15;
/// Each window multiplies the pace by this, so a burst raises it for some hundreds of windows.
const PACE_DECAY: f64 = 0.995;
const MIN_LIMIT: f64 = 2.0;
/// A bound that has not been met for this long is lifted.
const LIFT_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct AdaptiveLimit {
    /// Latency without a queue.
    baseline: Option<Latency>,
    /// The baseline from before requests began to wait in the gateway, so not raised by a queue.
    baseline_before_backlog: Option<Latency>,
    /// Windows whose latency was under the target, since the baseline was last replaced.
    normal_windows: u32,
    /// The latencies of the present window, in seconds.
    window: Vec<f64>,
    /// The sum of the depths at which they were sent.
    depths: f64,
    window_opened: Time,
    /// Windows in a row that looked overloaded.
    slow_windows: u32,
    /// The limit while there is no bound. `None` until a window has set it.
    pace: Option<f64>,
    bound: Option<OverloadLimit>,
}

/// In seconds.
#[derive(Clone, Copy)]
struct Latency {
    mean: f64,
    lower_quartile: f64,
}

/// What one window showed.
#[derive(Clone, Copy)]
struct WindowStats {
    level: Latency,
    /// The mean number in flight when its requests were sent.
    depth: f64,
    /// How many were waiting in the gateway at its end.
    waiting: f64,
}

/// The bound while probing or shedding.
struct OverloadLimit {
    limit: f64,
    /// Requests sent before the last cut say nothing of its effect.
    cut_at: Time,
    /// When a request last found the limit full.
    met_at: Time,
    /// The depth and the latency when the present run of cuts began.
    before_cuts: Option<(f64, f64)>,
    /// Latency has fallen with the limit, and a backlog has remained.
    is_confirmed: bool,
}

impl Latency {
    fn of(latencies: &mut [f64]) -> Self {
        let mean = latencies.iter().sum::<f64>() / latencies.len() as f64;
        let (_, quartile, _) =
            latencies.select_nth_unstable_by(latencies.len() / 4, f64::total_cmp);
        Self { mean, lower_quartile: *quartile }
    }

    /// The mean, counting only as much of its rise as the lower quartile shares. A queue delays
    /// quick requests too, whereas a run of slow requests raises only the mean.
    fn due_to_queueing(self, baseline: Self) -> f64 {
        self.mean.min(baseline.mean + self.lower_quartile - baseline.lower_quartile)
    }

    fn target(self) -> f64 {
        self.mean * TARGET + JITTER
    }

    fn towards(self, other: Self, weight: f64) -> Self {
        let step = |from: f64, to: f64| from + (to - from) * weight;
        Self {
            mean: step(self.mean, other.mean),
            lower_quartile: step(self.lower_quartile, other.lower_quartile),
        }
    }
}

impl AdaptiveLimit {
    pub fn limit(&self) -> (u32, ShedMode) {
        let (limit, mode) = match &self.bound {
            None => (self.pace.unwrap_or(f64::MAX), ShedMode::Pacing),
            Some(OverloadLimit { limit, is_confirmed: false, .. }) => (*limit, ShedMode::Probing),
            Some(OverloadLimit { limit, is_confirmed: true, .. }) => (*limit, ShedMode::Shedding),
        };
        (limit.ceil() as u32, mode)
    }

    pub fn note_full(&mut self, now: Time) {
        if let Some(bound) = &mut self.bound {
            bound.met_at = now;
        }
    }

    /// Called when a request has waited its full time with no sign of overload, as happens when
    /// long polls use up the pace.
    pub fn raise_pace(&mut self, depth: u32) {
        self.pace = self.pace.map(|pace| pace.max(f64::from(depth) + MIN_QUEUE));
    }

    /// Records the response to a request that was sent with `depth` in flight, while `waiting`
    /// others wait.
    pub fn observe(&mut self, sent: Time, now: Time, depth: u32, waiting: usize) {
        if self.bound.as_ref().is_some_and(|bound| sent < bound.cut_at) {
            return;
        }
        if self.window.is_empty() {
            (self.window_opened, self.depths) = (now, 0.0);
        }
        self.window.push(now.since(sent).as_secs_f64());
        self.depths += f64::from(depth);
        let span = now.since(self.window_opened).as_secs_f64();
        // The first window is brief, to catch the baseline before any queue has built up.
        let shortest =
            self.baseline.map_or(0.0, |baseline| baseline.mean.max(WINDOW.as_secs_f64()));
        if self.window.len() < SAMPLES || span < shortest {
            return;
        }
        let (level, depth) =
            (Latency::of(&mut self.window), self.depths / self.window.len() as f64);
        let seen = WindowStats { level, depth, waiting: waiting as f64 };
        self.window.clear();
        let baseline = *self.baseline.get_or_insert(level);
        // By Little's law, the depth at which a queue would give this latency.
        let depth_for = |latency: f64| depth * (latency / level.mean).min(1.0);
        if let Some(bound) = self.bound.take() {
            self.bound = self.adjust(bound, seen, baseline, now);
        } else if self.is_overloaded(seen, baseline) {
            let baseline =
                *self.baseline.insert(self.baseline_before_backlog.take().unwrap_or(baseline));
            self.pace = None;
            self.bound = Some(OverloadLimit {
                limit: depth_for(baseline.target()).max(MIN_LIMIT),
                cut_at: now,
                met_at: now,
                before_cuts: Some((depth, level.due_to_queueing(baseline))),
                is_confirmed: false,
            });
        } else if self.normal_windows >= WINDOWS_BEFORE_PACING {
            let busy = depth_for(baseline.mean);
            let earlier = self.pace.unwrap_or(0.0) * PACE_DECAY;
            self.pace = Some(earlier.max(busy * HEADROOM).max(busy + MIN_QUEUE));
        }
    }

    /// Whether this is the second overloaded window in a row. Any other window moves the baseline
    /// towards its latency: slowly or not at all, if a queue may be building.
    fn is_overloaded(&mut self, seen: WindowStats, baseline: Latency) -> bool {
        let WindowStats { level, depth, waiting } = seen;
        let latency = level.due_to_queueing(baseline);
        self.baseline_before_backlog =
            self.baseline_before_backlog.or(Some(baseline)).filter(|_| waiting > 0.0);
        let with_wait = latency * (1.0 + waiting / depth);
        if latency > baseline.mean * QUEUED + JITTER
            && with_wait > baseline.mean * OVERLOADED + JITTER
            && depth >= MIN_QUEUE
        {
            self.slow_windows += 1;
        } else {
            self.slow_windows = 0;
            let is_normal = latency < baseline.target();
            self.normal_windows = self.normal_windows.saturating_add(is_normal.into());
            let weight = match (is_normal, waiting > 0.0) {
                (true, _) => 0.1,
                (false, false) => 0.02,
                (false, true) => 0.0,
            };
            self.baseline = Some(baseline.towards(level, weight));
        }
        self.slow_windows >= 2
    }

    /// The bound for the next window, or `None` to lift it.
    fn adjust(
        &mut self,
        mut bound: OverloadLimit,
        seen: WindowStats,
        baseline: Latency,
        now: Time,
    ) -> Option<OverloadLimit> {
        let WindowStats { level, depth, waiting } = seen;
        self.slow_windows = 0;
        let (latency, target) = (level.due_to_queueing(baseline), baseline.target());
        if latency <= target {
            bound.before_cuts = None;
            bound.is_confirmed |= waiting > bound.limit;
            if bound.met_at >= self.window_opened {
                bound.limit *= (target / latency).min(1.1);
            }
            return (now.since(bound.met_at) < LIFT_AFTER).then_some(bound);
        }
        let (depth_before, latency_before) = *bound.before_cuts.get_or_insert((depth, latency));
        // With a queue, latency falls in proportion to the depth. If a deep cut has not brought it
        // even half-way there (by ratio), the upstream is just slower.
        let cut = depth / depth_before;
        if cut < 0.6 && latency > latency_before * cut.sqrt() {
            (self.baseline, self.normal_windows) = (Some(level), 0);
            return None;
        }
        if bound.limit <= MIN_LIMIT {
            // There is nothing left to cut, so this is as fast as the upstream goes.
            (self.baseline, self.normal_windows) = (Some(level), 0);
        }
        bound.limit = (bound.limit * (target / latency).max(0.7)).max(MIN_LIMIT);
        bound.cut_at = now;
        Some(bound)
    }
}
