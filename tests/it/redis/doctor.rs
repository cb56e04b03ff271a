//! `weir doctor`, against servers in each bad state.

use std::process::Command;

use serde_json::Value;

use super::acl::FIRST_RELEASES_ACL;
use super::eviction::{EVICTING, overfill};
use super::proxies::Twemproxy;
use super::*;
use crate::support::{
    Gateway, RedisCluster, RedisSentinel, RedisServer, Relay, Setup, Upstream, weir,
};

const RULES: &str = "routes.api.path = '/'\nplans.default.limits.hour = '100/hour'";

struct Report(Value);

impl Report {
    #[track_caller]
    fn of(command: &mut Command) -> Self {
        let output = command.arg("--json").output().unwrap();
        let report: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(output.status.code(), Some(i32::from(report["healthy"] == false)));
        Self(report)
    }

    fn findings(&self) -> impl Iterator<Item = &Value> {
        self.0["findings"].as_array().unwrap().iter()
    }

    /// Whether there is such a finding, with `text` in its shards, summary or fix.
    fn says(&self, severity: &str, check: &str, text: &str) -> bool {
        let mut found =
            self.findings().filter(|it| it["severity"] == severity && it["check"] == check);
        found.any(|finding| finding.to_string().contains(text))
    }

    #[track_caller]
    fn expect(&self, severity: &str, check: &str, text: &str) -> &Self {
        assert!(self.says(severity, check, text), "no {severity} {check} {text:?} in {:#}", self.0);
        self
    }

    fn checks(&self, severity: &str) -> Vec<&str> {
        let found = self.findings().filter(|finding| finding["severity"] == severity);
        found.map(|finding| finding["check"].as_str().unwrap()).collect()
    }
}

/// With no gateway running. `more` is further lines of `[redis]`.
fn examine(url: &str, more: &str) -> Report {
    let directory = tempfile::tempdir().unwrap();
    let settings =
        format!("upstreams.api.servers = ['127.0.0.1:1']\n[redis]\nurls = ['{url}']\n{more}");
    std::fs::write(directory.path().join("weir.toml"), settings).unwrap();
    Report::of(weir().arg("doctor").current_dir(&directory))
}

fn on_redis(rules: &str, url: &str, upstream: &Upstream) -> Setup {
    let settings = format!("redis = {{ urls = ['{url}'], timeout = '30s' }}");
    Gateway::with_rules(rules).upstream(upstream).settings(&settings)
}

/// Gateways report by heartbeats, so a finding may take a moment.
#[track_caller]
fn wait_for_finding(gateway: &Gateway, severity: &str, check: &str, text: &str) -> Report {
    wait_for(&format!("the doctor finds {severity} {check} {text:?}"), || {
        Some(Report::of(&mut gateway.command(&["doctor"])))
            .filter(|it| it.says(severity, check, text))
    })
}

#[test]
fn a_sound_deployment_passes_every_check_from_the_settings_and_through_a_gateway() {
    let primary = RedisServer::with_config("appendonly yes\nmaxmemory 100mb");
    let (replica, upstream) = (RedisServer::replica_of(&primary), Upstream::start());
    let [url, _] =
        [&primary, &replica].map(|node| node.add_user("weir", "sesame", acl::published_rules()));
    let gateway = on_redis(RULES, &url, &upstream).start();

    let direct = wait_for_finding(&gateway, "ok", "fleet_size", "1 gateway running");
    let through_gateway =
        Report::of(weir().args(["doctor", "--admin", &gateway.admin.to_string()]));
    for report in [direct, through_gateway] {
        assert_eq!(
            (report.checks("ok").len(), report.findings().count()),
            (10, 10),
            "{:#}",
            report.0
        );
    }
    assert!(says(&gateway, &["doctor"]).ends_with("0 errors, 0 warnings, 0 unchecked.\n"));
    acl::assert_nothing_was_denied(&primary);
}

#[test]
fn a_gateway_without_redis_has_nothing_to_fix() {
    let gateway = Gateway::start(RULES, &Upstream::start());
    Report::of(&mut gateway.command(&["doctor"])).expect("ok", "connection", "counts alone");
}

