//! Each part of a counter's state, alone. `tests/it/limiter/` has them together, on real Redis.

mod local_share;
mod outbox;
mod rate;
mod refusal;
mod tally;

use std::time::Duration;

use super::FleetView;
use crate::algorithm::{Algorithm, Period, Quota};
use crate::clock::Time;
use crate::limiter::Receipt;
use crate::store::Reading;

/// The top of an hour.
const START: Time = Time::from_secs(1_800_000_000);

fn at(seconds: f64) -> Time {
    START + Duration::from_secs_f64(seconds)
}

fn view(seconds: f64) -> FleetView {
    FleetView { now: at(seconds), clock_offset: Some(0), fleet: 1, regions: 1 }
}

fn per_minute(algorithm: Algorithm, limit: u64) -> Quota {
    Quota::new(algorithm, limit, Period::MINUTE, None).unwrap()
}

/// For a charge at this time, which takes a second to drain.
fn receipt(seconds: f64) -> Receipt {
    Receipt::of(&Reading { reset: Duration::from_secs(1), ..Reading::default() }, at(seconds))
}
