//! The default timeout, with Redis near, far and on the move.

use super::*;
use crate::support::{Fleet, Gateway, RedisServer, Relay, Upstream};

/// The limits are too small for a tally, so each response shows the exact count.
const RULES: &str = "
    keys.unknown = 'trust'
    plans.default.limits.month = '30/month'
    routes.api.path = '/'
    routes.pay = { path = '/pay', limits.strict = { rate = '30/hour', on_store_failure = 'deny' } }
";

fn fleet(size: usize, relay: &Relay, upstream: &Upstream, more: &str) -> Fleet {
    let settings = format!("redis.urls = ['{}']\n{more}", relay.redis_url());
    Fleet::start(size, RULES, upstream.address, &settings)
}

fn timeout_ms(gateway: &Gateway) -> f64 {
    (gateway.metrics().sum("weir_redis_timeout_seconds", &[]) * 1e6).round() / 1e3
}

/// Waits for twenty requests in a row to be counted in Redis, since a busy machine may delay any one.
#[track_caller]
fn wait_for_shared_counting(fleet: &Fleet, target: &str) {
    eventually("the gateways keep one count", || {
        let key = format!("key-{}", fastrand::u64(..));
        fleet.gateways.iter().cycle().zip((10..30).rev()).all(|(gateway, left)| {
            let response = gateway.client().key(&key).get(target);
            response.status == 200 && response.number("RateLimit-Remaining") == left
        })
    });
}

#[track_caller]
fn wait_for_open_breaker(fleet: &Fleet) {
    eventually("the breaker opens", || {
        fleet.gateways[0].client().key(&format!("key-{}", fastrand::u64(..))).get("/");
        fleet.open_breakers() == 1
    });
}

#[test]
fn a_healthy_redis_that_is_further_away_is_used_from_the_start() {
    let (server, upstream) = (RedisServer::start(), Upstream::start());
    for millis in [6, 8, 30] {
        let relay = Relay::to(server.address());
        relay.delay(millis * MILLISECOND);
        let fleet = fleet(2, &relay, &upstream, "");
        wait_for_shared_counting(&fleet, "/");
        wait_for_shared_counting(&fleet, "/pay");
        assert_eq!(fleet.count("weir_redis_breaker_openings_total", &[]), 0);
        let timeout = timeout_ms(&fleet.gateways[0]);
        assert!((f64::from(3 * millis)..=100.0).contains(&timeout), "{timeout} at {millis} ms");
    }
}

#[test]
fn a_shard_that_turns_slow_opens_its_breaker_and_a_lasting_move_is_accepted() {
    let (server, upstream) = (RedisServer::start(), Upstream::start());
    let relay = Relay::to(server.address());
    let fleet = fleet(1, &relay, &upstream, "");
    let gateway = &fleet.gateways[0];
    let move_to = |millis: u32| relay.delay(millis * MILLISECOND);
    let come_back = || {
        move_to(0);
        eventually("the timeout is at its floor", || {
            gateway.client().key(&format!("key-{}", fastrand::u64(..))).get("/");
            timeout_ms(gateway) == 5.0
        });
        wait_for_shared_counting(&fleet, "/pay");
    };
    for millis in [1500, 40] {
        come_back();
        move_to(millis);
        wait_for_open_breaker(&fleet);
        assert_eq!(timeout_ms(gateway), 5.0);
    }
    fleet.wait_for_redis();
    assert_eq!(timeout_ms(gateway), 100.0);
    wait_for_shared_counting(&fleet, "/");
    come_back();
}

#[test]
fn a_timeout_that_is_set_does_not_follow_the_round_trip() {
    let (server, upstream) = (RedisServer::start(), Upstream::start());
    let relay = Relay::to(server.address());
    relay.delay(30 * MILLISECOND);
    let fleet = fleet(1, &relay, &upstream, "redis.timeout = '5ms'");
    wait_for_open_breaker(&fleet);
    assert_eq!(timeout_ms(&fleet.gateways[0]), 5.0);
}
