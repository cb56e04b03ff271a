//! Two regions of real gateways, joined by relays.

use std::future::poll_fn;
use std::pin::pin;
use std::process::Command;
use std::task::Poll;
use std::time::Duration;

use serde_json::json;
use weir::Sources;
use weir::config::settings::{RedisSettings, RegionSettings};
use weir::fleet::rules::{self as versions, Draft, Note};
use weir::region::{PeerOutcome, Region};
use weir::store::redis::Redis;

use super::browser::Browser;
use super::{KEY, ask, complaint, following, post, rules, said};
use crate::support::{Gateway, RedisServer, Relay, Upstream, eventually};

struct Site {
    gateway: Gateway,
    redis: RedisServer,
    /// To the other region's Redis.
    outward: Relay,
}

fn gateway(rules: &str, home: &str, names: [&str; 2], peer: &str, upstream: &Upstream) -> Gateway {
    let [name, peer_name] = names;
    let region = format!("[region]\nname = '{name}'\npeers.{peer_name}.urls = ['{peer}']");
    following(rules, home, upstream).settings(&region).start()
}

/// `eu` and `us`, once each has reached the other.
fn regions(rules: &str, upstream: &Upstream) -> [Site; 2] {
    let [eu, us] = [(); 2].map(|()| RedisServer::start());
    let [to_us, to_eu] = [&us, &eu].map(|redis| Relay::to(redis.address()));
    [(eu, to_us, ["eu", "us"]), (us, to_eu, ["us", "eu"])].map(|(redis, outward, names)| {
        outward.delay(Duration::from_millis(70));
        let gateway = gateway(rules, &redis.url(), names, &outward.redis_url(), upstream);
        wait_for_link(&gateway, "up");
        Site { gateway, redis, outward }
    })
}

#[track_caller]
fn wait_for_link(gateway: &Gateway, state: &str) {
    eventually(&format!("the link is {state}"), || {
        gateway.metrics().count("weir_region_link", &[("state", state)]) == 1
    });
}

fn left(gateway: &Gateway) -> u64 {
    ask(gateway, &["usage", "acme"])["limits"][0]["remaining"].as_u64().unwrap()
}

/// Ten requests that cost two each: enough of a limit of 100 to be replicated to the peer.
fn spend_twenty(gateway: &Gateway) {
    let mut client = gateway.client().key(KEY);
    (0..10).for_each(|_| eventually("a search passes", || client.get("/search").status == 200));
}

fn push(gateway: &Gateway, per_hour: u32, options: &[&str]) -> Command {
    gateway.write("new.toml", rules(per_hour));
    let file = gateway.path("new.toml");
    gateway.command(&[&["rules", "push", file.to_str().unwrap()], options].concat())
}

#[track_caller]
fn wait_for_limit(gateway: &Gateway, per_hour: u64) {
    eventually(&format!("the limit is {per_hour}"), || {
        let usage = post(gateway, "/v1/usage", json!({ "client": "acme" })).json();
        usage["limits"][0]["capacity"] == per_hour
    });
}

#[test]
fn usage_is_counted_in_both_regions_and_reset_in_both() {
    let upstream = Upstream::start();
    let [eu, us] = regions(&rules(100), &upstream);
    spend_twenty(&eu.gateway);
    spend_twenty(&us.gateway);
    eventually("both have all of it", || (left(&eu.gateway), left(&us.gateway)) == (60, 60));
    assert!(eu.gateway.metrics().sum("weir_region_round_trip_seconds", &[("peer", "us")]) >= 0.07);

    assert!(said(eu.gateway.command(&["reset", "acme"])).contains("us has reset it too"));
    assert_eq!((left(&eu.gateway), left(&us.gateway)), (100, 100));
    us.gateway.wait_for_log("a budget was reset");
    assert!(said(eu.gateway.command(&["check"])).contains("eu, which shares its budgets with us"));
}

