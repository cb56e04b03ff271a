//! Rules that one version publishes or saves, and the other runs.

use rig::promises::Row;
use rig::{Gateway, Port, RedisServer, Setup, Upstream, output_of};
use serde_json::Value;

use crate::ask;
use crate::version::{DIRECTIONS, Version};

/// What a gateway runs if it cannot read what was published.
const OWN_FILE: &str = "plans.default.limits.hourly = '1/hour'";

pub fn run() -> Vec<Row> {
    let published = DIRECTIONS.map(|(writer, reader)| published(writer, reader));
    published.into_iter().chain([saved()]).collect()
}

fn following(version: Version, redis_url: &str, upstream: &Upstream) -> Setup {
    version.setup(OWN_FILE, redis_url, upstream).settings("rules.source = 'redis'")
}

/// Gives a customer in a key file this limit, and waits until every gateway has the new version.
fn push(gateway: &Gateway, limit: u64) {
    let rules = format!("keys.file = 'keys.csv'\nplans.gold.limits.hourly = '{limit}/hour'");
    gateway.write("next.toml", format!("{rules}\n{OWN_FILE}"));
    gateway.write("keys.csv", "key,customer,plan\nak_acme,acme,gold\n");
    let mut push = gateway.command(&["rules", "push", "--wait", "-m", &format!("up to {limit}")]);
    output_of(push.arg(gateway.path("next.toml")));
}

fn limit_in_force(gateway: &Gateway) -> u64 {
    gateway.client().key("ak_acme").get("/").number("ratelimit-limit")
}

fn published(writer: Version, reader: Version) -> Row {
    let (redis, upstream) = (RedisServer::start(), Upstream::start());
    let first = following(writer, &redis.url(), &upstream).start();
    push(&first, 100);
    push(&first, 200);
    let second = following(reader, &redis.url(), &upstream).start();
    let at_start = limit_in_force(&second);
    output_of(&mut second.command(&["rules", "rollback", "--wait"]));
    let rolled_back = [&first, &second].map(limit_in_force);

    let [one, other] = [&first, &second].map(|gateway| ask(gateway, &["rules", "history"]));
    let (old, new) = if matches!(writer, Version::Old) { (one, other) } else { (other, one) };
    let versions = old.as_array().unwrap();
    let alike = (0..versions.len()).filter(|&at| has_fields_of(&new[at], &old[at])).count();
    Row {
        case: format!("Limits of 100 and 200 pushed by {writer}; {reader} starts, and rolls back"),
        promise: "it runs 200, then both run 100 and list the same 3 versions",
        measured: format!("{at_start}, then {rolled_back:?}; {alike} of {} alike", versions.len()),
        holds: (at_start, rolled_back, alike, versions.len()) == (200, [100; 2], 3, 3),
    }
}

/// A later version may add fields.
fn has_fields_of(new: &Value, old: &Value) -> bool {
    old.as_object().unwrap().iter().all(|(name, value)| new[name] == *value)
}

/// One way only: a gateway may ignore a file that a later version saved.
fn saved() -> Row {
    let (redis, upstream) = (RedisServer::start(), Upstream::start());
    let mut old = following(Version::Old, &redis.url(), &upstream).start();
    push(&old, 100);
    assert!(old.stop().success());

    let (file, unused) = (std::fs::read(old.path("rules.saved")).unwrap(), Port::reserve());
    let new = following(Version::New, &format!("redis://{}", unused.address()), &upstream);
    let new = new.file("rules.saved", file).start();
    let (version, limit) = (new.metrics().count("weir_rules_version", &[]), limit_in_force(&new));
    Row {
        case: "The current code starts with the release's `rules.saved`, and Redis down".into(),
        promise: "it runs version 1, with its limit of 100",
        measured: format!("version {version}, limit {limit}"),
        holds: (version, limit) == (1, 100),
    }
}
