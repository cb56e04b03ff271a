//! Time as a value, and the one place that reads it.

use std::ops::{Add, Sub};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

/// A moment, in microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    pub const EPOCH: Self = Self(0);
    /// Later than any clock. A store reads a time in its future as its own present.
    pub const LATEST: Self = Self(i64::MAX);

    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn from_secs(secs: i64) -> Self {
        Self(secs.saturating_mul(1_000_000))
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    pub const fn secs(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// The same moment for calendars and RFC 3339 text.
    pub fn timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_microsecond(self.0).unwrap_or(jiff::Timestamp::UNIX_EPOCH)
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(timestamp: jiff::Timestamp) -> Self {
        Self(timestamp.as_microsecond())
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(micros(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(micros(span)))
    }
}

pub fn micros(span: Duration) -> i64 {
    span.as_micros().try_into().unwrap_or(i64::MAX)
}

/// Whole milliseconds, rounded up, so that whoever waits that long has waited enough.
pub fn millis_up(span: Duration) -> u64 {
    span.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX)
}

/// Whole seconds, rounded up in the same way.
pub fn secs_up(span: Duration) -> u64 {
    span.as_secs() + u64::from(span.subsec_nanos() > 0)
}

/// Where a limiter gets the time: from [`now`], or from whoever replays the past.
#[derive(Clone, Default)]
pub enum Clock {
    #[default]
    System,
    Manual(Arc<Mutex<Time>>),
}

impl Clock {
    pub fn now(&self) -> Time {
        match self {
            Self::System => now(),
            Self::Manual(time) => *time.lock(),
        }
    }
}

/// The wall clock as it stood at start-up, advanced by the monotonic clock, so that it never steps.
#[expect(clippy::disallowed_methods, reason = "this is the clock")]
pub fn now() -> Time {
    static START: LazyLock<(Instant, Time)> = LazyLock::new(|| {
        let unix = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
        (Instant::now(), Time::EPOCH + unix.unwrap_or_default())
    });
    START.1 + START.0.elapsed()
}
