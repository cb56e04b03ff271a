//! The local share.

use weir::rules::OnStoreFailure;

use super::*;

#[test]
fn each_limit_fails_as_it_is_told_to() {
    let fleet = Fleet::of(10);
    fleet.set_down(true);
    let with =
        |who, on_store_failure| [charge(who, Limit { on_store_failure, ..per_minute(100) }, 1)];
    assert_eq!(fleet.passed(0, &with("a", OnStoreFailure::Local), 200), 10);
    assert_eq!(fleet.passed(0, &with("b", OnStoreFailure::Allow), 200), 200);
    let denied = fleet.allow(0, &with("c", OnStoreFailure::Deny));
    assert_eq!(
        (denied.outcome, denied.source),
        (Outcome::Unavailable { charge: 0 }, Source::Fallback)
    );
}

#[test]
fn a_denied_request_is_charged_to_no_other_limit() {
    let fleet = Fleet::of(1);
    let strict =
        charge("login", Limit { on_store_failure: OnStoreFailure::Deny, ..per_minute(5) }, 1);
    let plan = charge("a", per_minute(3), 1);
    fleet.set_down(true);
    assert_eq!(fleet.passed(0, &[plan.clone(), strict], 9), 0);
    assert_eq!(fleet.passed(0, &[plan], 9), 3);
}

#[test]
fn an_outage_is_no_fresh_budget_and_its_usage_is_reported() {
    let (fleet, charges) = (Fleet::of(2), [charge("a", per_minute(20), 1)]);
    assert_eq!(fleet.passed(0, &charges, 6), 6);
    fleet.set_down(true);
    assert_eq!((fleet.passed(0, &charges, 20), fleet.passed(1, &charges, 3)), (4, 3));
    fleet.pass(5.0);
    fleet.set_down(false);
    fleet.pass(0.1);
    assert_eq!(fleet.used(&charges[0]), 13);
    fleet.pass(56.0);
    assert_eq!(fleet.used(&charges[0]), 0, "a debt is dated when it was run up");
}

#[test]
fn a_call_that_may_have_run_is_not_charged_again() {
    let (fleet, charges) = (Fleet::of(1), [charge("a", per_minute(20), 1)]);
    fleet.link.state.is_mute.store(true, Relaxed);
    assert_eq!(fleet.passed(0, &charges, 3), 3);
    fleet.link.state.is_mute.store(false, Relaxed);
    fleet.pass(1.0);
    assert_eq!(fleet.used(&charges[0]), 3);
}

#[test]
fn a_slot_whose_reply_was_lost_is_still_released() {
    let (fleet, charges) = (Fleet::of(1), [charge("a", slots(1), 1)]);
    fleet.link.state.is_mute.store(true, Relaxed);
    let verdict = fleet.allow(0, &charges);
    assert!(verdict.is_allowed() && !fleet.allow(0, &charges).is_allowed());
    fleet.finish(0, &charges, &verdict, 1);
    assert_eq!(fleet.used(&charges[0]), 0);
}

#[test]
fn a_cost_above_the_share_passes_once_and_is_repaid() {
    let (fleet, charges) = (Fleet::of(50), [charge("a", per_minute(100), 10)]);
    fleet.set_down(true);
    assert_eq!(fleet.passed(0, &charges, 5), 1);
    fleet.pass(299.0);
    let refused = fleet.allow(0, &charges);
    assert!(refused.is_degraded_refusal(&charges) && retry_after(&refused) == 1.0);
    fleet.pass(1.0);
    assert_eq!(fleet.passed(0, &charges, 5), 1);
}

#[test]
fn a_long_limit_lends_a_tenth_of_its_share() {
    let fleet = Fleet::of(2);
    fleet.set_down(true);
    let charges = [charge("a", limit(Algorithm::FixedWindow, 1000, Period::Month, None), 1)];
    assert_eq!(fleet.passed(0, &charges, 200), 50);
}

#[test]
fn a_client_that_redis_had_refused_stays_refused() {
    let (fleet, charges) = (Fleet::of(2), [charge("a", per_minute(10), 1)]);
    assert_eq!((fleet.passed(0, &charges, 10), fleet.passed(1, &charges, 1)), (10, 0));
    fleet.set_down(true);
    fleet.pass(10.0);
    assert_eq!(retry_after(&fleet.allow(1, &charges)), 50.0);
}

#[test]
fn a_steady_client_of_a_bucket_owes_nothing_after_an_outage() {
    let (fleet, charges) =
        (Fleet::of(1), [charge("a", limit(Algorithm::Gcra, 600, Period::MINUTE, Some(10)), 1)]);
    for request in 0..600 {
        fleet.set_down((10..500).contains(&request));
        assert!(fleet.allow(0, &charges).is_allowed(), "request {request}");
        fleet.pass(0.11);
    }
}

