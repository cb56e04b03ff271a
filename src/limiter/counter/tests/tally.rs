use super::*;
use crate::limiter::counter::tally::Tally;
use crate::store::Failure;

fn grant(tally: &mut Tally, granted: u64, seconds: f64) {
    tally.finish_sync(&Reading { granted, ..Reading::default() }, receipt(seconds));
}

fn holding(tokens: u64) -> Tally {
    let mut tally = Tally::new(at(0.0));
    grant(&mut tally, tokens, 0.0);
    tally
}

#[test]
fn it_spends_only_what_it_holds_and_an_overdraft_empties_it() {
    let mut tally = holding(10);
    assert_eq!([7, 7].map(|cost| tally.spend(cost).is_some()), [true, false]);
    assert_eq!((tally.spend_up_to(1000), tally.held()), (3, 0));
}

#[test]
fn a_sync_is_for_the_waiting_requests_and_two_intervals_up_to_the_cap() {
    let target = |cap, demand| {
        let mut tally = holding(0);
        tally.join_next_sync(3, true, at(0.0)).unwrap();
        let sync = tally.begin_sync(cap, demand, at(0.0));
        (sync.need, sync.target)
    };
    assert_eq!([target(100, 10), target(15, 10), target(2, 10)], [(3, 23), (3, 18), (3, 0)]);
}

#[test]
fn a_short_burst_reserves_nothing() {
    let waits =
        |(skip_warm_up, seconds)| holding(0).join_next_sync(1, skip_warm_up, at(seconds)).is_some();
    assert_eq!([(false, 0.05), (true, 0.05), (false, 0.1)].map(waits), [false, true, true]);
}

#[test]
fn requests_that_joined_a_sync_too_late_are_asked_for_by_the_next() {
    let mut tally = holding(0);
    tally.join_next_sync(1, true, at(0.0)).unwrap();
    tally.begin_sync(1, 0, at(0.0));
    let pending = tally.join_next_sync(9, true, at(0.0)).unwrap();
    assert!(!tally.is_awaited());
    grant(&mut tally, 1, 0.0);
    assert!(pending.initialized() && tally.is_awaited());
    assert_eq!(tally.begin_sync(9, 0, at(0.0)).target, 10);
}

#[test]
fn after_a_failed_sync_no_request_waits_for_an_interval() {
    let mut tally = holding(0);
    tally.fail_sync(Failure { may_have_run: false, since: at(0.0) }, at(0.0));
    assert_eq!(
        [0.05, 0.1].map(|seconds| tally.join_next_sync(1, true, at(seconds)).is_some()),
        [false, true]
    );
}

#[test]
fn only_a_refund_from_the_same_slice_is_kept() {
    let (mut tally, quota) = (holding(0), per_minute(Algorithm::RollingWindow, 1000));
    grant(&mut tally, 0, 5.5);
    assert_eq!(
        [4.9, 5.0].map(|seconds| tally.put_back(&quota, 2, receipt(seconds))),
        [false, true]
    );
    assert_eq!(tally.held(), 2);
}
