//! A client waits for the best moment and then floods. It reaches its algorithm's worst case, and
//! never passes it. `WEIR_PLOT=FILE` draws what it got.

use std::fmt::Write;

use weir::classify::Charge;
use weir::limiter::{Local, Outcome};

use super::*;

const LIMIT: u64 = 1000;
/// Seconds: the flood starts an instant before a window's edge, and lasts two periods.
const FLOOD: std::ops::Range<f64> = 59.99..180.0;

/// When each unit went upstream, in seconds.
fn flood(limit: &Limit, mut take_all: impl FnMut(f64) -> Vec<f64>) -> Vec<f64> {
    let steps = ((FLOOD.end - FLOOD.start) / 0.05) as u32;
    // The second step is the edge itself.
    let times =
        [FLOOD.start].into_iter().chain((0..steps).map(|step| 60.0 + f64::from(step) * 0.05));
    let passed: Vec<_> = times.flat_map(&mut take_all).collect();
    assert!(passed.is_sorted(), "{:?}", limit.quota);
    passed
}

fn through_the_limiter(limit: &Limit) -> Vec<f64> {
    let limiter = Local::new();
    let charges = [Charge { limit: limit.clone().into(), subject: Subject::of(&[]), cost: 1 }];
    flood(limit, |seconds| {
        let next = || match limiter.allow(&charges, at(seconds)).outcome {
            Outcome::Allowed { delay } => Some(seconds + delay.as_secs_f64()),
            _ => None,
        };
        std::iter::from_fn(next).collect()
    })
}

fn worst_minute(passed: &[f64]) -> u64 {
    let from =
        |index: usize| passed.partition_point(|time| *time < passed[index] + 60.0 - 1e-7) - index;
    (0..passed.len()).map(from).max().unwrap() as u64
}

#[test]
fn each_algorithm_reaches_its_worst_case_and_no_more() {
    let redis = Store::redis();
    let mut curves = Vec::new();
    for (algorithm, expected) in RATES.into_iter().zip([1000, 1099, 1000, 2000, 1999, 1000]) {
        let limit = limit(algorithm, LIMIT, Period::MINUTE, None);
        let passed = through_the_limiter(&limit);
        let worst = worst_minute(&passed);
        assert_eq!(worst, expected, "{algorithm:?}");
        // The last unit of a refill is earned just as the minute ends.
        assert!(limit.quota.worst_case() - worst <= 1, "{algorithm:?}");

        let counter = redis.counter(limit.clone());
        let in_redis = flood(&limit, |seconds| vec![seconds; counter.drain(seconds) as usize]);
        assert_eq!(in_redis.len(), passed.len(), "{algorithm:?}");
        curves.push((algorithm, passed));
    }
    if let Ok(path) = std::env::var("WEIR_PLOT") {
        std::fs::write(path, plot(&curves)).unwrap();
    }
}

/// One panel for each algorithm: the total passed, against time.
fn plot(curves: &[(Algorithm, Vec<f64>)]) -> String {
    let mut svg = String::from(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 420" font-family="sans-serif" font-size="11" fill="#555"><rect width="840" height="420" fill="#fff"/>"##,
    );
    let x = |seconds: f64| (seconds - 45.0) * 1.6;
    let y = |total: usize| 140.0 - total as f64 * 0.045;
    for (index, (algorithm, passed)) in curves.iter().enumerate() {
        let (left, top) = (50 + index % 3 * 270, 40 + index / 3 * 200);
        write!(svg, r##"<g transform="translate({left} {top})"><rect x="{}" width="96" height="140" fill="#e8f1fb"/>"##, x(60.0)).unwrap();
        let title = format!("{}: {} in its worst minute", algorithm.name(), worst_minute(passed));
        write!(
            svg,
            r##"<text y="-12" font-size="12" font-weight="bold" fill="#111">{title}</text>"##
        )
        .unwrap();
        for total in [0, 1000, 2000, 3000] {
            let y = y(total);
            write!(svg, r##"<path d="M0 {y}h216" stroke="#ddd"/><text x="-6" y="{y}" dy="4" text-anchor="end">{total}</text>"##).unwrap();
        }
        for seconds in [60.0, 120.0, 180.0] {
            write!(
                svg,
                r#"<text x="{}" y="156" text-anchor="middle">{seconds} s</text>"#,
                x(seconds)
            )
            .unwrap();
        }
        let point = |half: u32| {
            let seconds = f64::from(half) / 2.0;
            format!("{:.1},{:.1}", x(seconds), y(passed.partition_point(|time| *time <= seconds)))
        };
        let points: Vec<_> = (90..360).map(point).collect();
        writeln!(
            svg,
            r##"<polyline points="{}" fill="none" stroke="#1565c0" stroke-width="2"/></g>"##,
            points.join(" ")
        )
        .unwrap();
    }
    svg + "</svg>\n"
}
