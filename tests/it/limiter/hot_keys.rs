//! The tally, and the memory of who is over.

use super::*;

#[test]
fn the_store_is_exact_once_a_hot_key_has_cooled() {
    for algorithm in [Algorithm::RollingWindow, Algorithm::FixedWindow, Algorithm::SlidingWindow] {
        let (fleet, charges) =
            (Fleet::of(2), [charge("a", limit(algorithm, 100_000, Period::MINUTE, None), 3)]);
        let mut sources = Vec::new();
        for request in 0..400 {
            sources.push(fleet.allow(request % 2, &charges).source);
            fleet.pass(0.003);
        }
        assert!(sources[100..].iter().all(|source| *source == Source::Tally), "{algorithm:?}");
        assert!(fleet.used(&charges[0]) > 1200, "tokens are paid for ahead");
        fleet.pass(0.4);
        assert_eq!(fleet.used(&charges[0]), 1200, "{algorithm:?}");
        assert!(fleet.gateways[0].stats().hot_keys.is_empty());
    }
}

#[test]
fn a_gateway_that_stops_hands_its_tokens_back() {
    let (fleet, charges) = (Fleet::of(1), [charge("a", per_minute(100_000), 1)]);
    assert_eq!(fleet.passed(0, &charges, 100), 100);
    assert!(fleet.used(&charges[0]) > 100);
    fleet.world.run(async { fleet.gateways[0].flush() });
    assert_eq!(fleet.used(&charges[0]), 100);
}

#[test]
fn the_fleet_holds_at_most_three_percent() {
    let (fleet, charges) = (Fleet::of(3), [charge("a", per_minute(10_000), 1)]);
    for round in 1..=8 {
        assert_eq!(fleet.passed_at_once(&charges, 900), 900);
        fleet.pass(0.1);
        assert!(fleet.used(&charges[0]) <= round * 900 + 300);
    }
}

#[test]
fn a_lone_gateway_counts_remaining_down_by_one() {
    let (fleet, charges) = (Fleet::of(1), [charge("a", per_minute(1000), 1)]);
    let remaining = (0..1000).map(|_| fleet.allow(0, &charges).statuses[0].unwrap().remaining);
    assert!(remaining.eq((0..1000).rev()));
}

#[test]
fn a_flood_on_a_spent_key_costs_a_call_a_second() {
    for algorithm in [Algorithm::RollingWindow, Algorithm::SlidingLog] {
        let (fleet, charges) =
            (Fleet::of(1), [charge("a", limit(algorithm, 20, Period::MINUTE, None), 1)]);
        assert_eq!(fleet.passed(0, &charges, 30), 20);
        let before = fleet.calls();
        for _ in 0..100 {
            fleet.pass(0.05);
            assert_eq!(fleet.passed_at_once(&charges, 64), 0);
        }
        assert_eq!(fleet.calls() - before, 5, "{algorithm:?}");
    }
}

#[test]
fn requests_that_return_together_after_their_wait_all_pass() {
    let (fleet, charges) =
        (Fleet::of(1), [charge("a", limit(Algorithm::RollingWindow, 20, Period::SECOND, None), 1)]);
    assert_eq!(fleet.passed_at_once(&charges, 50), 20);
    fleet.pass(retry_after(&fleet.allow(0, &charges)));
    assert_eq!(fleet.passed_at_once(&charges, 50), 20);
}

#[test]
fn a_sliding_log_holds_no_tokens() {
    let (fleet, charges) = (
        Fleet::of(1),
        [charge("a", limit(Algorithm::SlidingLog, 100_000, Period::MINUTE, None), 1)],
    );
    assert_eq!((fleet.passed(0, &charges, 200), fleet.used(&charges[0])), (200, 200));
}

#[test]
fn a_volley_just_after_a_refusal_lapses_gets_the_whole_window() {
    for (size, amount) in [(50, 100), (1, 100), (1, 1000)] {
        let fleet = Fleet::of(size);
        let charges = [charge("a", limit(Algorithm::FixedWindow, amount, Period::SECOND, None), 1)];
        for _ in 0..3 {
            let volley = join_all((0..1100).map(|_| fleet.gateways[0].allow(&charges)));
            let passed =
                fleet.world.run(volley).iter().filter(|verdict| verdict.is_allowed()).count();
            assert_eq!(passed as u64, amount, "in a fleet of {size}");
            fleet.pass(1.01);
        }
    }
}

#[test]
fn more_refunds_than_fit_in_one_call_all_reach_redis() {
    let five_seconds = Period::Seconds(5.try_into().unwrap());
    let (fleet, charges) =
        (Fleet::of(1), [charge("a", limit(Algorithm::SlidingLog, 400, five_seconds, None), 1)]);
    assert_eq!(fleet.passed(0, &charges, 410), 400);
    // Asking on keeps the key hot, so that the refunds below go back to its tally.
    while !fleet.allow(0, &charges).is_allowed() {
        fleet.pass(0.01);
    }
    let allow_at_a_new_time = |_| {
        fleet.pass(0.0001);
        fleet.allow(0, &charges)
    };
    let in_flight: Vec<_> = (0..320).map(allow_at_a_new_time).collect();
    assert_eq!(fleet.used(&charges[0]), 321);

    in_flight.iter().for_each(|verdict| fleet.finish(0, &charges, verdict, 0));
    fleet.pass(0.2);
    assert_eq!(fleet.used(&charges[0]), 1);
}

#[test]
fn a_tally_that_held_the_last_tokens_leaves_no_refusal_when_it_returns_them() {
    let fleet = Fleet::of(1);
    let charges = [charge("a", limit(Algorithm::FixedWindow, 1000, Period::Month, None), 1)];
    assert_eq!(fleet.passed(0, &charges, 995), 995);
    assert_eq!(fleet.used(&charges[0]), 1000);
    fleet.pass(0.4);
    assert_eq!(fleet.passed(0, &charges, 9), 5);
}
