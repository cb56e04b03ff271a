use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZeroU32;

use futures_util::FutureExt;

use super::*;

const NOW: Time = Time::from_secs(1);

fn fixed(limit: u32) -> Shedder {
    Shedder::new(MaxInFlight::Fixed(NonZeroU32::new(limit).unwrap()))
}

/// Takes every slot that this priority can have.
fn fill(shedder: &Shedder, priority: Priority, now: Time) -> Vec<Slot<'_>> {
    std::iter::from_fn(|| shedder.admit(priority, now).now_or_never()?).collect()
}

#[test]
fn low_has_the_whole_bound_until_something_higher_needs_it() {
    let shedder = fixed(10);
    assert_eq!(fill(&shedder, Priority::Low, NOW).len(), 10);
    assert_eq!(fill(&shedder, Priority::Normal, NOW).len(), 10);
    assert_eq!(fill(&shedder, Priority::Low, NOW).len(), 5);
    assert_eq!(fill(&shedder, Priority::Low, NOW + PRESSURE).len(), 10);
}

#[tokio::test]
async fn critical_requests_take_freed_slots_in_order_and_one_that_leaves_holds_none() {
    let shedder = fixed(1);
    let slots = fill(&shedder, Priority::Normal, NOW);
    let mut waiters = [(); 3].map(|()| Box::pin(shedder.admit(Priority::Critical, NOW)));
    assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    let [leaves, mut second, mut third] = waiters;

    drop((slots, leaves));
    assert!(shedder.would_shed(Priority::Normal, NOW));
    assert!((&mut third).now_or_never().is_none());
    let slot = (&mut second).await.unwrap();
    assert_eq!(shedder.load(), (1, Some(1)));

    drop(slot);
    assert!(third.await.is_some());
    assert!(!shedder.would_shed(Priority::Normal, NOW));
}

/// What became of each request: when it came, and its latency in seconds unless it was shed.
struct Run(Vec<(f64, Option<f64>)>);

/// Offers Poisson arrivals for 60 s to `workers` behind a queue, through an adaptive bound.
/// `rate` and `service` are functions of the time in seconds; `service` also gets a random number.
fn simulate(workers: usize, rate: impl Fn(f64) -> f64, service: impl Fn(f64, f64) -> f64) -> Run {
    let time = |secs: f64| NOW + Duration::from_secs_f64(secs);
    let mut random = fastrand::Rng::with_seed(7);
    let mut adaptive = Adaptive::default();
    let mut free_at = BinaryHeap::from(vec![Reverse(NOW); workers]);
    let mut in_flight = BinaryHeap::new();
    let (mut secs, mut run) = (0.0, Vec::new());
    while secs < 60.0 {
        secs -= (1.0 - random.f64()).ln() / rate(secs);
        let now = time(secs);
        while let Some(&Reverse((done, sent))) =
            in_flight.peek().filter(|Reverse((at, _))| *at <= now)
        {
            adaptive.observe(sent, done, in_flight.len() as u32);
            in_flight.pop();
        }
        if adaptive.limit().is_some_and(|limit| in_flight.len() as u32 >= limit) {
            adaptive.note_full(now);
            run.push((secs, None));
            continue;
        }
        let start = free_at.pop().unwrap().0.max(now);
        let done = start + Duration::from_secs_f64(service(secs, random.f64()));
        free_at.push(Reverse(done));
        in_flight.push(Reverse((done, now)));
        run.push((secs, Some(done.since(now).as_secs_f64())));
    }
    Run(run)
}

impl Run {
    fn latencies(&self, secs: std::ops::Range<f64>) -> Vec<Option<f64>> {
        self.0.iter().filter(|(at, _)| secs.contains(at)).map(|(_, latency)| *latency).collect()
    }

    fn shed(&self, secs: std::ops::Range<f64>) -> usize {
        self.latencies(secs).iter().filter(|latency| latency.is_none()).count()
    }
}

#[test]
fn three_times_capacity_is_served_at_capacity_and_within_twice_the_latency() {
    // 16 workers at 20 ms serve 800 a second. The overload comes at the start, or later.
    for start in [0.0, 10.0] {
        let rate = |secs| if (start..40.0).contains(&secs) { 2400.0 } else { 400.0 };
        let run = simulate(16, rate, |_, _| 0.02);
        let mut served: Vec<f64> = run.latencies(start + 2.0..40.0).into_iter().flatten().collect();
        served.sort_by(f64::total_cmp);
        assert!(served.len() as f64 > 0.95 * 800.0 * (38.0 - start), "{}", served.len());
        assert!(served[served.len() * 99 / 100] <= 0.04);
        assert_eq!(run.shed(46.0..60.0), 0);
    }
}

#[test]
fn varied_latencies_and_a_surge_within_capacity_shed_nothing() {
    let surge = |secs| if secs < 30.0 { 300.0 } else { 3000.0 };
    let exponential = simulate(500, surge, |_, random| -0.05 * (1.0 - random).ln());
    assert_eq!(exponential.shed(0.0..60.0), 0);
    let two_kinds = simulate(500, surge, |_, random| if random < 0.9 { 0.005 } else { 0.5 });
    assert_eq!(two_kinds.shed(0.0..60.0), 0);
}

#[test]
fn an_upstream_that_only_became_slower_is_soon_left_alone() {
    let run = simulate(500, |_| 1000.0, |secs, _| if secs < 20.0 { 0.02 } else { 0.1 });
    assert_eq!(run.shed(0.0..20.0) + run.shed(22.0..60.0), 0);
}
