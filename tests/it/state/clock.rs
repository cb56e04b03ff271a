//! A wall clock that steps under a running gateway, by libfaketime.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use weir::clock;

use super::{passed, start_on_settings_of};
use crate::support::{Gateway, RedisServer, Setup, Upstream, eventually, output_of, wait_for};

const TEN_MINUTES: i64 = 600;

/// The file that tells libfaketime how far off the wall clock is.
struct FakeClock(NamedTempFile);

impl FakeClock {
    fn ahead_by(seconds: i64) -> Self {
        let clock = Self(NamedTempFile::new().unwrap());
        clock.set(seconds);
        clock
    }

    fn set(&self, seconds_ahead: i64) {
        let draft = self.0.path().with_extension("new");
        std::fs::write(&draft, format!("{seconds_ahead:+}\n")).unwrap();
        std::fs::rename(draft, &self.0).unwrap();
    }

    fn drive(&self, setup: Setup) -> Setup {
        setup
            .faketime()
            .env("FAKETIME_TIMESTAMP_FILE", self.0.path().to_str().unwrap())
            .env("FAKETIME_NO_CACHE", "1")
    }

    fn start(&self, setup: Setup, upstream: &Upstream) -> Gateway {
        self.drive(setup).upstream(upstream).settings("access_log.file = 'access.jsonl'").start()
    }

    /// Sets the clock, and waits until the gateway's access log shows it.
    fn step(&self, gateway: &Gateway, seconds_ahead: i64) {
        self.set(seconds_ahead);
        eventually("the gateway has followed the clock", || {
            gateway.get("/");
            let last = gateway.json_lines("access.jsonl").pop();
            last.is_some_and(|line| is_near(seconds(&line["time"]), seconds_ahead))
        });
    }
}

fn seconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

fn is_near(unix_seconds: i64, seconds_ahead: i64) -> bool {
    (unix_seconds - clock::wall().secs() - seconds_ahead).abs() < TEN_MINUTES / 4
}

/// A route for each algorithm, by its name, that allows three requests in five minutes.
fn route_for_each(algorithms: &[&str]) -> String {
    let route = |name: &&str| {
        let burst = if *name == "gcra" { ", burst = 3" } else { "" };
        format!(
            "routes.{name} = {{ path = '/{name}', limits.l = {{ rate = '3/300s', algorithm = '{name}'{burst} }} }}\n"
        )
    };
    let routes = String::from_iter(algorithms.iter().map(route));
    routes + "routes.rest.path = '/'\nplans.default.limits.all = '1000000/hour'"
}

#[test]
fn tokens_are_judged_by_the_corrected_clock() {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let x = BASE64_URL_SAFE_NO_PAD.encode(pair.public_key_raw());
    let keys = json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "x": x }] }).to_string();
    let valid_around = |ahead: i64| {
        let middle = clock::wall().secs() + ahead;
        let claims = json!({ "sub": "ada", "nbf": middle - 200, "exp": middle + 200 });
        let key = EncodingKey::from_ed_der(&pair.serialize_der());
        format!(
            "Bearer {}",
            jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &key).unwrap()
        )
    };
    let rules = "plans.default.limits.all = '1000000/hour'
                 keys.unknown = 'reject'
                 jwt.jwks_file = 'keys.json'";
    let upstream = Upstream::start();
    for error in [-TEN_MINUTES, TEN_MINUTES] {
        let fake = FakeClock::ahead_by(error);
        let gateway = fake.start(Gateway::with_rules(rules).file("keys.json", &keys), &upstream);
        let tokens = [valid_around(0), valid_around(error)];
        let status =
            |token: &String| gateway.client().header("Authorization", token).get("/").status;
        assert_eq!(tokens.each_ref().map(status), [401, 200]);
        fake.set(0);
        eventually("the valid token passes", || status(&tokens[0]) == 200);
        assert_eq!(status(&tokens[1]), 401);
    }
}