#[test]
fn a_flood_of_new_clients_does_not_evict_a_heavy_one() {
    let fleet = Fleet::of(1);
    fleet.set_down(true);
    let gateway = Distributed::with_budget(fleet.link.clone(), 1, 1 << 20);
    let heavy = [charge("heavy", per_minute(5), 1)];
    let passes = |charges: &[Charge]| fleet.world.run(gateway.allow(charges)).is_allowed();
    assert_eq!((0..9).filter(|_| passes(&heavy)).count(), 5);
    let plan = Arc::new(per_minute(5));
    for client in 0..30_000u32 {
        passes(&[Charge {
            limit: Arc::clone(&plan),
            subject: Subject::of(&[&client.to_be_bytes()]),
            cost: 1,
        }]);
        if client % 100 == 0 {
            fleet.world.run(async { gateway.tick() });
        }
    }
    assert!(gateway.stats().counters < 3000 && !passes(&heavy));
}

#[test]
fn a_leaky_bucket_that_allows_in_an_outage_delays_no_one() {
    let fleet = Fleet::of(1);
    let leaky = limit(Algorithm::LeakyBucket, 120, Period::MINUTE, Some(2));
    let charges = [charge("a", Limit { on_store_failure: OnStoreFailure::Allow, ..leaky }, 1)];
    fleet.set_down(true);
    for _ in 0..16 {
        assert_eq!(fleet.allow(0, &charges).outcome, Outcome::Allowed { delay: Duration::ZERO });
    }
}

#[test]
fn a_debt_from_a_windows_first_moments_is_charged_to_that_window() {
    let fleet = Fleet::of(1);
    let week = Period::Seconds((7 * 86_400).try_into().unwrap());
    let charges = [charge("a", limit(Algorithm::FixedWindow, 1000, week, None), 1)];
    let monday = week.window(fleet.world.now()).end;
    *fleet.world.now.lock() = monday;
    fleet.set_down(true);
    assert_eq!(fleet.passed(0, &charges, 3), 3);
    fleet.set_down(false);
    fleet.pass(0.1);
    assert_eq!(fleet.used(&charges[0]), 3);
}

#[test]
fn a_refund_in_an_outage_restores_a_share_of_one_request() {
    let fleet = Fleet::of(20);
    let charges = [charge("a", limit(Algorithm::RollingWindow, 100, Period::DAY, None), 1)];
    fleet.set_down(true);
    let refunded = fleet.allow(0, &charges);
    fleet.finish(0, &charges, &refunded, 0);
    assert_eq!(fleet.passed(0, &charges, 3), 1);
}

#[test]
fn a_daily_limit_goes_by_what_was_left_long_after_it_was_read() {
    let fleet = Fleet::of(1);
    let daily =
        |cost| [charge("a", limit(Algorithm::RollingWindow, 1000, Period::DAY, None), cost)];
    assert_eq!(fleet.passed(0, &daily(1), 1), 1);
    *fleet.world.now.lock() = Time::from_secs(1_800_000_000 + 86_000);
    assert_eq!(fleet.passed(0, &daily(99), 1), 1);
    *fleet.world.now.lock() = Time::from_secs(1_800_000_000 + 86_500 + 1440);
    fleet.set_down(true);
    let passed = fleet.passed(0, &daily(1), 1000);
    assert!((901..=920).contains(&passed), "{passed} passed, where 901 were left");
}

#[test]
fn each_outage_goes_on_from_what_the_last_one_left() {
    let fleet = Fleet::of(1);
    let month = |cost| [charge("a", limit(Algorithm::FixedWindow, 100, Period::Month, None), cost)];
    assert_eq!(fleet.passed(0, &month(90), 1), 1);
    let mut passed = 0;
    for _ in 0..3 {
        fleet.set_down(true);
        passed += fleet.passed(0, &month(1), 7);
        fleet.set_down(false);
        fleet.pass(1.0);
    }
    assert_eq!(passed, 10);
}

#[test]
fn a_full_sliding_window_makes_room_again_during_an_outage() {
    let fleet = Fleet::of(1);
    let charges = [charge("a", limit(Algorithm::SlidingWindow, 600, Period::MINUTE, None), 1)];
    assert_eq!(fleet.passed(0, &charges, 600), 600);
    fleet.pass(62.0);
    assert!(fleet.passed(0, &charges, 100) < 100);
    fleet.set_down(true);
    fleet.pass(10.0);
    assert!(fleet.allow(0, &charges).is_allowed());
}
