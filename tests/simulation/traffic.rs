//! How a client sends.

use std::ops::Range;
use std::time::Duration;

#[derive(Clone)]
pub struct Phase {
    pub during: Range<Duration>,
    /// Requests a second, while it is sending.
    rate: f64,
    is_even: bool,
    pub at_once: usize,
    /// How long it sends for, and how long it then rests.
    pulse: Option<(Duration, Duration)>,
    pub spread: Spread,
    /// Taken in turn.
    pub costs: &'static [u64],
}

#[derive(Clone, Copy, Debug)]
pub enum Spread {
    Even,
    RoundRobin,
    /// Over the first so many gateways.
    Pinned(usize),
    /// Pinned, to another gateway every few seconds.
    Moving,
    /// This part to the first half of the gateways, which is the first region.
    Split(f64),
}

pub fn seconds(span: Range<f64>) -> Range<Duration> {
    Duration::from_secs_f64(span.start)..Duration::from_secs_f64(span.end)
}

/// Requests that arrive independently of each other.
pub fn flood(span: Range<f64>, rate: f64) -> Phase {
    Phase {
        during: seconds(span),
        rate,
        is_even: false,
        at_once: 1,
        pulse: None,
        spread: Spread::Even,
        costs: &[1],
    }
}

pub fn paced(span: Range<f64>, rate: f64) -> Phase {
    Phase { is_even: true, ..flood(span, rate) }
}

impl Phase {
    pub fn over(self, spread: Spread) -> Self {
        Self { spread, ..self }
    }

    pub fn costing(self, costs: &'static [u64]) -> Self {
        Self { costs, ..self }
    }

    pub fn in_volleys_of(self, at_once: usize) -> Self {
        Self { at_once, is_even: true, ..self }
    }

    pub fn with_pauses(self, on: f64, off: f64) -> Self {
        Self { pulse: Some((Duration::from_secs_f64(on), Duration::from_secs_f64(off))), ..self }
    }

    /// How long until it next sends, if it does.
    pub fn pause(&self, elapsed: Duration, random: &mut fastrand::Rng) -> Option<Duration> {
        let gaps = if self.is_even { 1.0 } else { -(1.0 - random.f64()).ln() };
        let mut pause =
            Duration::from_micros((gaps * self.at_once as f64 / self.rate * 1e6).round() as u64);
        if let Some((on, off)) = self.pulse {
            let into_cycle =
                (elapsed + pause - self.during.start).as_micros() % (on + off).as_micros();
            if into_cycle >= on.as_micros() {
                pause += off;
            }
        }
        (elapsed + pause < self.during.end).then_some(pause)
    }
}

impl Spread {
    pub fn pick(
        self,
        gateways: usize,
        sent: usize,
        elapsed: Duration,
        random: &mut fastrand::Rng,
    ) -> usize {
        match self {
            Self::Even => random.usize(..gateways),
            Self::RoundRobin => sent % gateways,
            Self::Pinned(count) => sent % count,
            Self::Moving => elapsed.as_secs() as usize / 3 % gateways,
            Self::Split(part) => {
                random.usize(..gateways / 2) + if random.f64() < part { 0 } else { gateways / 2 }
            }
        }
    }
}
