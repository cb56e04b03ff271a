use super::*;
use crate::limiter::counter::refusal::RefusalCache;

fn refused_for_a_minute(cost: u64) -> RefusalCache {
    let mut cache = RefusalCache::default();
    let reading = Reading { over: true, wait: Duration::from_secs(60), ..Reading::default() };
    cache.remember(cost, &reading, Duration::ZERO, at(0.0));
    cache
}

#[test]
fn it_is_fresh_for_a_second_and_for_its_own_cost() {
    let cache = refused_for_a_minute(5);
    let is_fresh = |(cost, seconds)| cache.fresh(cost, at(seconds)).is_some();
    assert_eq!([(5, 0.9), (5, 1.0), (6, 0.0)].map(is_fresh), [true, false, false]);
}

#[test]
fn without_redis_it_covers_that_cost_or_more_until_its_wait_is_over() {
    let cache = refused_for_a_minute(5);
    let wait = |(cost, seconds)| cache.unexpired(cost, at(seconds)).map(|it| it.reset.as_secs());
    assert_eq!(
        [(4, 10.0), (5, 10.0), (6, 10.0), (6, 60.0)].map(wait),
        [None, Some(50), Some(50), None]
    );
}

#[test]
fn a_reading_with_room_outdates_it() {
    let mut cache = refused_for_a_minute(5);
    cache.forget_up_to(4);
    assert!(cache.is_exhausted(at(0.0)));
    cache.forget_up_to(5);
    assert!(!cache.is_exhausted(at(0.0)));
}
