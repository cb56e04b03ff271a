//! The ACL that docs/redis.md publishes.

use std::collections::BTreeSet;
use std::fs;

use weir::store::redis::slot_of;

use super::*;
use crate::support::{Gateway, RedisCluster, RedisServer, Upstream};

const RULES: &str = "
    routes.api.path = '/'
    customers.acme.keys = ['ak_acme']
    [plans.default.limits]
    tightest = { rate = '3/hour', algorithm = 'sliding_log' }
    b = { rate = '1000/hour', algorithm = 'gcra' }
    c = { rate = '1000/hour', algorithm = 'rolling_window' }
    d = { rate = '1000/day', algorithm = 'fixed_window' }
    e = { rate = '1000/day', algorithm = 'sliding_window' }
    f = { concurrent = 10 }
";

/// As version 0.1.0 published it. Users have it in their servers, so it must go on working.
pub const FIRST_RELEASES_ACL: &str = "~w1{* ~weir:1:* resetchannels -@all
    +eval +evalsha +time +cluster|info +cluster|slots +asking +role
    +get +mget +set +incrby +del +unlink +pexpire +pttl
    +hget +hgetall +hvals +hset +hdel +xadd +xrange +xrevrange
    +zadd +zrem +zcard +zcount +zscore +zrange +zrangebyscore +zremrangebyscore";

pub fn published_rules() -> &'static str {
    let (_, rest) = include_str!("../../../docs/redis.md").split_once("on >PASSWORD").unwrap();
    rest.split_once("```").unwrap().0
}

pub fn assert_nothing_was_denied(server: &RedisServer) {
    assert_eq!(server.run::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[test]
fn it_serves_every_algorithm_and_command_on_a_cluster() {
    let gateway = serve_everything(published_rules());
    assert!(!gateway.log().contains("cannot tell"));
}

#[test]
fn so_does_the_first_releases_though_it_hides_evictions() {
    let gateway = serve_everything(FIRST_RELEASES_ACL);
    gateway
        .wait_for_log("cannot tell whether counts are being evicted: the Redis user lacks `+info`");
}

fn serve_everything(acl: &str) -> Gateway {
    let (cluster, upstream) = (RedisCluster::start(2), Upstream::start());
    let add_user = |node: &RedisServer| node.add_user("weir", "sesame", acl);
    let urls: Vec<_> = cluster.primaries.iter().map(add_user).collect();
    let settings =
        format!("rules.source = 'redis'\nredis = {{ urls = {urls:?}, timeout = '30s' }}");
    let gateway = Gateway::with_rules(RULES).upstream(&upstream).settings(&settings).start();
    let says = |arguments: &[&str]| says(&gateway, arguments);

    let mut client = gateway.client().key("ak_acme");
    assert_eq!(client.statuses("/", 4), [200, 200, 200, 429]);
    eventually("the refusal is known", || says(&["why", "acme", "--json"]).contains("tightest"));
    says(&["usage", "acme"]);
    says(&["reset", "acme"]);
    for limit in ["3/hour", "4/hour"] {
        gateway.write("next.toml", RULES.replace("3/hour", limit));
        says(&["rules", "push", gateway.path("next.toml").to_str().unwrap(), "--wait"]);
    }
    says(&["rules", "rollback"]);
    says(&["rules", "history"]);
    says(&["fleet"]);

    let store = Store::connect(&urls[0], "");
    let moving = super::cluster::subject_on(&cluster, 0);
    cluster.move_slot(slot_of(moving), 0, 1, || assert_eq!(store.take(moving), Ok(1)));
    assert_eq!(gateway.metrics().count("weir_decisions_total", &[("source", "fallback")]), 0);
    cluster.primaries.iter().for_each(assert_nothing_was_denied);
    gateway
}

#[test]
fn it_leads_from_a_replica_to_its_primary() {
    let primary = RedisServer::start();
    let replica = RedisServer::replica_of(&primary);
    let [_, url] =
        [&primary, &replica].map(|node| node.add_user("weir", "sesame", published_rules()));
    assert_eq!(Store::connect(&url, "").take(subject(1)), Ok(1));
    [&primary, &replica].into_iter().for_each(assert_nothing_was_denied);
}

/// Some branches of the scripts run only in an outage, or between regions.
#[test]
fn it_allows_every_command_that_a_script_names() {
    let allowed: BTreeSet<_> = FIRST_RELEASES_ACL.split_whitespace().collect();
    let files = ["lua", "lua/fleet"].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let scripts: String =
        files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok()).collect();
    let calls = scripts.split("call('").skip(1).map(|rest| rest.split_once('\'').unwrap().0);
    let needed: BTreeSet<_> = calls.map(|command| format!("+{}", command.to_lowercase())).collect();
    assert!(needed.len() > 10);
    assert!(needed.iter().all(|rule| allowed.contains(rule.as_str())), "{needed:?}");
}
