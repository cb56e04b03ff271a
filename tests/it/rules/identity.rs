use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use serde_json::json;

use super::count;
use crate::support::{Gateway, Received, RedisServer, Reply, Upstream, eventually};

const THREE: &str = "plans.default.limits.minute = '3/minute'\n";

#[test]
fn forged_forwarding_headers_get_no_second_budget() {
    let upstream = Upstream::start();
    let passed = |gateway: &Gateway, real_hop: &str| {
        let forge = |n: u8| {
            let client = gateway.client().header("X-Real-IP", &format!("192.0.2.{n}"));
            client.header("X-Forwarded-For", &format!("192.0.2.{n}{real_hop}")).get("/").status
        };
        count((0..6).map(forge).collect(), 200)
    };
    assert_eq!(passed(&Gateway::start(THREE, &upstream), ""), 3);
    let setup = Gateway::with_rules(THREE).upstream(&upstream);
    let behind = setup.settings("listeners = [{ trusted_proxies = ['127.0.0.0/8'] }]").start();
    assert_eq!(passed(&behind, ", 198.51.100.1"), 3);
    assert_eq!(passed(&behind, ", 2001:db8::1"), 3);
    assert_eq!(passed(&behind, ", 2001:db8::2"), 0);
}

#[test]
fn one_clients_refusals_leave_the_shared_limit_to_the_others() {
    let (upstream, redis) = (Upstream::start(), RedisServer::start());
    let rules = format!(
        "{THREE}limits.everyone = {{ rate = '7/minute', per = 'all' }}
         customers = {{ a.keys = ['key-a'], b.keys = ['key-b'], c.keys = ['key-c'] }}"
    );
    let store = format!("redis = {{ urls = ['{}'], timeout = '1s' }}", redis.url());
    let gateway = Gateway::with_rules(&rules).upstream(&upstream).settings(&store).start();
    assert_eq!(count(gateway.client().key("key-a").statuses("/", 20), 200), 3);
    for (key, share) in [("key-b", 3), ("key-c", 1)] {
        let mut client = gateway.client().key(key);
        (0..share).for_each(|_| eventually("a refund shows", || client.get("/").status == 200));
        assert_eq!(client.get("/").status, 429);
    }
}

#[test]
fn made_up_keys_spend_their_address_s_budget_across_the_fleet() {
    let upstream = Upstream::answering(|request| match request.headers.get("x-api-key") {
        Some(key) if key.starts_with("real") => Reply::ok(),
        _ => Reply::status(401),
    });
    let redis = RedisServer::start();
    let store = format!("redis = {{ urls = ['{}'], timeout = '1s' }}", redis.url());
    let rules =
        format!("{THREE}keys.unknown = 'trust'\nplans.anonymous.limits.minute = '4/minute'");
    let fleet =
        [(); 2].map(|()| Gateway::with_rules(&rules).upstream(&upstream).settings(&store).start());
    let send =
        |n: usize, key: &str| fleet[n % 2].client().key(&format!("{key}-{n}")).get("/").status;
    for n in 0..10 {
        eventually("the last deposit is back", || send(n, "real") == 200);
    }
    let mut made_up = 0..;
    for _ in 0..4 {
        eventually("a made-up key gets through", || send(made_up.next().unwrap(), "fake") == 401);
    }
    assert_eq!(count(made_up.take(10).map(|n| send(n, "fake")).collect(), 429), 10);
    assert_eq!(send(0, "real"), 200);
}

#[test]
fn the_gateway_s_own_401s_take_nothing_from_good_keys_at_that_address() {
    let upstream = Upstream::start();
    let rules = "keys.required = true
                 customers.a.keys = ['real']
                 plans.default.limits.address = { rate = '3/hour', per = 'ip' }";
    let gateway = Gateway::start(rules, &upstream);
    assert_eq!(gateway.client().key("guess").statuses("/", 5), [401; 5]);
    assert_eq!(gateway.client().key("real").statuses("/", 4), [200, 200, 200, 429]);
}

/// Many handlers serve every method alike.
#[test]
fn a_preflight_takes_no_body_and_no_credentials_past_the_limits() {
    let upstream = Upstream::start();
    let gateway = Gateway::start(&format!("{THREE}keys.required = true"), &upstream);
    let credentials = ["x-api-key", "authorization", "cookie"];
    let page = gateway.client().header("Origin", "https://a.test");
    let page = page.header("Access-Control-Request-Method", "POST");
    let mut page = credentials.iter().fold(page, |page, name| page.header(name, "secret"));
    assert_eq!(page.request("OPTIONS", "/", b"").unwrap().status, 200);
    assert!(credentials.iter().all(|name| upstream.last().headers.get(name).is_none()));
    assert_eq!(page.request("OPTIONS", "/", b"password=guess").unwrap().status, 401);
}

#[test]
fn a_preflight_brings_no_body_back() {
    let size = |request: &Received| request.target[1..].parse().unwrap();
    let upstream = Upstream::answering(move |it| Reply::ok().body("x".repeat(size(it))));
    let gateway = Gateway::start(&format!("{THREE}keys.required = true"), &upstream);
    let page = gateway.client().header("Origin", "https://a.test");
    let mut page = page.header("Access-Control-Request-Method", "GET");
    for target in ["/2", "/5000000", "/2"] {
        let response = page.request("OPTIONS", target, b"").unwrap();
        assert_eq!((response.status, response.text()), (200, String::new()), "{target}");
    }
}

#[test]
fn signing_keys_are_fetched_kept_through_an_outage_and_rotated() {
    let issue = |kid: &str| {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let x = BASE64_URL_SAFE_NO_PAD.encode(pair.public_key_raw());
        let set = json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "kid": kid, "x": x }] });
        let header = Header { kid: Some(kid.into()), ..Header::new(Algorithm::EdDSA) };
        let key = EncodingKey::from_ed_der(&pair.serialize_der());
        let token = jsonwebtoken::encode(&header, &json!({ "sub": "ada", "tier": "pro" }), &key);
        (set.to_string(), format!("Bearer {}", token.unwrap()))
    };
    let ((old_set, old), (new_set, new)) = (issue("old"), issue("new"));
    let served = Arc::new(Mutex::new(old_set));
    let set = served.clone();
    let issuer = Upstream::answering(move |_| Reply::ok().body(set.lock().clone()));
    let rules = format!(
        "{THREE}plans.pro.limits.minute = '9000/minute'
         keys.unknown = 'reject'
         jwt = {{ jwks_url = 'http://{}/keys', refresh = '1s', plan_claim = 'tier' }}",
        issuer.address
    );
    let upstream = Upstream::start();
    let gateway = Gateway::start(&rules, &upstream);
    let send = |token: &str| {
        gateway.client().header("Authorization", token).header("X-Weir-Customer", "root").get("/")
    };
    assert_eq!(send(&old).number("ratelimit-limit"), 9000);
    assert_eq!(upstream.last().headers.all("x-weir-customer"), ["ada"]);
    *served.lock() = "<html>Back soon</html>".into();
    gateway.wait_for_log("cannot get `jwks_url`");
    assert_eq!([send(&old).status, send(&new).status], [200, 401]);
    *served.lock() = new_set;
    eventually("the new key is in use", || send(&new).status == 200);
    assert_eq!(send(&old).status, 401);
}
