//! What a request is charged.

use super::*;

#[test]
fn a_client_refused_by_its_own_limit_spends_nothing_of_the_shared_one() {
    let fleet = Fleet::of(2);
    let everyone = charge("all", per_minute(10), 1);
    let of = |who| [charge(who, per_minute(3), 1), everyone.clone()];
    assert_eq!((fleet.passed(0, &of("a"), 20), fleet.passed(1, &of("b"), 3)), (3, 3));
    assert_eq!(fleet.used(&everyone), 6);
}

#[test]
fn thirty_searches_at_once_on_a_burst_of_a_hundred_pass_ten() {
    for size in [1, 3] {
        let search = charge("a", limit(Algorithm::Gcra, 1000, Period::MINUTE, Some(100)), 10);
        assert_eq!(Fleet::of(size).passed_at_once(&[search], 30), 10);
    }
}

#[test]
fn a_refund_lets_the_next_request_pass() {
    let (fleet, charges) = (Fleet::of(2), [charge("a", per_minute(2), 1)]);
    let first = fleet.allow(0, &charges);
    assert_eq!((fleet.passed(0, &charges, 9), fleet.passed(1, &charges, 1)), (1, 0));
    fleet.finish(0, &charges, &first, 0);
    let next = fleet.allow(0, &charges);
    assert!(next.is_allowed());

    // Another gateway hears of a refund within a second.
    fleet.finish(0, &charges, &next, 0);
    fleet.pass(1.0);
    assert_eq!(fleet.passed(1, &charges, 2), 1);
}

#[test]
fn calls_that_turn_out_dear_are_repaid() {
    let fleet = Fleet::of(1);
    let charges = [charge("a", limit(Algorithm::Gcra, 100, Period::MINUTE, Some(100)), 10)];
    for verdict in [(); 5].map(|()| fleet.allow(0, &charges)) {
        fleet.finish(0, &charges, &verdict, 60);
    }
    // 300 were spent of 100, and the next call needs 10 more.
    assert_eq!(retry_after(&fleet.allow(0, &charges)), 210.0 * 0.6);
}

#[test]
fn the_wait_covers_every_limit_and_the_cost_that_was_refused() {
    let fleet = Fleet::of(1);
    let hourly =
        Limit::new("plans", "hour", limit(Algorithm::Gcra, 60, Period::HOUR, Some(10)).quota);
    let costing = |cost| [charge("a", per_minute(10), cost), charge("a", hourly.clone(), cost)];
    assert!(fleet.allow(0, &costing(10)).is_allowed());
    let waits = [1, 5, 1, 5].map(|cost| retry_after(&fleet.allow(0, &costing(cost))));
    assert_eq!(waits, [60.0, 300.0, 60.0, 300.0]);
}

#[test]
fn a_shadow_limit_is_reported_and_never_enforced() {
    let fleet = Fleet::of(1);
    let charges =
        [charge("all", Limit { shadow: true, ..per_minute(1) }, 1), charge("a", per_minute(5), 1)];
    let verdicts = [(); 10].map(|()| fleet.allow(0, &charges));
    let passed = verdicts.iter().filter(|verdict| verdict.is_allowed());
    let shadowed: Vec<_> = passed.map(|verdict| verdict.statuses[0].unwrap().over).collect();
    assert_eq!(shadowed, [false, true, true, true, true]);
}

#[test]
fn counted_refusals_keep_a_client_out_until_it_stops() {
    let fleet = Fleet::of(1);
    let charges = [charge("a", Limit { count_refused: true, ..per_minute(5) }, 1)];
    assert_eq!(fleet.passed(0, &charges, 5), 5);
    fleet.pass(30.0);
    let before = fleet.calls();
    assert_eq!(fleet.passed(0, &charges, 500), 0);
    fleet.pass(45.0);
    assert!(fleet.calls() - before < 10, "a flood's refusals are charged in batches");

    let wait = retry_after(&fleet.allow(0, &charges));
    assert!((15.0..=16.0).contains(&wait), "{wait}");
    fleet.pass(wait);
    assert!(fleet.allow(0, &charges).is_allowed());
}

