//! The status page, in a real browser.

use serde_json::json;

use super::browser::Browser;
use super::{KEY, ask, on_redis, rules};
use crate::support::{Gateway, RedisServer, Reply, Upstream, eventually};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

fn look_up(browser: &mut Browser, client: &str) {
    browser.run(&format!("client.value = {}; lookup.requestSubmit()", json!(client)));
}

#[test]
fn the_page_shows_the_fleet_and_keeps_names_as_text() {
    let (mut redis, upstream) = (RedisServer::start(), Upstream::start());
    let rules = format!("{}customers.'{MARKUP}'.keys = ['ak_secret_odd']", rules(5));
    let [gateway, other] = [(); 2].map(|()| on_redis(&rules, &redis.url(), &upstream).start());
    other.client().key("ak_secret_odd").statuses("/", 12);
    gateway.client().key(KEY).statuses("/search", 1236);
    let mut browser = Browser::start();
    browser.open(&format!("http://{}/", gateway.admin));

    browser.wait_for_text("health", "Healthy");
    browser.wait_for_text("gateway-count", "2 running");
    browser.wait_for_text("shards", &redis.address().to_string());
    browser.wait_for_text("most-refused", "1,234");
    browser.wait_for_text("most-refused", MARKUP);
    let heights =
        "new Set([...document.querySelector('#refused-chart .curve').points].map(p => p.y))";
    eventually("the chart has a peak", || browser.run(&format!("{heights}.size > 1")) == true);

    look_up(&mut browser, KEY);
    browser.wait_for_text("answer", "hourly refused 1,234 since");
    assert_eq!(browser.run("client.value"), "customer:acme");
    browser.run("document.querySelectorAll('#most-refused button')[1].click()");
    browser.wait_for_text("answer", MARKUP);
    assert_eq!(browser.run("document.querySelectorAll('main img').length"), 0);
    assert_eq!(browser.errors, [""; 0]);

    look_up(&mut browser, "nobody");
    browser.wait_for_text("answer", "That is no customer");
    redis.set("maxmemory", "100mb");
    redis.set("maxmemory-policy", "volatile-lru");
    browser.wait_for_text("shards", "Evicts counts when full (volatile-lru)");
    browser.wait_for_text("health", "Redis will evict counts when full");
    redis.kill();
    eventually("the breaker opens", || {
        gateway.get("/");
        gateway.metrics().count("weir_redis_breaker_open", &[]) == 1
    });
    browser.wait_for_text("shards", "open");
    browser.wait_for_text("health", "Local shares for 1 of 1");
    drop(gateway);
    browser.wait_for_text("health", "The gateway does not answer");
}

#[test]
fn a_page_of_another_site_cannot_reset_a_budget() {
    let upstream = Upstream::answering(|_| Reply::ok().header("Content-Type", "text/html"));
    let gateway = Gateway::start(&rules(5), &upstream);
    gateway.client().key(KEY).get("/");
    let mut browser = Browser::start();
    let reset = |mode: &str| {
        format!(
            r#"fetch("http://{}/v1/reset", {{ method: "POST", mode: "{mode}", body: '{{"client":"acme"}}',
                 headers: {{ "Content-Type": "application/json" }} }}).then(r => r.type, () => "blocked")"#,
            gateway.admin
        )
    };
    let left = || ask(&gateway, &["usage", "acme"])["limits"][0]["remaining"].take();

    browser.open(&format!("http://{}/", upstream.address));
    assert_eq!(browser.run(&reset("no-cors")), "opaque");
    assert_eq!(browser.run(&reset("cors")), "blocked");
    assert_eq!(left(), 4);

    browser.open(&format!("http://{}/", gateway.admin));
    browser.wait_for_text("shards", "its own memory");
    browser.run(&reset("cors"));
    assert_eq!(left(), 5);
}