#[test]
fn a_server_with_redis_defaults_gets_warnings_only() {
    let report = examine(&RedisServer::start().url(), "timeout = '30s'");
    assert_eq!(report.checks("warning"), ["memory", "persistence", "replicas", "fleet_size"]);
    assert_eq!(report.0["healthy"], true);
}

#[test]
fn each_reason_that_redis_cannot_be_used_has_its_own_fix() {
    let mut server = RedisServer::with_config("requirepass sesame");
    examine(&server.url(), "password = 'barley'").expect("error", "connection", "`password_file`");
    server.kill();
    examine(&server.url(), "").expect("error", "connection", "Connection refused");

    let server = RedisServer::start();
    server.set("maxmemory", "1");
    examine(&server.url(), "").expect("error", "connection", "Raise `maxmemory`");
    let mut only_client = server.connection();
    redis::cmd("CONFIG").arg(("SET", "maxclients", 1)).exec(&mut only_client).unwrap();
    examine(&server.url(), "").expect("error", "connection", "Raise `maxclients`");

    let mut servers = RedisSentinel::start();
    let url = servers.sentinel.url();
    examine(&url, "sentinel = 'counts'").expect(
        "ok",
        "replicas",
        &servers.primary.address().to_string(),
    );
    servers.sentinel.kill();
    examine(&url, "sentinel = 'counts'").expect("error", "connection", "Check the Sentinels");
}

