//! What two regions tell each other. The simulation holds the bounds; these hold the counts exact.

use weir::region::Replicator;

use super::*;

struct Regions {
    home: Fleet,
    abroad: Fleet,
    /// From home's gateways to the other region's Redis.
    outward: TestRemote,
    /// Those of home's gateways.
    replicators: [Arc<Replicator<TestRemote>>; 2],
}

impl Regions {
    fn new() -> Self {
        let world = World::new();
        let (home, abroad) = (Fleet::within(&world, 2), Fleet::within(&world, 1));
        let outward = TestRemote::to(&abroad.server, &world);
        let join = |fleet: &Fleet, gateway: usize, peer: TestRemote| {
            let replicator = Replicator::new(fleet.link.clone(), peer);
            fleet.gateways[gateway].replicate_with(replicator.clone());
            replicator
        };
        let replicators = [0, 1].map(|gateway| join(&home, gateway, outward.clone()));
        join(&abroad, 0, TestRemote::to(&home.server, &world));
        Self { home, abroad, outward, replicators }
    }

    fn pass(&self, seconds: f64) {
        self.home.world.pass(seconds, &[&self.home.gateways[..], &self.abroad.gateways].concat());
    }

    fn used(&self, charge: &Charge) -> (u64, u64) {
        (self.home.used(charge), self.abroad.used(charge))
    }
}

#[test]
fn each_region_counts_the_others_usage_once_and_never_sends_it_back() {
    for algorithm in [
        Algorithm::RollingWindow,
        Algorithm::FixedWindow,
        Algorithm::SlidingWindow,
        Algorithm::SlidingLog,
    ] {
        let (regions, charges) =
            (Regions::new(), [charge("a", limit(algorithm, 1000, Period::MINUTE, None), 1)]);
        assert_eq!(regions.abroad.passed(0, &charges, 7), 7);
        assert_eq!(regions.home.passed(0, &charges, 300), 300);
        regions.pass(2.0);
        assert_eq!(regions.abroad.passed(0, &charges, 3), 3);
        regions.pass(15.0);
        assert_eq!(regions.used(&charges[0]), (310, 310), "{algorithm:?}");
    }
}

#[test]
fn a_light_client_costs_no_exchange_and_no_second_key() {
    for algorithm in [Algorithm::RollingWindow, Algorithm::Gcra] {
        let (regions, charges) =
            (Regions::new(), [charge("a", limit(algorithm, 1000, Period::MINUTE, None), 1)]);
        for _ in 0..20 {
            assert_eq!(regions.home.passed(0, &charges, 1), 1);
            regions.pass(2.0);
        }
        assert_eq!(regions.outward.state.calls.load(Relaxed), 0, "{algorithm:?}");
        assert_eq!(regions.home.server.run::<u64>(&["DBSIZE"]), 1, "{algorithm:?}");
    }
}

#[test]
fn a_message_that_is_repeated_is_applied_once() {
    let (regions, charges) = (Regions::new(), [charge("a", per_minute(1000), 60)]);
    regions.outward.state.is_mute.store(true, Relaxed);
    assert_eq!(regions.home.passed(0, &charges, 1), 1);
    regions.pass(2.0);
    assert!(regions.outward.state.calls.load(Relaxed) > 2);
    regions.outward.state.is_mute.store(false, Relaxed);
    regions.pass(2.0);
    assert_eq!(regions.used(&charges[0]), (60, 60));
}

#[test]
fn another_gateway_delivers_what_a_dead_one_was_carrying() {
    let (mut regions, charges) = (Regions::new(), [charge("a", per_minute(1000), 50)]);
    regions.outward.state.is_mute.store(true, Relaxed);
    assert_eq!((regions.home.passed(1, &charges, 1), regions.home.passed(0, &charges, 1)), (1, 1));
    regions.home.gateways.pop();
    regions.outward.state.is_mute.store(false, Relaxed);
    regions.pass(12.0);
    assert_eq!(regions.used(&charges[0]), (100, 100));
}

#[test]
fn a_region_runs_ahead_by_a_tenth_and_then_keeps_to_its_share() {
    let (regions, charges) = (Regions::new(), [charge("a", per_minute(1000), 1)]);
    regions.outward.state.is_down.store(true, Relaxed);
    assert_eq!(regions.home.passed(0, &charges, 1000), 100);
    regions.pass(4.0);
    assert_eq!(regions.home.passed(0, &charges, 1000), 400);
    regions.replicators[0].set_peer_down(true);
    regions.pass(1.0);
    assert_eq!(regions.home.passed(0, &charges, 1000), 500);
}

#[test]
fn healing_charges_only_what_is_still_in_the_window() {
    let (regions, charges) = (Regions::new(), [charge("a", per_minute(1000), 100)]);
    regions.outward.state.is_down.store(true, Relaxed);
    for _ in 0..8 {
        assert_eq!(regions.home.passed(0, &charges, 1), 1);
        regions.pass(25.0);
    }
    regions.outward.state.is_down.store(false, Relaxed);
    regions.pass(1.0);
    assert_eq!(regions.used(&charges[0]), (200, 200));
    regions.pass(11.0);
    assert_eq!(regions.used(&charges[0]), (100, 100));
}

#[test]
fn a_limit_can_count_per_region() {
    let (regions, charges) =
        (Regions::new(), [charge("a", Limit { per_region: true, ..per_minute(20) }, 1)]);
    assert_eq!(regions.home.passed(0, &charges, 30), 20);
    regions.pass(2.0);
    assert_eq!(regions.abroad.passed(0, &charges, 30), 20);
}

#[test]
fn usage_from_a_windows_first_moments_is_learned_into_that_window() {
    for seconds in [100, 7 * 86_400] {
        let (regions, period) = (Regions::new(), Period::Seconds(seconds.try_into().unwrap()));
        let charges = [charge("a", limit(Algorithm::FixedWindow, 1000, period, None), 60)];
        let world = &regions.home.world;
        let edge = period.window(world.now()).end;
        *world.now.lock() = edge;
        assert_eq!(regions.home.passed(0, &charges, 1), 1);
        assert_eq!(regions.used(&charges[0]), (60, 60), "{seconds}");
    }
}
