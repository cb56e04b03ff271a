//! A bound on requests in flight that follows the upstream's latency.
//!
//! Latency tells of a queue only after the queue has formed, and by then every priority is in it.
//! So the excess is kept in the gateway, where `critical` can pass it:
//!
//! 1. **Pacing.** In flight may grow by half over what the upstream has served without a queue.
//! 2. **Testing.** When latency doubles, the wait in the gateway included, the bound is cut by
//!    Little's law to what gives the latency that is wanted. If latency does not follow it down,
//!    there was no queue: the upstream has become slower, and that is its new usual level.
//! 3. **Shedding.** If it does follow and a backlog remains, the upstream is overloaded. The bound
//!    is steered to hold the latency there.

use std::time::Duration;

use super::Stance;
use crate::clock::Time;

/// Latency is judged over a window of at least this long and this many responses.
const WINDOW: Duration = Duration::from_millis(100);
const SAMPLES: usize = 30;
/// Latency over its usual level: what is taken for overload, how much of that must be at the
/// upstream, and what the bound aims at.
const OVERLOADED: f64 = 2.0;
const QUEUED: f64 = 1.25;
const WANTED: f64 = 1.1;
/// Seconds of latency that may be the scheduler's or the network's, and so mean nothing.
const JITTER: f64 = 0.001;
/// Fewer requests in flight than this are not a queue.
const SMALLEST_QUEUE: f64 = 8.0;
/// The pace over the depth that needed no queue, and so how much slower `critical` can become.
const HEADROOM: f64 = 1.5;
/// Pacing judges finely, so it starts once this many windows have agreed with the usual level.
const WINDOWS_TO_TRUST: u32 = 15;
/// What each window leaves of the pace, so that a burst is remembered for some hundreds of them.
const MEMORY: f64 = 0.995;
const LOWEST_LIMIT: f64 = 2.0;
/// A bound that has not been met for this long is lifted.
const CALM: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Adaptive {
    /// Latency without a queue.
    usual: Option<Level>,
    /// What it was before requests began to wait in the gateway, which no queue has crept into.
    usual_before_backlog: Option<Level>,
    agreeing_windows: u32,
    /// The latencies of the present window, in seconds.
    window: Vec<f64>,
    /// The sum of the depths at which they were sent.
    depths: f64,
    window_opened: Time,
    slow_windows: u32,
    /// The limit while there is no bound. `None` until a window has set it.
    pace: Option<f64>,
    bound: Option<Bound>,
}

/// In seconds.
#[derive(Clone, Copy)]
struct Level {
    mean: f64,
    lower_quartile: f64,
}

/// What one window showed.
#[derive(Clone, Copy)]
struct Observed {
    level: Level,
    /// The mean number in flight when its requests were sent.
    depth: f64,
    /// How many were waiting in the gateway at its end.
    waiting: f64,
}

struct Bound {
    limit: f64,
    /// Requests sent before the last cut say nothing of its effect.
    cut_at: Time,
    met_at: Time,
    /// The depth and the latency when the present run of cuts began.
    before_cuts: Option<(f64, f64)>,
    /// Latency has fallen with the limit, and a backlog has remained.
    is_proven: bool,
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
    pub fn limit(&self) -> (u32, Stance) {
        let (limit, stance) = match &self.bound {
            None => (self.pace.unwrap_or(f64::MAX), Stance::Pacing),
            Some(Bound { limit, is_proven: false, .. }) => (*limit, Stance::Testing),
            Some(Bound { limit, is_proven: true, .. }) => (*limit, Stance::Shedding),
        };
        (limit.ceil() as u32, stance)
    }

    pub fn note_full(&mut self, now: Time) {
        if let Some(bound) = &mut self.bound {
            bound.met_at = now;
        }
    }

    /// A request has waited its longest and no overload has shown, as when long polls fill the pace.
    pub fn outpace(&mut self, depth: u32) {
        self.pace = self.pace.map(|pace| pace.max(f64::from(depth) + SMALLEST_QUEUE));
    }

