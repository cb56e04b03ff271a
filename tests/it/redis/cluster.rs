use weir::store::redis::{slot, slot_of};

use super::*;
use crate::support::RedisCluster;

/// A subject on the primary at `index`.
pub fn subject_on(cluster: &RedisCluster, index: usize) -> Subject {
    (0..).map(subject).find(|subject| cluster.first_owner(slot_of(*subject)) == index).unwrap()
}

#[test]
fn one_node_leads_to_the_whole_cluster_and_every_call_goes_straight_to_its_shard() {
    let cluster = RedisCluster::start(3);
    let store = Store::connect(&cluster.url(), "");
    let outcomes = store.take_at_once((0..600).map(|number| subject(number % 300)).collect());
    assert_eq!(outcomes, [[Ok(1); 300], [Ok(2); 300]].concat());
    for key in ["a", "b", "c", "{}a", "x{a}y", "x{a", "x}{b}{c}", "{{a}}", "é", ""] {
        assert!(store.increment(key).is_ok());
        assert_eq!(
            slot(key.as_bytes()),
            cluster.primaries[0].run::<u16>(&["CLUSTER", "KEYSLOT", key])
        );
    }
    for node in &cluster.primaries {
        assert!(node.run::<u64>(&["DBSIZE"]) > 50);
        assert!(!node.info("errorstats").contains("MOVED"));
    }
}

#[test]
fn a_frozen_shard_holds_up_no_other() {
    let cluster = RedisCluster::start(3);
    let urls = format!("{SHORT_TIMEOUT}\nurls = {:?}", cluster.urls());
    let store = Store::connect("", &urls);
    let subjects = [0, 1, 2].map(|index| subject_on(&cluster, index));
    assert_eq!(subjects.map(|subject| store.used(subject)), [0; 3]);

    cluster.primaries[0].freeze();
    store.wait_until_unavailable(subjects[0]);
    let newcomer = Store::connect("", &urls);
    for store in [&store, &newcomer] {
        assert_eq!([store.used(subjects[1]), store.used(subjects[2])], [0; 2]);
    }
    assert_eq!(store.breakers(), [BreakerState::Open, BreakerState::Closed, BreakerState::Closed]);
}

#[test]
fn a_count_follows_its_slot_through_a_resharding_and_no_call_fails() {
    let cluster = RedisCluster::start(2);
    let store = Store::connect(&cluster.url(), "");
    let moving = subject_on(&cluster, 0);
    let key =
        format!("{{{}}}beats", str::from_utf8(&weir::store::redis::script::tag(moving)).unwrap());
    let count = |expected| {
        assert_eq!(store.take(moving), Ok(expected));
        assert_eq!(store.increment(&key).unwrap(), expected);
    };
    count(1);
    cluster.move_slot(slot_of(moving), 0, 1, || {
        cluster.primaries[1].run::<()>(&["SCRIPT", "FLUSH"]);
        (2..5).for_each(count);
    });
    assert!(cluster.primaries[0].info("errorstats").contains("errorstat_ASK"));

    let mut expected = 5..;
    eventually("calls go straight to the new owner", || {
        cluster.primaries[0].run::<()>(&["CONFIG", "RESETSTAT"]);
        count(expected.next().unwrap());
        !cluster.primaries[0].info("errorstats").contains("MOVED")
    });
    assert_eq!(store.metric("weir_redis_breaker_openings_total"), 0);
}

#[test]
fn a_call_whose_keys_are_split_by_a_resharding_fails_alone() {
    let cluster = RedisCluster::start(2);
    let store = Store::connect(&cluster.url(), "");
    let moving = subject_on(&cluster, 0);
    assert_eq!(store.take(moving), Ok(1));

    let mut two_keys = call(moving, TAKE);
    let other = Limit::new("test", "other", two_keys.ops[0].quota);
    let second = Op { limit: other.id, ..two_keys.ops[0] };
    assert!(two_keys.ops.try_push(second));
    cluster.move_slot(slot_of(moving), 0, 1, || {
        for _ in 0..40 {
            assert!(!store.wait(store.redis.submit(two_keys.clone())).unwrap_err().may_have_run);
            std::thread::sleep(10 * MILLISECOND);
        }
    });
    assert_eq!(store.wait(store.redis.submit(two_keys)).map(used), Ok(2));
    assert_eq!(store.metric("weir_redis_breaker_openings_total"), 0);
}
