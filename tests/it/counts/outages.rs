//! With no shard to ask, a gateway goes by what it last knew, and says so when it refuses.

use super::*;
use crate::support::{output_of, wait_for};

#[test]
fn a_customer_with_quota_left_is_served_through_a_short_pause_of_redis() {
    let (redis, upstream) = (RedisServer::start(), Upstream::start());
    let rules = rules("month = '1000/month'", "");
    let fleet = fleet(3, &rules, &upstream, &redis.url(), DEFAULT_TIMEOUT);
    let mut client = fleet.gateways[0].client().key(KEY);
    // A busy machine makes pauses of its own. The one under test comes when all is well again.
    (0..600).for_each(|_| eventually("a request passes", || client.get("/").status == 200));
    fleet.wait_until_settled();

    // The pause lasts until the answer, so the request meets it however busy the machine is.
    let before = fleet.decisions_from("fallback");
    redis.freeze();
    let response = client.get("/");
    redis.thaw();
    assert_eq!(response.status, 200, "{}", response.text());
    assert_eq!((upstream.count(), fleet.decisions_from("fallback") - before), (601, 1));
}

#[test]
fn what_was_left_of_a_quota_is_served_and_the_refusal_after_it_names_the_outage() {
    let (mut redis, upstream) = (RedisServer::start(), Upstream::start());
    let fleet = fleet(1, &rules("month = '1000/month'", ""), &upstream, &redis.url(), NO_TIMEOUTS);
    let gateway = &fleet.gateways[0];
    let mut client = gateway.client().key(KEY);
    assert_eq!(client.statuses("/", 3), [200; 3]);

    redis.kill();
    let refusal = (0..1000).map(|_| client.get("/")).find(|it| it.status != 200).unwrap();
    assert_eq!(upstream.count(), 1000, "{}", refusal.text());
    assert_eq!((refusal.status, &refusal.json()["degraded"]), (429, &json!(true)));
    assert!(refusal.json()["detail"].as_str().unwrap().contains("Redis"), "{}", refusal.text());
    assert!((1..=5).contains(&refusal.number("Retry-After")), "{refusal:?}");
    let event = wait_for("the refusal is reported", || gateway.events().pop());
    assert_eq!(event["degraded"], true, "{event}");

    redis.restart();
    let why = wait_for("the refusal is on record in Redis", || {
        Some(output_of(&mut gateway.command(&["why", KEY]))).filter(|why| why.contains("1 time"))
    });
    assert!(why.contains("Redis"), "{why}");
}

#[test]
fn a_client_that_redis_refused_stays_refused_at_a_higher_cost_with_its_true_wait() {
    let (mut redis, upstream) = (RedisServer::start(), Upstream::start());
    let rules =
        rules("minute = '10/minute'", "routes = { api = {}, two = { path = '/two', cost = 2 } }");
    let fleet = fleet(2, &rules, &upstream, &redis.url(), NO_TIMEOUTS);
    let [mut first, mut second] = [0, 1].map(|index| fleet.gateways[index].client().key(KEY));
    assert_eq!(first.statuses("/", 10), [200; 10]);
    assert_eq!(second.get("/").status, 429);

    redis.kill();
    // While Redis answers, a gateway remembers a refusal for a second at most.
    for pause in [Duration::ZERO, Duration::from_millis(1200)] {
        thread::sleep(pause);
        let refusal = second.get("/two");
        assert_eq!(refusal.status, 429, "after {pause:?}");
        assert!(refusal.number("Retry-After") > 5, "{refusal:?}");
    }
    assert_eq!(upstream.count(), 10);
}

#[test]
fn a_zero_limit_refuses_beside_a_limit_that_counts_refusals() {
    let (mut redis, upstream) = (RedisServer::start(), Upstream::start());
    let route = "routes.api.limits.tries = { rate = '100/minute', count_refused = true }";
    let fleet =
        fleet(1, &rules("none = '0/minute'", route), &upstream, &redis.url(), DEFAULT_TIMEOUT);

    redis.kill();
    assert_eq!(fleet.gateways[0].client().key(KEY).statuses("/", 3), [429; 3]);
    open_breakers(&fleet);
    assert_eq!(fleet.gateways[0].client().key("newcomer").get("/").status, 429);
    assert_eq!(upstream.count(), 0);
}