#[test]
fn a_leaky_bucket_spaces_requests_across_the_fleet() {
    let fleet = Fleet::of(2);
    let charges = [charge("a", limit(Algorithm::LeakyBucket, 10, Period::SECOND, Some(3)), 1)];
    let delay = |millis| Outcome::Allowed { delay: Duration::from_millis(millis) };
    assert_eq!(
        [0, 1, 0].map(|gateway| fleet.allow(gateway, &charges).outcome),
        [delay(0), delay(100), delay(200)]
    );
    assert!(!fleet.allow(1, &charges).is_allowed());
}

#[test]
fn a_slot_is_held_until_its_request_ends_or_its_gateway_dies() {
    let (mut fleet, charges) = (Fleet::of(2), [charge("a", slots(1), 1)]);
    let first = fleet.allow(0, &charges);
    fleet.pass(150.0);
    assert_eq!(fleet.passed(1, &charges, 1), 0, "the lease is renewed");
    fleet.finish(0, &charges, &first, 1);
    assert_eq!(fleet.passed(1, &charges, 2), 1);

    fleet.gateways.pop();
    fleet.pass(60.0);
    assert_eq!(fleet.passed(0, &charges, 2), 1);
}

#[test]
fn a_request_that_is_abandoned_midway_gives_back_what_it_took() {
    let fleet = Fleet::of(1);
    let charges = [charge("a", slots(1), 1), charge("b", per_minute(5), 1)];
    let mut request = fleet.gateways[0].allow(&charges).boxed();
    for _ in 0..2 {
        assert!(request.as_mut().now_or_never().is_none());
    }
    fleet.world.run(async { drop(request) });
    assert_eq!(fleet.used(&charges[0]), 0);
}

#[test]
fn a_changed_rate_applies_from_the_next_request() {
    let fleet = Fleet::of(1);
    assert_eq!(fleet.passed(0, &[charge("a", per_minute(5), 1)], 50), 5);
    assert_eq!(fleet.passed(0, &[charge("a", per_minute(100_000), 1)], 100), 100);
    assert_eq!(fleet.passed(0, &[charge("a", per_minute(110), 1)], 50), 5);
}

#[test]
fn a_flood_of_counted_refusals_is_told_a_wait_that_is_long_enough() {
    use Algorithm::*;
    for algorithm in [RollingWindow, Gcra, FixedWindow, SlidingWindow, SlidingLog] {
        let fleet = Fleet::of(1);
        let limit = limit(algorithm, 20, Period::MINUTE, None);
        let charges = [charge("a", Limit { count_refused: true, ..limit }, 1)];
        for _ in 0..30 {
            fleet.passed(0, &charges, 3);
            fleet.pass(0.05);
        }
        fleet.pass(retry_after(&fleet.allow(0, &charges)).ceil());
        assert!(fleet.allow(0, &charges).is_allowed(), "{algorithm:?}");
    }
}

#[test]
fn a_refusal_that_uses_up_another_limit_waits_for_that_one_too() {
    let fleet = Fleet::of(1);
    let second = limit(Algorithm::RollingWindow, 1, Period::SECOND, None);
    let charges =
        [charge("a", second, 1), charge("a", Limit { count_refused: true, ..per_minute(3) }, 1)];
    assert_eq!(fleet.passed(0, &charges, 2), 1);
    assert_eq!(retry_after(&fleet.allow(0, &charges)), 60.0);
}

#[test]
fn a_flooder_is_always_told_the_longest_wait() {
    let fleet = Fleet::of(1);
    let daily = limit(Algorithm::RollingWindow, 10, Period::DAY, None);
    let charges = [charge("a", per_minute(10), 1), charge("a", daily, 1)];
    assert_eq!(fleet.passed(0, &charges, 10), 10);
    for _ in 0..300 {
        fleet.pass(0.01);
        assert!(retry_after(&fleet.allow(0, &charges)) > 86_000.0);
    }
}
