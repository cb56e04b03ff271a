//! Concurrency limits through a freeze of Redis.

use super::*;

/// Sends requests that the upstream holds, until one is refused.
fn fill(gateway: &Gateway, upstream: &Upstream) -> Vec<Client> {
    std::iter::from_fn(|| hold(gateway, upstream)).take(20).collect()
}

#[test]
fn slots_whose_requests_ended_while_redis_was_frozen_are_free_when_it_thaws() {
    let (redis, (upstream, answer)) = (RedisServer::start(), holding_upstream());
    // The lease outlasts the test, so only a release can free a slot.
    let rules = rules("open = { concurrent = 2, lease = '10m' }", "");
    let fleet = fleet(2, &rules, &upstream, &redis.url(), ONLY_FREEZES_TIME_OUT);
    let held = [(); 2].map(|()| hold(&fleet.gateways[0], &upstream).unwrap());
    assert_eq!(fleet.gateways[1].charged(KEY, "open"), Some(2));

    redis.freeze();
    answer.send(200).unwrap();
    open_breakers(&fleet);
    answer.send(200).unwrap();
    assert_eq!(held.map(|mut client| client.receive().unwrap().status), [200; 2]);

    redis.thaw();
    fleet.wait_for_redis();
    eventually("both slots are free", || fleet.gateways[1].charged(KEY, "open") == Some(0));
    assert_eq!(fill(&fleet.gateways[1], &upstream).len(), 2);
}
