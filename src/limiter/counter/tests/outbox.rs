use super::*;
use crate::limiter::counter::{Outbox, PackedOutbox};
use crate::store::{Action, Slot};

fn adjust(amount: i64, seconds: f64) -> Action {
    Action::Adjust { amount, at: at(seconds) }
}

#[test]
fn usage_is_merged_by_slice_and_debts_go_before_refunds() {
    let (mut outbox, quota) = (Outbox::default(), per_minute(Algorithm::FixedWindow, 1000));
    for (amount, seconds) in [(-2, 0.5), (3, 1.2), (4, 1.8), (5, 2.1), (-5, 2.9)] {
        outbox.add(&quota, amount, receipt(seconds), view(3.0));
    }
    assert_eq!(outbox.take_actions(&quota, view(3.0)), [adjust(7, 1.0), adjust(-2, 0.0)]);
    assert!(outbox.is_empty());
}

#[test]
fn however_long_an_outage_lasts_it_stays_small() {
    for algorithm in [Algorithm::RollingWindow, Algorithm::SlidingLog, Algorithm::Gcra] {
        let (mut outbox, quota) = (Outbox::default(), per_minute(algorithm, 1000));
        for seconds in (0..60_000).map(|step| f64::from(step) / 100.0) {
            outbox.add(&quota, 1, Receipt::unsent(&quota, at(seconds)), view(seconds));
        }
        assert!(outbox.take_actions(&quota, view(600.0)).len() <= 121, "{algorithm:?}");
    }
}

#[test]
fn packing_loses_nothing() {
    let quota = per_minute(Algorithm::FixedWindow, 1000);
    for (amounts, slot) in [(&[-3][..], None), (&[1 << 40], None), (&[1, 2], None), (&[1], Some(7))]
    {
        let filled = || {
            let mut outbox = Outbox::default();
            for (seconds, amount) in (0..).zip(amounts) {
                outbox.add(&quota, *amount, receipt(seconds.into()), view(3.0));
            }
            slot.into_iter().for_each(|slot| outbox.release(Slot(slot)));
            outbox
        };
        let actions = |mut outbox: Outbox| outbox.take_actions(&quota, view(3.0));
        assert_eq!(actions(PackedOutbox::new(filled()).unpack()), actions(filled()));
    }
    assert_eq!(size_of::<PackedOutbox>(), 16);
}

#[test]
fn what_has_drained_from_a_bucket_is_not_sent() {
    let (mut outbox, quota) = (Outbox::default(), per_minute(Algorithm::Gcra, 1000));
    outbox.add(&quota, 3, receipt(0.0), view(0.0));
    outbox.add(&quota, 4, receipt(0.9), view(0.9));
    outbox.update(&quota, view(1.5));
    assert_eq!(outbox.debt(), 4);
}

#[test]
fn a_call_that_may_have_run_is_sent_again_only_to_release_slots() {
    let quota = per_minute(Algorithm::FixedWindow, 1000);
    let resent = |may_have_run| {
        let mut outbox = Outbox::default();
        outbox.restore(adjust(1, 0.0), may_have_run);
        outbox.restore(Action::Release(Slot(7)), may_have_run);
        outbox.take_actions(&quota, view(0.0))
    };
    assert_eq!(resent(false), [adjust(1, 0.0), Action::Release(Slot(7))]);
    assert_eq!(resent(true), [Action::Release(Slot(7))]);
}

#[test]
fn debts_from_before_redis_first_answered_are_moved_to_its_clock() {
    let (mut outbox, quota) = (Outbox::default(), per_minute(Algorithm::FixedWindow, 1000));
    outbox.add(&quota, 1, receipt(0.0), FleetView { clock_offset: None, ..view(0.0) });
    let behind = FleetView { clock_offset: Some(89_999_000), ..view(1.0) };
    assert_eq!(outbox.take_actions(&quota, behind), [adjust(1, 90.0)]);
}

#[test]
fn a_debt_leaves_a_rolling_window_no_sooner_than_its_request_would_have() {
    let (mut outbox, quota) = (Outbox::default(), per_minute(Algorithm::RollingWindow, 5));
    outbox.add(&quota, 1, receipt(0.9), view(0.9));
    assert_eq!(outbox.take_actions(&quota, view(3.0)), [adjust(1, 0.999_999)]);
}
