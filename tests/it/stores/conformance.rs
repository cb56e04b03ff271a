//! What each algorithm promises, asked of both stores.

use weir::store::Slot;

use super::*;

fn each_store_and_rate(check: impl Fn(&Store, Algorithm)) {
    for store in Store::both() {
        RATES.into_iter().for_each(|algorithm| check(&store, algorithm));
    }
}

#[test]
fn exactly_the_capacity_passes_at_once() {
    each_store_and_rate(|store, algorithm| {
        let counter = store.counter(per_minute(algorithm, 100));
        let passed = (0..30).filter(|_| !counter.take(10, 1.0).over).count();
        assert_eq!((passed, counter.remaining(1.0)), (10, 0), "{algorithm:?}");
    });
}

#[test]
fn the_wait_is_long_enough_and_no_longer() {
    each_store_and_rate(|store, algorithm| {
        for (amount, cost) in [(5, 1), (70, 9), (7000, 13)] {
            let counter = store.counter(per_minute(algorithm, amount));
            counter.take(2, 3.0);
            counter.drain(17.25);
            let refusal = counter.take(cost, 17.25);
            assert!(refusal.over && refusal.remaining < cost, "{algorithm:?}");
            let fits = 17.25 + refusal.wait.as_secs_f64();
            assert!(counter.take(cost, fits - 2e-6).over, "{algorithm:?} {amount}");
            assert!(!counter.take(cost, fits).over, "{algorithm:?} {amount}");
        }
    });
}

#[test]
fn refusals_do_not_starve_a_client() {
    each_store_and_rate(|store, algorithm| {
        let counter = store.counter(limit(algorithm, 5, Period::SECOND, None));
        let passed =
            (0..100).filter(|tenth| !counter.take(1, f64::from(*tenth) / 10.0).over).count();
        // The sliding window rounds what it carries over up, which is much at a limit of 5.
        let least = if algorithm == Algorithm::SlidingWindow { 40 } else { 50 };
        assert!((least..=50).contains(&passed), "{algorithm:?} passed {passed}");
    });
}

#[test]
fn a_rate_of_zero_refuses_everything() {
    each_store_and_rate(|store, algorithm| {
        let refusal = store.counter(per_minute(algorithm, 0)).take(1, 0.0);
        assert_eq!((refusal.over, refusal.wait), (true, Duration::from_secs(60)), "{algorithm:?}");
    });
}

#[test]
fn slow_and_fast_rates_are_right_to_a_thousandth() {
    for store in Store::both() {
        for (amount, period) in
            [(1, Period::DAY), (7000, Period::SECOND), (700_000, Period::SECOND)]
        {
            let counter = store.counter(limit(Algorithm::Gcra, amount, period, None));
            counter.drain(0.0);
            let step = period.duration().as_secs_f64() / 20.0;
            let passed: u64 = (1..=200).map(|n| counter.drain(f64::from(n) * step)).sum();
            assert!(
                (passed as f64 / (10 * amount) as f64 - 1.0).abs() < 0.001,
                "{amount}: {passed}"
            );
        }
    }
}

#[test]
fn the_sliding_window_counts_the_overlap_with_the_last() {
    for store in Store::both() {
        let counter = store.counter(per_minute(Algorithm::SlidingWindow, 5));
        assert!(!counter.take(4, 30.0).over);
        assert!(!counter.take(2, 75.0).over);
        // 2 + 4 x 45/60 = 5.
        assert!(counter.take(1, 75.0).over);
    }
}

#[test]
fn a_month_ends_with_the_calendar() {
    let midnight = |date: &str| {
        let moment: jiff::Timestamp = format!("{date}T00:00:00Z").parse().unwrap();
        (moment.as_second() - START.secs()) as f64
    };
    for store in Store::both() {
        for (first, next) in [
            ("2027-02-01", "2027-03-01"),
            ("2027-12-01", "2028-01-01"),
            ("2028-02-01", "2028-03-01"),
            ("2100-02-01", "2100-03-01"),
        ] {
            let counter = store.counter(limit(Algorithm::FixedWindow, 9, Period::Month, None));
            let (first, next) = (midnight(first), midnight(next));
            assert_eq!(counter.take(9, first).reset.as_secs_f64(), next - first);
            assert_eq!((counter.remaining(next - 0.001), counter.remaining(next)), (0, 9));
        }
    }
}

#[test]
fn a_call_is_charged_to_all_of_its_limits_or_to_none() {
    each_store_and_rate(|store, algorithm| {
        let roomy = store.counter(per_minute(algorithm, 10));
        let tight = Limit::new("plans", "tight", per_minute(Algorithm::SlidingLog, 3).quota);
        let both = call(roomy.subject, [op(&roomy.limit, take(1)), op(&tight, take(1))]);
        let replies = store.run(&vec![both; 5], at(0.0));
        let over: Vec<_> =
            replies.iter().map(|reply| (reply.readings[0].over, reply.readings[1].over)).collect();
        assert_eq!(over[2..], [(false, false), (false, true), (false, true)], "{algorithm:?}");
        assert_eq!(roomy.remaining(0.0), 7, "{algorithm:?}");
    });
}

#[test]
fn a_shadow_limit_stops_nothing() {
    each_store_and_rate(|store, algorithm| {
        let enforced = store.counter(per_minute(algorithm, 5));
        let shadow = Limit::new("plans", "shadow", per_minute(algorithm, 1).quota);
        let watch = Action::Take { need: 1, want: 1, mode: Mode::Shadow };
        let both = call(enforced.subject, [op(&shadow, watch), op(&enforced.limit, take(1))]);
        let replies = store.run(&vec![both; 10], at(0.0));
        let granted =
            |index: usize| replies.iter().map(|reply| reply.readings[index].granted).sum::<u64>();
        assert_eq!((granted(0), granted(1)), (1, 5), "{algorithm:?}");
    });
}

