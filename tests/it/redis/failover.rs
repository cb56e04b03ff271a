use super::cluster::subject_on;
use super::*;
use crate::support::{RedisCluster, RedisSentinel, RedisServer};

fn wait_until_copied(primary: &RedisServer, replica: &RedisServer, subject: Subject) {
    let tag = weir::store::redis::script::tag(subject);
    let keys = ["KEYS", &format!("*{}*", str::from_utf8(&tag).unwrap())];
    let expected: Vec<String> = primary.run(&keys);
    assert!(!expected.is_empty());
    eventually("the replica has the count", || replica.run::<Vec<String>>(&keys) == expected);
}

/// Takes one, brings about a failover, and expects the replica to go on from that count.
fn survives(store: &Store, subject: Subject, replica: &RedisServer, fault: impl FnOnce()) {
    fault();
    eventually("the replica is in use", || {
        // A demoted primary shows itself only by refusing a write.
        store.redis.submit(call(super::subject(u32::MAX), TAKE));
        store.redis.submit(call(subject, READ));
        store.primaries().contains(&replica.address().to_string())
    });
    assert_eq!(store.used(subject), 1);
}

fn take_one(store: &Store, subject: Subject) {
    store.used(subject);
    // With a short timeout the reply may be missed, but the call still runs.
    eventually("a call is sent", || !store.take(subject).is_err_and(|lost| !lost.may_have_run));
    eventually("it has run", || store.used(subject) == 1);
}

#[test]
fn a_cluster_replica_takes_over_from_a_primary_that_is_killed_frozen_or_demoted() {
    let mut cluster = RedisCluster::with_replicas(3);
    // The only URL is that of the node that dies.
    let store = Store::connect(&cluster.url(), SHORT_TIMEOUT);
    let subjects = [0, 1, 2].map(|index| subject_on(&cluster, index));
    for (index, subject) in subjects.into_iter().enumerate() {
        take_one(&store, subject);
        wait_until_copied(&cluster.primaries[index], &cluster.replicas[index], subject);
    }
    let RedisCluster { primaries, replicas, .. } = &mut cluster;
    survives(&store, subjects[0], &replicas[0], || primaries[0].kill());
    survives(&store, subjects[1], &replicas[1], || primaries[1].freeze());
    survives(&store, subjects[2], &replicas[2], || {
        replicas[2].run(&["CLUSTER", "FAILOVER", "TAKEOVER"])
    });
    for key in ["a", "b", "c"] {
        eventually("commands follow too", || store.increment(key).is_ok());
    }
}

fn through_sentinel(fault: impl FnOnce(&mut RedisServer, &RedisServer)) {
    let RedisSentinel { mut primary, replica, sentinel } = RedisSentinel::start();
    let more = format!("{SHORT_TIMEOUT}\nsentinel = '{}'", RedisSentinel::NAME);
    let store = Store::connect(&sentinel.url(), &more);
    take_one(&store, subject(1));
    wait_until_copied(&primary, &replica, subject(1));
    survives(&store, subject(1), &replica, || fault(&mut primary, &sentinel));
}

#[test]
fn sentinel_leads_away_from_a_frozen_primary() {
    through_sentinel(|primary, _| primary.freeze());
}

#[test]
fn sentinel_leads_away_from_a_primary_that_still_answers() {
    through_sentinel(|_, sentinel| {
        let failover = ["SENTINEL", "FAILOVER", RedisSentinel::NAME];
        eventually("Sentinel starts a failover", || sentinel.try_run::<()>(&failover).is_ok());
    });
}

#[test]
fn a_sentinel_that_missed_a_failover_is_believed_only_when_it_is_the_last() {
    let (old, new) = (RedisServer::start(), RedisServer::start());
    let (behind, mut ahead) = (RedisSentinel::watching(&old, 0), RedisSentinel::watching(&new, 1));
    let urls = [behind.url(), ahead.url()];
    let store =
        Store::connect("", &format!("urls = {urls:?}\nsentinel = '{}'", RedisSentinel::NAME));
    let is_on = |server: &RedisServer| store.primaries() == [server.address().to_string()];
    let ask = || store.runtime.block_on(store.redis.ready(PATIENCE)).is_ok();
    eventually("it has found the new primary", || ask() && is_on(&new));
    for _ in 0..20 {
        assert!(ask());
        store.increment("here").unwrap();
    }
    assert_eq!(new.run::<u32>(&["GET", "here"]), 20);

    ahead.kill();
    eventually("it takes what there is", || is_on(&old));
}

#[test]
fn a_lone_primary_that_is_demoted_leads_to_its_successor() {
    let primary = RedisServer::start();
    let replica = RedisServer::replica_of(&primary);
    let store = Store::connect(&primary.url(), "");
    take_one(&store, subject(1));
    wait_until_copied(&primary, &replica, subject(1));
    survives(&store, subject(1), &replica, || {
        replica.run::<()>(&["REPLICAOF", "NO", "ONE"]);
        primary.run::<()>(&["REPLICAOF", "127.0.0.1", &replica.port().to_string()]);
    });
}

#[test]
fn a_mix_up_over_sentinel_is_named() {
    let servers = RedisSentinel::start();
    for (server, more, expected) in [
        (&servers.sentinel, "", "it is a Sentinel; set `sentinel`"),
        (&servers.sentinel, "sentinel = 'other'", "no primary named \"other\""),
        (&servers.primary, "sentinel = 'counts'", "it is not a Sentinel"),
    ] {
        let complaint = Store::connect(&server.url(), more).complaint();
        assert!(complaint.contains(expected), "{complaint}");
    }
}