    /// A response to a request that was sent with `depth` in flight, while `waiting` others wait.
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
        // The first window is brief, to catch the usual level before any queue has built up.
        let shortest = self.usual.map_or(0.0, |usual| usual.mean.max(WINDOW.as_secs_f64()));
        if self.window.len() < SAMPLES || span < shortest {
            return;
        }
        let (level, depth) = (Level::of(&mut self.window), self.depths / self.window.len() as f64);
        let seen = Observed { level, depth, waiting: waiting as f64 };
        self.window.clear();
        let usual = *self.usual.get_or_insert(level);
        // By Little's law, the depth at which a queue would give this latency.
        let depth_for = |latency: f64| depth * (latency / level.mean).min(1.0);
        if let Some(bound) = self.bound.take() {
            self.bound = self.steer(bound, seen, usual, now);
        } else if self.is_overloaded(seen, usual) {
            let usual = *self.usual.insert(self.usual_before_backlog.take().unwrap_or(usual));
            self.pace = None;
            self.bound = Some(Bound {
                limit: depth_for(usual.wanted()).max(LOWEST_LIMIT),
                cut_at: now,
                met_at: now,
                before_cuts: Some((depth, level.explained(usual))),
                is_proven: false,
            });
        } else if self.agreeing_windows >= WINDOWS_TO_TRUST {
            let busy = depth_for(usual.mean);
            let earlier = self.pace.unwrap_or(0.0) * MEMORY;
            self.pace = Some(earlier.max(busy * HEADROOM).max(busy + SMALLEST_QUEUE));
        }
    }

    /// Follows the usual level while there is no bound; slowly or not at all, if a queue may be
    /// building.
    fn is_overloaded(&mut self, seen: Observed, usual: Level) -> bool {
        let Observed { level, depth, waiting } = seen;
        let latency = level.explained(usual);
        self.usual_before_backlog =
            self.usual_before_backlog.or(Some(usual)).filter(|_| waiting > 0.0);
        let with_wait = latency * (1.0 + waiting / depth);
        if latency > usual.mean * QUEUED + JITTER
            && with_wait > usual.mean * OVERLOADED + JITTER
            && depth >= SMALLEST_QUEUE
        {
            self.slow_windows += 1;
        } else {
            self.slow_windows = 0;
            let agrees = latency < usual.wanted();
            self.agreeing_windows = self.agreeing_windows.saturating_add(agrees.into());
            let weight = match (agrees, waiting > 0.0) {
                (true, _) => 0.1,
                (false, false) => 0.02,
                (false, true) => 0.0,
            };
            self.usual = Some(usual.towards(level, weight));
        }
        self.slow_windows >= 2
    }

    fn steer(
        &mut self,
        mut bound: Bound,
        seen: Observed,
        usual: Level,
        now: Time,
    ) -> Option<Bound> {
        let Observed { level, depth, waiting } = seen;
        self.slow_windows = 0;
        let (latency, wanted) = (level.explained(usual), usual.wanted());
        if latency <= wanted {
            bound.before_cuts = None;
            bound.is_proven |= waiting > bound.limit;
            if bound.met_at >= self.window_opened {
                bound.limit *= (wanted / latency).min(1.1);
            }
            return (now.since(bound.met_at) < CALM).then_some(bound);
        }
        let (depth_before, latency_before) = *bound.before_cuts.get_or_insert((depth, latency));
        // A queue would have shrunk in proportion. Half-way to that is taken for one.
        let cut = depth / depth_before;
        if cut < 0.6 && latency > latency_before * cut.sqrt() {
            (self.usual, self.agreeing_windows) = (Some(level), 0);
            return None;
        }
        if bound.limit <= LOWEST_LIMIT {
            // There is nothing left to cut, so this is as fast as the upstream goes.
            (self.usual, self.agreeing_windows) = (Some(level), 0);
        }
        bound.limit = (bound.limit * (wanted / latency).max(0.7)).max(LOWEST_LIMIT);
        bound.cut_at = now;
        Some(bound)
    }
}