#[test]
fn every_shard_of_a_cluster_is_examined_even_if_one_is_frozen() {
    let cluster = RedisCluster::start(3);
    let [frozen, evicting, strict] = [0, 1, 2].map(|index| &cluster.primaries[index]);
    evicting.set("maxmemory-policy", "allkeys-lru");
    evicting.set("maxmemory", "100mb");
    strict.set("cluster-require-full-coverage", "yes");
    frozen.freeze();
    let at = |node: &RedisServer| format!(r#"["{}"]"#, node.address());
    examine(&strict.url(), "")
        .expect("error", "connection", &at(frozen))
        .expect("error", "eviction", &at(evicting))
        .expect("ok", "eviction", &at(strict))
        .expect("warning", "coverage", &at(strict));

    frozen.thaw();
    strict.set("cluster-require-full-coverage", "no");
    strict.run::<()>(&["CLUSTER", "DELSLOTS", "16382", "16383"]);
    examine(&strict.url(), "").expect("error", "connection", "No primary serves 2 of");
}

#[test]
fn evictions_and_a_nearly_full_server_are_found() {
    let server = RedisServer::with_config(EVICTING);
    overfill(&server);
    examine(&server.url(), "").expect("error", "eviction", "Keys evicted since it started");
    let info: redis::InfoDict = server.run(&["INFO", "memory"]);
    server.set("maxmemory", &(info.get::<u64>("used_memory").unwrap() * 102 / 100).to_string());
    examine(&server.url(), "").expect("warning", "memory", "% full");
    server.set("maxmemory", "0");
    examine(&server.url(), "").expect("warning", "eviction", "as soon as `maxmemory` is set");
}

#[test]
fn a_distant_redis_is_an_error_only_if_the_timeout_does_not_fit() {
    let server = RedisServer::start();
    let relay = Relay::to(server.address());
    relay.delay(8 * MILLISECOND);
    examine(&relay.redis_url(), "").expect("ok", "round_trip", "from here");
    examine(&relay.redis_url(), "timeout = '5ms'").expect(
        "error",
        "round_trip",
        "Remove `timeout`",
    );
    relay.delay(120 * MILLISECOND);
    examine(&relay.redis_url(), "").expect("error", "round_trip", "Move Redis nearer");
}

#[test]
fn a_gateway_that_cannot_use_a_shard_is_named() {
    let (server, upstream) = (RedisServer::start(), Upstream::start());
    let relay = Relay::to(server.address());
    relay.delay(30 * MILLISECOND);
    let gateway =
        on_redis(RULES, &relay.redis_url(), &upstream).settings("redis.timeout = '5ms'").start();
    gateway.get("/");
    wait_for_finding(&gateway, "error", "connection", "no answer in 5ms");
}

#[test]
fn what_the_acl_lacks_is_listed() {
    let server = RedisServer::start();
    let with = |name, change: &str| {
        server.add_user(name, "sesame", &format!("{} {change}", acl::published_rules()))
    };
    examine(&with("commands", "-zadd -xrange"), "").expect("error", "acl", "lacks +xrange +zadd");
    examine(&with("time", "-time"), "").expect("error", "acl", "lacks +time").expect(
        "error",
        "connection",
        "ACL",
    );
    for (name, change) in
        [("scripts", "-eval"), ("counts", "resetkeys ~weir:1:*"), ("fleet", "resetkeys ~w1{*")]
    {
        examine(&with(name, change), "").expect("error", "acl", "docs/redis.md");
    }
}

#[test]
fn the_first_releases_acl_passes_and_what_it_hides_is_said_with_the_permission() {
    let cluster = RedisCluster::start(2);
    let add_user = |node: &RedisServer| node.add_user("weir", "sesame", FIRST_RELEASES_ACL);
    let urls: Vec<_> = cluster.primaries.iter().map(add_user).collect();
    let report = examine(&urls[0], "timeout = '30s'");
    assert_eq!(report.0["healthy"], true);
    assert_eq!(report.checks("unchecked"), ["eviction", "memory", "persistence", "coverage"]);
    report
        .expect("ok", "acl", "")
        .expect("warning", "replicas", "no replica")
        .expect("unchecked", "eviction", "Allow `+info`")
        .expect("unchecked", "coverage", "Allow `+config|get`");
    cluster.primaries.iter().for_each(acl::assert_nothing_was_denied);
}

#[test]
fn a_command_that_the_service_has_removed_leaves_its_checks_unmade() {
    let server = RedisServer::with_config("rename-command INFO ''\nrename-command CONFIG ''");
    let report = examine(&server.url(), "timeout = '30s'");
    assert_eq!(report.checks("unchecked"), ["eviction", "memory", "persistence"]);
    report.expect("unchecked", "eviction", "unknown command").expect("ok", "acl", "");
}

#[test]
fn it_looks_through_twemproxy() {
    let servers = [(); 2].map(|()| RedisServer::with_config(EVICTING));
    examine(&Twemproxy::before(&servers, Twemproxy::HASH_TAG).url(), "")
        .expect("unchecked", "connection", "behind a proxy")
        .expect("error", "eviction", "volatile-lru")
        .expect("ok", "clock", "");
    examine(&Twemproxy::before(&servers, "").url(), "").expect("error", "connection", "hash_tag");
}

#[test]
fn a_gateway_with_a_wrong_clock_is_named() {
    let (server, upstream) = (RedisServer::start(), Upstream::start());
    let gateway =
        on_redis(RULES, &server.url(), &upstream).faketime().env("FAKETIME", "-90").start();
    let id = gateway.admin_client().get("/v1/status").json()["gateway"]["id"].take();
    wait_for_finding(
        &gateway,
        "error",
        "clock",
        &format!("{} is 90 s behind", id.as_str().unwrap()),
    );
}

#[test]
fn a_wrong_fleet_size_and_rules_that_differ_are_found() {
    let (server, upstream) = (RedisServer::start(), Upstream::start());
    let start =
        |rules: &str, more| on_redis(rules, &server.url(), &upstream).settings(more).start();
    let follower = start(RULES, "rules.source = 'redis'");
    let mut odd = start(&RULES.replace("100", "200"), "fleet.size = 50");
    wait_for_finding(&follower, "error", "rules", "Gateways run different rules")
        .expect("warning", "fleet_size", "admits more than its share")
        .expect("warning", "fleet_size", "Set `size = 2`");
    wait_for_finding(&odd, "warning", "fleet_size", "refuses clients that are within their limits");

    says(&follower, &["rules", "push", follower.path("rules.toml").to_str().unwrap()]);
    wait_for_finding(&follower, "error", "rules", "Version 1 is current, but not in force on");
    odd.stop();
    wait_for_finding(&follower, "ok", "rules", "Version 1 is current");

    follower.signal(nix::sys::signal::Signal::SIGSTOP);
    let chunks: Vec<String> = server.run(&["KEYS", "weir:1:{rules}:*"]);
    server.run::<u64>(&["DEL", &chunks[0]]);
    wait_for_finding(&follower, "error", "rules", "Part of version 1 is missing");
}
