//! The limiter of a gateway without Redis.

use weir::limiter::Local;
use weir::store::Memory;

use super::*;

const NOW: Time = Time::from_secs(1_800_000_000);

fn passed(limiter: &Local, charges: &[Charge], count: usize) -> usize {
    (0..count).filter(|_| limiter.allow(charges, NOW).is_allowed()).count()
}

#[test]
fn a_refusal_by_one_subject_is_refunded_to_the_others() {
    let limiter = Local::new();
    let of = |who| [charge(who, per_minute(3), 1), charge("all", per_minute(7), 1)];
    assert_eq!(["a", "b", "c"].map(|who| passed(&limiter, &of(who), 20)), [3, 3, 1]);
}

#[test]
fn a_finished_request_frees_its_slot_and_settles_its_cost() {
    let limiter = Local::new();
    let charges = [charge("a", slots(1), 1), charge("a", per_minute(100), 10)];
    let first = limiter.allow(&charges, NOW);
    assert_eq!(passed(&limiter, &charges, 3), 0);
    for (index, charge) in charges.iter().enumerate() {
        limiter.settle(charge, first.receipt(index).unwrap(), 75, NOW);
    }
    assert_eq!(limiter.allow(&charges, NOW).statuses[1].unwrap().remaining, 15);
}

#[test]
fn a_refusal_by_another_subject_is_counted_where_refusals_count() {
    let limiter = Local::new();
    let attempts = charge("a", Limit { count_refused: true, ..per_minute(5) }, 1);
    assert_eq!(passed(&limiter, &[attempts.clone(), charge("all", per_minute(1), 1)], 3), 1);
    assert_eq!(passed(&limiter, &[attempts], 9), 2);
}

#[test]
fn memory_is_bounded_and_keeps_the_heavy_clients() {
    let limiter = Local::on(Memory::with_budget(1 << 20));
    let heavy = [charge("heavy", per_minute(5), 1)];
    assert_eq!(passed(&limiter, &heavy, 9), 5);
    for client in 0..50_000u32 {
        let light = Charge { subject: Subject::of(&[&client.to_be_bytes()]), ..heavy[0].clone() };
        assert_eq!(passed(&limiter, &[light], 1), 1);
    }
    assert!(limiter.counters() < 10_000);
    assert_eq!(passed(&limiter, &heavy, 1), 0);
}
