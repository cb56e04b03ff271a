use std::fs;

use crate::support::{Gateway, Upstream, eventually};

#[test]
fn a_spent_budget_stays_spent_through_reordered_rules_and_follows_a_change_of_plan() {
    let mut lines = vec![
        "plans.default.limits.hour = '2/hour'",
        "plans.pro.limits.hour = '5/hour'",
        "customers.acme.keys = ['key']",
        "routes.all.path = '/'",
    ];
    let upstream = Upstream::start();
    let gateway = Gateway::start(&lines.join("\n"), &upstream);
    let mut client = gateway.client().key("key");
    assert_eq!(client.statuses("/", 3), [200, 200, 429]);
    lines.reverse();
    gateway.write("rules.toml", lines.join("\r\n"));
    gateway.wait_for_log("the rules are reloaded");
    assert_eq!(client.get("/").status, 429);
    lines.push("customers.acme.plan = 'pro'");
    gateway.write("rules.toml", lines.join("\n"));
    gateway.wait_for_log("moved customer acme from plan default to pro");
    assert_eq!(client.statuses("/", 4), [200, 200, 200, 429]);
}

#[test]
fn a_key_file_is_followed_and_a_damaged_one_keeps_the_last_keys() {
    let rules = |file| {
        format!("keys = {{ file = '{file}', unknown = 'reject' }}\nplans.default.unlimited = true")
    };
    let upstream = Upstream::start();
    let setup =
        Gateway::with_rules(&rules("keys.csv")).file("keys.csv", "key,customer\nak_first,a\n");
    let gateway = setup.upstream(&upstream).start();
    let works = |key| gateway.client().key(key).get("/").status == 200;
    gateway.write("keys.csv", "key,customer\nak_second,a\n");
    eventually("the new key works", || works("ak_second"));
    assert!(!works("ak_first"));
    for (damaged, why) in
        [("", "no header row"), ("key,customer\nak_first,a\nak_sec", "keys.csv:3")]
    {
        fs::write(gateway.path("keys.csv"), damaged).unwrap();
        gateway.wait_for_log(why);
        assert!(works("ak_second"));
    }
    // The rules come to name a file that is written only afterwards.
    gateway.write("rules.toml", rules("other.csv"));
    gateway.wait_for_log("other.csv: cannot read the file");
    gateway.write("other.csv", "key\nak_third\n");
    eventually("the other file is read", || works("ak_third"));
    assert!(!gateway.log().contains("ak_"), "{}", gateway.log());
}
