//! With Redis healthy: reported costs, reservations, refunds and shadow limits.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::signal::Signal;

use super::*;
use crate::support::{promises, wait_for};

/// Runs `test` on a gateway that counts in memory and, side by side, on one that counts in Redis.
fn in_each_store(test: impl Fn(&str) + Sync) {
    let redis = RedisServer::start();
    thread::scope(|scope| {
        scope.spawn(|| test(""));
        test(&format!("redis.urls = ['{}']\n{NO_TIMEOUTS}", redis.url()));
    });
}

#[test]
fn a_hot_key_is_held_to_its_quota_at_the_cost_that_the_upstream_reports() {
    const GATEWAYS: usize = 3;
    let upstream = Upstream::answering(|_| Reply::ok().header("X-Cost", "1000"));
    let redis = RedisServer::start();
    let rules = rules("month = '1000000/month'", "routes.api.cost_header = 'X-Cost'");
    let fleet = fleet(GATEWAYS, &rules, &upstream, &redis.url(), DEFAULT_TIMEOUT);

    on_each_gateway(&fleet, KEY, |client| {
        eventually("Redis says that the quota is spent", || {
            let refusal = (0..2000).map(|_| client.get("/")).find(|it| it.status == 429);
            refusal.is_some_and(|refusal| refusal.json()["degraded"] != true)
        });
    });
    let cost = upstream.count() * 1000;
    assert!((970_000..=1_030_000 + GATEWAYS * 1000).contains(&cost), "{cost} served");
}

#[test]
fn a_flood_that_one_limit_refuses_reserves_little_of_another() {
    let (redis, upstream) = (RedisServer::start(), Upstream::start());
    let rules = rules("minute = '60/minute', month = '1000000/month'", "");
    let fleet = fleet(3, &rules, &upstream, &redis.url(), DEFAULT_TIMEOUT);
    let (flooded, survivor) = (&fleet.gateways[0], &fleet.gateways[1]);

    thread::scope(|scope| {
        for mut client in [(); 4].map(|()| flooded.client().key(KEY)) {
            scope.spawn(move || while client.request("GET", "/", b"").is_ok() {});
        }
        eventually("the flood has lasted, and been counted in Redis", || {
            thread::sleep(Duration::from_secs(1));
            let metrics = flooded.metrics();
            metrics.count("weir_decisions_total", &[("outcome", "refused")]) > 2000
                && metrics.count("weir_redis_breaker_open", &[]) == 0
        });
        flooded.signal(Signal::SIGKILL);
    });
    let month = wait_for("Redis answers", || survivor.charged(KEY, "month"));
    assert!((1..200).contains(&month), "{month} charged for {} served", upstream.count());
}

#[test]
fn a_refund_of_a_charge_that_has_drained_from_its_bucket_gives_nothing_back() {
    let rules = rules("second = { rate = '20/second', burst = 10, refund = ['5xx'] }", "");
    in_each_store(|store| {
        let (upstream, answer) = holding_upstream();
        let gateway = Gateway::with_rules(&rules).upstream(&upstream).settings(store).start();
        let stall = |_| wait_for("the bucket has room", || hold(&gateway, &upstream));
        let stalled: Vec<_> = (0..100).map(stall).collect();

        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut client = gateway.client().key(KEY);
                while !is_done.load(Relaxed) {
                    client.get("/");
                    thread::sleep(Duration::from_millis(1));
                }
            });
            // Twice as long as a full bucket takes to drain.
            thread::sleep(Duration::from_secs(1));
            for _ in &stalled {
                answer.send(500).unwrap();
                thread::sleep(Duration::from_millis(4));
            }
            thread::sleep(Duration::from_secs(1));
            is_done.store(true, Relaxed);
        });
        assert!(stalled.into_iter().all(|mut client| client.receive().unwrap().status == 500));

        let paid = Vec::from_iter(upstream.received()[100..].iter().map(|request| (request.at, 1)));
        let most = promises::peak(&paid, Duration::from_secs(1));
        assert!(most <= 30, "{most} charged requests in one second, with {store:?}");
    });
}

#[test]
fn what_passed_over_a_shadow_limit_counts_once_the_limit_is_enforced() {
    in_each_store(|store| {
        let upstream = Upstream::start();
        let shadow = rules("month = { rate = '50/month', shadow = true }", "");
        let gateway = Gateway::with_rules(&shadow).upstream(&upstream).settings(store).start();
        let mut client = gateway.client().key(KEY);
        assert_eq!(client.statuses("/", 130), [200; 130]);

        gateway.write("rules.toml", rules("month = '200/month'", ""));
        eventually("the new rules are in force", || {
            gateway.metrics().count("weir_rules_reloads_total", &[("result", "ok")]) > 0
        });
        client.statuses("/", 200);
        assert_eq!(upstream.count() - 130, 70, "with {store:?}");
    });
}
