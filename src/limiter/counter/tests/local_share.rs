use super::*;
use crate::limiter::counter::last_reading::LastReading;
use crate::limiter::counter::local_share::{KnownUsage, LocalShare};
use crate::limiter::counter::usage::RecentUsage;
use crate::rules::Limit;

/// How many of a flood pass at `seconds` into an outage, for a client that this gateway had `served`.
fn passed(quota: Quota, fleet: u32, served: u64, left: Option<u64>, seconds: f64) -> usize {
    let (mut usage, reset) = (RecentUsage::default(), Duration::from_secs(3600));
    usage.add(&quota, served, at(0.0));
    let reading = left.map(|remaining| Reading { remaining, reset, ..Reading::default() });
    let mut last_reading = LastReading::default();
    reading.inspect(|reading| last_reading.update(&quota, reading, at(0.0)));
    let known = KnownUsage { last_reading, served, claimed: 0 };
    let view = FleetView { fleet, ..view(seconds) };
    let mut share = LocalShare::new(&Limit::new("", "", quota), known, at(0.0), view);
    let passes = |_: &u32| {
        let passes = share.refusal(1, &mut usage, view.now).is_none();
        passes.then(|| share.admit(&quota, 1, &mut usage, view)).is_some()
    };
    (0..2000).take_while(passes).count()
}

#[test]
fn a_rate_is_divided_by_the_fleet_with_less_in_the_first_period() {
    let quota = per_minute(Algorithm::RollingWindow, 1000);
    assert_eq!([0.0, 61.0].map(|seconds| passed(quota, 50, 0, None, seconds)), [12, 20]);
}

#[test]
fn what_was_served_before_the_outage_counts_against_the_share() {
    assert_eq!(passed(per_minute(Algorithm::RollingWindow, 1000), 1, 600, Some(400), 0.0), 400);
}

#[test]
fn a_bucket_gives_only_its_part_of_the_burst_at_once() {
    assert_eq!(passed(per_minute(Algorithm::Gcra, 1000), 10, 0, None, 61.0), 10);
}

#[test]
fn a_month_goes_by_what_was_left() {
    let month = Quota::new(Algorithm::FixedWindow, 1000, Period::Month, None).unwrap();
    assert_eq!(passed(month, 1, 3, Some(997), 0.0), 997);
    assert_eq!(passed(month, 50, 600, Some(400), 0.0), 8 + 300);
    assert_eq!(passed(month, 50, 0, Some(1), 0.0), 1);
    assert_eq!(passed(month, 2, 0, None, 0.0), 50);
}
