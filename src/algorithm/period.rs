//! The span of time that a limit counts over.

use std::num::NonZeroU32;
use std::ops::Range;
use std::time::Duration;

use jiff::ToSpan;
use jiff::tz::Offset;

use crate::clock::{self, Time};

const DAY: u32 = 86_400;
const SLICES: i64 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Period {
    Seconds(NonZeroU32),
    /// A UTC calendar month where windows are aligned, and 30 days where they are not.
    Month,
}

impl Period {
    pub const SECOND: Self = Self::Seconds(NonZeroU32::MIN);
    pub const MINUTE: Self = Self::Seconds(NonZeroU32::new(60).unwrap());
    pub const HOUR: Self = Self::Seconds(NonZeroU32::new(3600).unwrap());
    pub const DAY: Self = Self::Seconds(NonZeroU32::new(DAY).unwrap());
    pub const LONGEST: Duration = Duration::from_secs(31 * DAY as u64);

    pub fn duration(self) -> Duration {
        Duration::from_secs(match self {
            Self::Seconds(seconds) => seconds.get().into(),
            Self::Month => (30 * DAY).into(),
        })
    }

    pub(crate) fn micros(self) -> i64 {
        clock::micros(self.duration())
    }

    /// The window that holds `time`, aligned to the UTC clock and calendar. Weeks start on Monday.
    pub fn window(self, time: Time) -> Range<Time> {
        if let Self::Month = self
            && let Some(month) = calendar_month(time)
        {
            return month;
        }
        // The epoch was a Thursday.
        let is_weeks = self.duration().as_secs().is_multiple_of((7 * DAY).into());
        let origin = Time::from_secs(if is_weeks { (4 * DAY).into() } else { 0 });
        let into_window = (time.micros() - origin.micros()).rem_euclid(self.micros());
        let start = Time::from_micros(time.micros() - into_window);
        start..start + self.duration()
    }

    /// The sixtieth of a period that holds `time`.
    pub(crate) fn slice(self, time: Time) -> Range<Time> {
        let length = self.micros() / SLICES;
        let start = time.micros() - time.micros().rem_euclid(length);
        Time::from_micros(start)..Time::from_micros(start + length)
    }
}

fn calendar_month(time: Time) -> Option<Range<Time>> {
    let first = Offset::UTC.to_datetime(time.timestamp()).date().first_of_month();
    let midnight = |day: jiff::civil::Date| {
        let moment = Offset::UTC.to_timestamp(day.at(0, 0, 0, 0)).ok()?;
        Some(Time::from_secs(moment.as_second()))
    };
    Some(midnight(first)?..midnight(first.checked_add(1.month()).ok()?)?)
}