#[test]
fn every_date_that_the_gateway_gives_follows_the_corrected_clock() {
    let upstream = Upstream::start();
    for error in [-TEN_MINUTES, TEN_MINUTES] {
        let rules = format!("{}\nheaders.style = ['github']", route_for_each(&["gcra"]));
        let fake = FakeClock::ahead_by(error);
        let gateway =
            fake.start(Gateway::with_rules(&rules).settings("admin.token = 't'"), &upstream);
        fake.step(&gateway, 0);
        assert_eq!(passed(&gateway, "/gcra", 3), 3);
        let refusal = gateway.get("/gcra");
        let wait = refusal.number("Retry-After");
        assert!(is_near((refusal.number("X-RateLimit-Reset") - wait) as i64, 0));
        let date = jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(refusal.header("Date").unwrap());
        assert!(is_near(date.unwrap().as_second(), 0));
        let event = wait_for("the refusal is reported", || gateway.events().pop());
        assert!(is_near(seconds(&event["time"]), 0) && is_near(seconds(&event["since"]), 0));

        let ask = |words: &[&str]| -> Value {
            serde_json::from_str(&output_of(gateway.command(words).arg("--json"))).unwrap()
        };
        assert_eq!(ask(&["why", "127.0.0.1", "--within", "3m"])["refused"], 1);
        assert!(is_near(seconds(&ask(&["fleet"])["gateways"][0]["started"]), 0));
    }
}

#[test]
fn a_step_gives_a_rolling_or_bucket_limit_no_fresh_budget_and_no_longer_wait() {
    let algorithms = ["rolling_window", "sliding_log", "sliding_window", "gcra"];
    let upstream = Upstream::start();
    for error in [-TEN_MINUTES, TEN_MINUTES] {
        let fake = FakeClock::ahead_by(error);
        let mut gateway = fake.start(Gateway::with_rules(&route_for_each(&algorithms)), &upstream);
        let targets = algorithms.map(|name| format!("/{name}"));
        assert_eq!(targets.each_ref().map(|target| passed(&gateway, target, 3)), [3; 4]);
        let waits = |gateway: &Gateway| {
            targets.each_ref().map(|target| gateway.get(target).number("Retry-After"))
        };
        let before = waits(&gateway);
        let are_unmoved = |waits: [u64; 4]| {
            waits.iter().zip(before).all(|(&now, before)| now <= before && now + 90 > before)
        };
        fake.step(&gateway, 0);
        assert!(are_unmoved(waits(&gateway)), "{before:?}, then {:?}", waits(&gateway));

        gateway.stop();
        let restarted = start_on_settings_of(&gateway, fake.drive(Gateway::with_rules("")));
        assert!(are_unmoved(waits(&restarted)), "{before:?}, then {:?}", waits(&restarted));
    }
}

#[test]
fn a_fixed_window_follows_the_calendar_and_keeps_its_count_when_the_clock_goes_back() {
    let rules =
        "routes.day = { path = '/day', limits.l = { rate = '3/day', algorithm = 'fixed_window' } }
                 routes.rest.path = '/'
                 plans.default.limits.all = '1000000/hour'";
    let to_midnight = 86_400 - clock::wall().secs() % 86_400;
    let (before, after) = (to_midnight - TEN_MINUTES / 2, to_midnight + TEN_MINUTES / 2);
    let (upstream, fake) = (Upstream::start(), FakeClock::ahead_by(before));
    let gateway = fake.start(Gateway::with_rules(rules), &upstream);
    assert_eq!(passed(&gateway, "/day", 4), 3);
    fake.step(&gateway, after);
    assert_eq!(passed(&gateway, "/day", 4), 3);
    assert!(gateway.get("/day").number("Retry-After") > 80_000);
    fake.step(&gateway, before);
    assert!(gateway.get("/day").number("Retry-After") <= 300);
}

#[test]
fn steps_disturb_no_connection_timer_or_breaker() {
    let (upstream, redis) = (Upstream::start(), RedisServer::start());
    let settings = format!("redis = {{ urls = ['{}'], timeout = '30s' }}", redis.url());
    let setup = Gateway::with_rules(&route_for_each(&["rolling_window"])).settings(&settings);
    let fake = FakeClock::ahead_by(0);
    let gateway = fake.start(setup, &upstream);
    let mut kept = gateway.client();
    eventually("Redis is known", || gateway.metrics().count("weir_redis_shards", &[]) == 1);
    assert_eq!(kept.statuses("/rolling_window", 2), [200, 200]);
    fake.step(&gateway, TEN_MINUTES);
    assert_eq!(kept.statuses("/rolling_window", 2), [200, 429]);
    fake.step(&gateway, -TEN_MINUTES);
    assert!(kept.get("/rolling_window").number("Retry-After") <= 300);
    assert_eq!(gateway.metrics().count("weir_redis_failures_total", &[]), 0);
}