#[test]
fn a_counted_refusal_lengthens_the_wait() {
    for store in Store::both() {
        let counter = store.counter(per_minute(Algorithm::RollingWindow, 2));
        let insist = |seconds| {
            counter.act(Action::Take { need: 1, want: 1, mode: Mode::CountRefused }, seconds)
        };
        assert!(!insist(0.0).over && !insist(10.0).over);
        assert_eq!(insist(20.0).wait, Duration::from_secs(50));
        assert_eq!((counter.remaining(69.0), counter.remaining(70.0)), (0, 1));
    }
}

#[test]
fn a_refund_frees_its_cost_at_once() {
    each_store_and_rate(|store, algorithm| {
        let counter = store.counter(per_minute(algorithm, 1000));
        counter.drain(1.0);
        counter.act(Action::Adjust { amount: -7, at: at(1.0) }, 1.0);
        assert_eq!(counter.drain(1.0), 7, "{algorithm:?}");
    });
}

#[test]
fn a_late_refund_does_not_pay_into_a_later_window() {
    for store in Store::both() {
        for algorithm in [Algorithm::RollingWindow, Algorithm::FixedWindow, Algorithm::SlidingLog] {
            let counter = store.counter(per_minute(algorithm, 5));
            counter.take(5, 1.0);
            counter.take(5, 62.0);
            counter.act(Action::Adjust { amount: -5, at: at(1.0) }, 63.0);
            assert_eq!(counter.remaining(63.0), 0, "{algorithm:?}");
        }
    }
}

#[test]
fn a_bucket_repays_an_overshoot() {
    for store in Store::both() {
        let counter = store.counter(per_minute(Algorithm::Gcra, 100));
        counter.act(Action::Adjust { amount: 300, at: Time::LATEST }, 0.0);
        assert_eq!((counter.remaining(120.0), counter.remaining(150.0)), (0, 50));
    }
}

#[test]
fn a_raised_limit_keeps_what_was_spent_and_offers_the_rest() {
    each_store_and_rate(|store, algorithm| {
        let mut counter = store.counter(per_minute(algorithm, 5));
        counter.drain(0.0);
        counter.limit = per_minute(algorithm, 1000);
        assert_eq!(counter.drain(0.0), 995, "{algorithm:?}");
    });
}

#[test]
fn a_raised_bucket_refills_at_its_new_rate() {
    for store in Store::both() {
        let mut counter = store.counter(limit(Algorithm::Gcra, 1, Period::HOUR, Some(1)));
        counter.drain(0.0);
        counter.limit = limit(Algorithm::Gcra, 3600, Period::HOUR, Some(1));
        assert_eq!(counter.take(1, 0.0).wait, Duration::from_secs(1));
        assert!(!counter.take(1, 1.0).over);
    }
}

#[test]
fn slots_are_taken_and_released() {
    for store in Store::both() {
        let counter = store.counter(limit(Algorithm::Concurrency, 2, Period::MINUTE, None));
        let acquire = |name| {
            counter.act(Action::Acquire { slot: Slot(name), mode: Mode::Enforced }, 0.0).over
        };
        assert_eq!([acquire(1), acquire(2), acquire(3)], [false, false, true]);
        counter.act(Action::Release(Slot(1)), 0.0);
        assert_eq!([acquire(4), acquire(5)], [false, true]);
    }
}

#[test]
fn a_slot_in_redis_lapses_unless_it_is_renewed() {
    let store = Store::redis();
    let counter = store.counter(limit(Algorithm::Concurrency, 2, Period::MINUTE, None));
    for name in [1, 2] {
        counter.act(Action::Acquire { slot: Slot(name), mode: Mode::Enforced }, 0.0);
    }
    counter.act(Action::Renew(Slot(1)), 30.0);
    assert_eq!([59.0, 60.0, 90.0].map(|seconds| counter.remaining(seconds)), [0, 1, 2]);
}

#[test]
fn a_long_log_that_has_mostly_lapsed_still_decides_exactly() {
    for store in Store::both() {
        let counter = store.counter(per_minute(Algorithm::SlidingLog, 1000));
        (0..999).for_each(|n| assert!(!counter.take(1, f64::from(n) / 1000.0).over));
        counter.take(1, 30.0);
        assert!(counter.take(1000, 61.0).over && !counter.take(999, 61.0).over);
    }
}

#[test]
fn a_long_log_gives_the_wait_for_a_dear_request() {
    for store in Store::both() {
        let counter = store.counter(per_minute(Algorithm::SlidingLog, 1000));
        (1..=1000).for_each(|n| assert!(!counter.take(1, f64::from(n) / 1000.0).over));
        assert_eq!(counter.take(700, 30.0).wait, Duration::from_millis(30_700));
    }
}

#[test]
fn counted_refusals_do_not_grow_a_log() {
    let store = Store::redis();
    let counter = store.counter(per_minute(Algorithm::SlidingLog, 5));
    for n in 0..500 {
        counter
            .act(Action::Take { need: 1, want: 1, mode: Mode::CountRefused }, f64::from(n) / 100.0);
    }
    let key: Vec<u8> = store.server().run(&["RANDOMKEY"]);
    assert_eq!(store.server().run::<u64>(&["ZCARD", str::from_utf8(&key).unwrap()]), 1 + 5 + 5);
}
