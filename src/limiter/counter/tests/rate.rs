use super::*;
use crate::limiter::counter::rate::{Demand, RateWindow};

#[test]
fn demand_is_the_busier_of_two_intervals_and_then_lapses() {
    let mut rate = RateWindow::default();
    rate.add(5, 50, at(0.0));
    rate.add(2, 70, at(0.15));
    assert_eq!(rate.peak(at(0.15)), Demand { requests: 5, cost: 70 });
    assert_eq!([0.15, 0.25].map(|seconds| rate.is_hot(at(seconds))), [true, false]);
    assert_eq!(rate.peak(at(0.3)), Demand::default());
}

#[test]
fn demand_can_be_taken_back_but_never_below_nothing() {
    let mut rate = RateWindow::default();
    rate.add(4, 4, at(0.0));
    rate.add(-1, -9, at(0.0));
    assert_eq!(rate.peak(at(0.0)), Demand { requests: 3, cost: 0 });
}