#[test]
fn a_cut_link_is_shown_and_its_backlog_is_delivered_when_it_heals() {
    let upstream = Upstream::start();
    let [eu, us] = regions(&rules(100), &upstream);
    let mut browser = Browser::start();
    browser.open(&format!("http://{}/", eu.gateway.admin));
    browser.wait_for_text("link", "up");

    eu.outward.cut();
    spend_twenty(&eu.gateway);
    wait_for_link(&eu.gateway, "cut");
    eventually("usage waits", || eu.gateway.metrics().sum("weir_region_lag_seconds", &[]) > 1.0);
    eventually("the fleet says so", || said(eu.gateway.command(&["fleet"])).contains("cut: "));
    browser.wait_for_text("health", "The link to region us is cut");
    assert_eq!((left(&us.gateway), browser.errors.len()), (100, 0));

    eu.outward.heal();
    wait_for_link(&eu.gateway, "up");
    eventually("the peer has heard", || left(&us.gateway) == 80);
    let log = eu.gateway.log();
    assert!(log.contains("the link to the peer is cut") && log.contains(r#"peer="us""#), "{log}");
    assert!(!log.contains("on_store_failure"), "{log}");
}

#[test]
fn a_peer_declared_down_stays_so_through_the_loss_of_this_regions_redis() {
    let (mut redis, dead, upstream) =
        (RedisServer::start(), RedisServer::start(), Upstream::start());
    dead.freeze();
    let rules = "keys.unknown = 'trust'\nplans.default.limits.second = '100/second'";
    let start = || gateway(rules, &redis.url(), ["eu", "us"], &dead.url(), &upstream);
    let [first, second] = [start(), start()];
    let budget = |gateway: &Gateway| {
        let key = format!("new-{}", fastrand::u64(..));
        gateway.client().key(&key).get("/").number("ratelimit-remaining") + 1
    };
    assert_eq!(budget(&second), 50);

    assert!(
        complaint(first.command(&["region", "down", "eu"])).contains("peer that it has is `us`")
    );
    assert!(said(first.command(&["region", "down", "us"])).contains("gives whole budgets"));
    second.wait_for_log("the peer is declared down");
    assert_eq!(budget(&second), 100);

    redis.kill();
    redis.restart();
    eventually("it is put back", || redis.run(&["EXISTS", "weir:1:{region}:declared:us"]));
    let late = gateway(rules, &redis.url(), ["eu", "us"], &dead.url(), &upstream);
    [&first, &second, &late].iter().for_each(|gateway| wait_for_link(gateway, "declared_down"));
    assert!(said(push(&first, 7, &[])).contains("us is declared down, and was skipped"));
    assert_eq!(ask(&first, &["reset", "acme"])["peer"]["outcome"], "skipped");

    let back = post(&late, "/v1/region", json!({ "peer": "us", "down": false }));
    assert_eq!((back.status, &back.json()["down"]), (200, &json!(false)));
    second.wait_for_log("the peer is declared back");
    wait_for_link(&second, "cut");
}

#[test]
fn commands_say_which_region_they_missed_and_repeating_them_mends_it() {
    let upstream = Upstream::start();
    let [eu, us] = regions(&rules(5), &upstream);
    assert!(said(push(&eu.gateway, 100, &["--wait"])).contains("us has them as its version 1"));
    wait_for_limit(&us.gateway, 100);
    let refuse = |is_refusing| {
        us.redis.run::<()>(&[
            "ACL",
            "SETUSER",
            "default",
            if is_refusing { "-eval" } else { "+eval" },
        ]);
    };

    refuse(true);
    assert!(complaint(push(&eu.gateway, 200, &["--if-version", "1"])).contains("but not in us"));
    assert!(complaint(eu.gateway.command(&["reset", "acme"])).contains("but not in us"));
    assert_eq!(post(&eu.gateway, "/v1/reset", json!({ "client": "acme" })).status, 502);
    assert_eq!(post(&eu.gateway, "/v1/rules", json!({ "rules": rules(200) })).status, 502);
    refuse(false);
    said(push(&eu.gateway, 200, &["--if-version", "1"]));
    wait_for_limit(&us.gateway, 200);

    // However often it is repeated, a rollback goes back once.
    refuse(true);
    assert!(complaint(eu.gateway.command(&["rules", "rollback"])).contains("but not in us"));
    assert_eq!(post(&eu.gateway, "/v1/rules/rollback", json!({})).status, 502);
    refuse(false);
    let mended = ask(&eu.gateway, &["rules", "rollback"]);
    assert_eq!((&mended["version"], &mended["peer_version"]), (&json!(3), &json!(3)));
    [&eu, &us].iter().for_each(|site| wait_for_limit(&site.gateway, 100));
    assert_eq!(
        post(&eu.gateway, "/v1/rules/rollback", json!({})).json()["peer"]["outcome"],
        "done"
    );
    [&eu, &us].iter().for_each(|site| wait_for_limit(&site.gateway, 200));
}

/// Publishes in `home` and then in `peer`, and says how the second went.
async fn publish(per_hour: u32, home: &RedisServer, peer: &RedisServer) -> PeerOutcome {
    let (home, peer) = (connect(home), RedisSettings::new(peer.url().parse().unwrap()));
    let settings = RegionSettings { name: "here".into(), peer_name: "there".into(), peer };
    let region = Region::new(&settings, home.clone()).unwrap();
    let draft = Draft::new(Sources::from_text(rules(per_hour)), |_| Ok(())).unwrap();
    let proposal = draft.propose(&home, None).await.unwrap();
    let report = weir::ops::publish(proposal, Note::new("test", ""), Some(&region)).await;
    report.unwrap().there.peer.unwrap().outcome
}

fn connect(server: &RedisServer) -> Redis {
    Redis::new(&RedisSettings::new(server.url().parse().unwrap())).unwrap()
}

#[tokio::test]
async fn a_slow_push_does_not_overwrite_a_later_one_in_the_other_region() {
    for is_later_from_us in [false, true] {
        let [eu, us] = [(); 2].map(|()| RedisServer::start());
        let mut slow = pin!(publish(100, &eu, &us));
        let is_published_in_eu = || eu.run(&["EXISTS", "weir:1:{rules}"]);
        poll_fn(|cx| match is_published_in_eu() {
            true => Poll::Ready(()),
            false => slow.as_mut().poll(cx).map(|_| panic!("it was not held up")),
        })
        .await;

        let (home, peer) = if is_later_from_us { (&us, &eu) } else { (&eu, &us) };
        assert_eq!(publish(200, home, peer).await, PeerOutcome::Done);
        let outcome = slow.await;
        let digest =
            async |server| versions::current(&connect(server)).await.unwrap().unwrap().digest;
        assert_eq!((digest(&eu).await, outcome), (digest(&us).await, PeerOutcome::Failed));
    }
}

#[test]
fn a_peer_that_is_this_regions_redis_by_another_name_is_told_nothing() {
    let (redis, upstream) = (RedisServer::start(), Upstream::start());
    let alias = Relay::to(redis.address());
    let gateway = gateway(&rules(100), &redis.url(), ["eu", "us"], &alias.redis_url(), &upstream);
    spend_twenty(&gateway);
    gateway.wait_for_log("lead to this region's own Redis");
    eventually("unspent tokens are back", || left(&gateway) == 80);
    assert_eq!(gateway.metrics().count("weir_region_exchanges_total", &[]), 0);
    wait_for_link(&gateway, "cut");
}
