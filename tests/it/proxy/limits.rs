//! How limits show on the wire: refusals, headers, delays and settlements.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use super::curl;
use crate::support::{Gateway, Reply, Upstream, eventually, wait_for};

#[test]
fn a_refusal_explains_itself_reaches_no_upstream_and_keeps_the_connection() {
    let upstream = Upstream::start();
    let gateway = Gateway::start("plans.default.limits.hourly = '2/hour'", &upstream);
    let mut client = gateway.client();

    let first = client.get("/");
    assert_eq!((first.status, first.text().as_str()), (200, "ok"));
    assert_eq!([first.number("RateLimit-Limit"), first.number("RateLimit-Remaining")], [2, 1]);
    assert_eq!(client.statuses("/", 2), [200, 429]);
    assert_eq!(client.post("/", vec![b'x'; 300_000]).status, 429);
    assert_eq!(client.request("HEAD", "/", b"").unwrap().status, 429);

    let refusal = client.get("/");
    let (wait, problem) = (refusal.number("Retry-After"), refusal.json());
    assert_eq!(refusal.header("Content-Type"), Some("application/problem+json"));
    assert!((3000..=3600).contains(&wait));
    assert_eq!(
        [refusal.number("RateLimit-Reset"), refusal.number("RateLimit-Remaining")],
        [wait, 0]
    );
    assert_eq!((&problem["status"], &problem["retry_after"]), (&429.into(), &wait.into()));
    assert_eq!(problem["violated-policies"], serde_json::json!(["hourly"]));
    assert_eq!((upstream.count(), upstream.connections()), (2, 1));
    assert_eq!(gateway.metrics().count("weir_decisions_total", &[("outcome", "refused")]), 4);
}

#[test]
fn a_refused_upload_is_not_asked_for() {
    let upstream = Upstream::start();
    let gateway = Gateway::start("plans.default.limits.hourly = '1/hour'", &upstream);
    let head = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nExpect: 100-continue\r\n\r\n";
    let mut client = gateway.client();
    assert_eq!(client.raw(head).status, 100);
    assert_eq!(client.raw("hello").status, 200);
    assert_eq!(upstream.last().body, b"hello");

    let refusal = client.raw(head);
    assert_eq!((refusal.status, refusal.header("Connection")), (429, Some("close")));
}

#[test]
fn curl_succeeds_by_waiting_out_retry_after() {
    let upstream = Upstream::start();
    let gateway = Gateway::start("plans.default.limits.slow = '1/2s'", &upstream);
    assert_eq!(gateway.get("/").status, 200);
    assert_eq!(curl(&gateway, &["--fail", "--retry", "1", &gateway.url("/")]).as_deref(), Ok("ok"));
    assert_eq!(upstream.count(), 2);
}

#[test]
fn every_header_style_describes_the_limit_nearest_exhaustion() {
    let rules = "headers.style = ['default', 'ietf', 'github']
                 plans.default.limits.day = '1000/day'
                 plans.default.limits.paced = { rate = '60/hour', burst = 10 }
                 plans.default.limits.unseen = { rate = '1/day', shadow = true }";
    let upstream = Upstream::start();
    let response = Gateway::start(rules, &upstream).get("/");

    assert_eq!(
        [response.number("RateLimit-Limit"), response.number("RateLimit-Remaining")],
        [60, 9]
    );
    assert_eq!(
        response.header("RateLimit-Policy"),
        Some(r#""paced";q=60;w=3600, "day";q=1000;w=86400"#)
    );
    assert!(
        response.header("RateLimit").unwrap().starts_with(r#""paced";r=9;t=540, "day";r=999;t="#)
    );
    assert_eq!(response.number("X-RateLimit-Remaining"), 9);
    assert_eq!(response.header("X-RateLimit-Resource"), Some("paced"));
    let reset_in = response.number("X-RateLimit-Reset") as i64 - weir::clock::wall().secs();
    assert!((0..=62).contains(&reset_in), "{reset_in}");
}

#[test]
fn an_upstreams_own_headers_are_kept_only_where_they_are_tighter() {
    let upstream =
        Upstream::answering(|asked| Reply::ok().header("RateLimit-Remaining", &asked.target[1..]));
    let gateway = Gateway::start("plans.default.limits.hourly = '10/hour'", &upstream);
    assert_eq!(gateway.get("/500").headers.all("RateLimit-Remaining"), ["9"]);
    assert_eq!(gateway.get("/3").headers.all("RateLimit-Remaining"), ["3"]);
}

#[test]
fn a_page_on_an_allowed_origin_can_read_a_refusal_and_preflights_are_free() {
    let rules = "cors = { origins = ['https://app.example'], credentials = true }
                 plans.default.limits.hourly = '1/hour'";
    let upstream = Upstream::answering(|_| Reply::ok().header("Access-Control-Allow-Origin", "*"));
    let gateway = Gateway::start(rules, &upstream);
    let page = || gateway.client().header("Origin", "https://app.example");
    let mut preflight = page().header("Access-Control-Request-Method", "GET");
    assert_eq!(preflight.request("OPTIONS", "/", b"").unwrap().status, 200);

    let allowed = page().get("/");
    assert!(
        allowed.header("Access-Control-Expose-Headers").unwrap().contains("RateLimit-Remaining")
    );
    let refusal = page().get("/");
    assert_eq!((allowed.status, refusal.status), (200, 429));
    assert_eq!(refusal.header("Access-Control-Allow-Origin"), Some("https://app.example"));
    assert_eq!(refusal.header("Access-Control-Allow-Credentials"), Some("true"));
    assert!(refusal.header("Access-Control-Expose-Headers").unwrap().contains("Retry-After"));
    assert_eq!(preflight.request("OPTIONS", "/", b"").unwrap().status, 200);

    let stranger = gateway.client().header("Origin", "https://other.example").get("/");
    assert_eq!(stranger.header("Access-Control-Allow-Origin"), None);
}

#[test]
fn a_shadow_limit_is_reported_and_refuses_nothing() {
    let rules = "[plans.default.limits]
                 trial = { rate = '1/hour', shadow = true }
                 real = '5/hour'";
    let upstream = Upstream::start();
    let mut gateway = Gateway::start(rules, &upstream);
    gateway.client().statuses("/", 10);
    assert_eq!(upstream.count(), 5);
    assert_eq!(gateway.metrics().count("weir_shadow_refusals_total", &[]), 4);

    gateway.stop();
    let events = gateway.events();
    let count = |is_shadow: bool| {
        let events = events.iter().filter(|event| event["shadow"] == is_shadow);
        events.map(|event| event["count"].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!([count(true), count(false)], [4, 5]);
}

#[test]
fn a_request_is_settled_to_its_reported_cost_or_refunded_by_its_status() {
    let rules = "plans.default.limits.tokens = '100/hour'
                 routes.chat = { path = '/', cost = 10, cost_header = 'X-Tokens', refund = ['5xx'] }";
    let upstream = Upstream::answering(|asked| match &asked.target[1..] {
        "error" => Reply::status(500),
        "hang-up" => Reply::raw(|_| Ok(())),
        tokens => Reply::ok().header("X-Tokens", tokens),
    });
    let gateway = Gateway::start(rules, &upstream);
    let mut client = gateway.client();
    let mut left_after = |target| client.get(target).number("RateLimit-Remaining");
    assert_eq!(
        ["/3", "/error", "/hang-up", "/40", "/60"].map(&mut left_after),
        [97, 97, 97, 57, 0]
    );
    assert_eq!(client.get("/1").status, 429);
}

#[test]
fn a_leaky_bucket_spaces_requests_out() {
    let rules =
        "plans.default.limits.even = { rate = '10/second', algorithm = 'leaky_bucket', burst = 5 }";
    let upstream = Upstream::start();
    let gateway = Gateway::start(rules, &upstream);
    let started = Instant::now();
    let mut clients = [(); 5].map(|()| gateway.client());
    clients.iter_mut().for_each(|client| client.send("POST", "/", b"held").unwrap());
    assert_eq!(clients.map(|mut client| client.receive().unwrap().status), [200; 5]);
    assert!(started.elapsed() >= Duration::from_millis(400));
    assert!(upstream.received().iter().all(|request| request.body == b"held"));
}

#[test]
fn a_client_that_leaves_the_queue_is_refunded() {
    let rules =
        "plans.default.limits.even = { rate = '1/hour', algorithm = 'leaky_bucket', burst = 2 }";
    let upstream = Upstream::start();
    let gateway =
        Gateway::with_rules(rules).upstream(&upstream).settings("access_log.file = 'log'").start();
    assert_eq!(gateway.get("/").status, 200);
    for (round, body) in [(1, &b""[..]), (2, b"a body")] {
        let mut queued = gateway.client();
        queued.send("POST", "/", body).unwrap();
        eventually("it is queued", || {
            gateway.metrics().count("weir_delay_seconds_count", &[]) == round
        });
        assert_eq!(gateway.get("/").status, 429);
        drop(queued);
        let left = || gateway.json_lines("log").iter().filter(|line| line["status"] == 499).count();
        eventually("it has left", || left() == round as usize);
    }
    assert_eq!(upstream.count(), 1);
}

#[test]
fn a_concurrency_slot_is_held_until_the_response_ends_or_the_client_leaves() {
    let gate = Arc::new(RwLock::new(()));
    let upstream_gate = gate.clone();
    let upstream = Upstream::answering(move |asked| {
        let gate = upstream_gate.clone();
        match asked.target.as_str() {
            "/stream" => Reply::raw(move |socket| {
                socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\na")?;
                drop(gate.read());
                socket.write_all(b"b")
            }),
            "/broken" => Reply::raw(|socket| socket.write_all(b"nonsense\r\n\r\n")),
            _ => Reply::ok(),
        }
    });
    let gateway = Gateway::start("plans.default.limits.at_once = { concurrent = 1 }", &upstream);
    for client_leaves in [false, true] {
        let closed = gate.write();
        let mut streaming = gateway.client();
        assert_eq!(streaming.request("GET", "/broken", b"").unwrap().status, 502);
        streaming.send("GET", "/stream", b"").unwrap();
        assert_eq!(streaming.receive_head().unwrap().status, 200);
        assert_eq!(gateway.get("/").status, 429);
        if client_leaves {
            drop(streaming);
        } else {
            drop(closed);
            streaming.stream.read_exact(&mut [0; 2]).unwrap();
        }
        wait_for("the slot is free", || (gateway.get("/").status == 200).then_some(()));
    }
}

#[test]
fn a_changed_limit_applies_on_an_open_connection_and_a_broken_file_changes_nothing() {
    let rules = |limit: u32| format!("plans.default.limits.hourly = '{limit}/hour'");
    let upstream = Upstream::start();
    let gateway = Gateway::start(&rules(2), &upstream);
    let mut client = gateway.client();
    assert_eq!(client.statuses("/", 3), [200, 200, 429]);

    gateway.write("rules.toml", "plans.default.limits.hourly = 'lots'");
    gateway.wait_for_log("keeping the last good rules");
    assert_eq!(client.get("/").status, 429);

    gateway.write("rules.toml", rules(3));
    gateway.wait_for_log("the rules are reloaded");
    assert_eq!(client.statuses("/", 2), [200, 429]);
}

#[test]
fn two_options_make_a_gateway_and_so_does_the_demo() {
    let upstream = Upstream::start();
    let (address, ports) =
        (upstream.address.to_string(), ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
    let run = ["run", "--upstream", &address, "--limit", "2/hour"];
    let gateway = Gateway::with_rules("").start_with(&[&run[..], &ports].concat());
    assert_eq!(gateway.client().statuses("/", 3), [200, 200, 429]);

    let demo = Gateway::with_rules("").start_with(&[&["demo"][..], &ports].concat());
    assert_eq!(demo.client().statuses("/search", 7), [200, 200, 200, 200, 200, 200, 429]);
    assert_eq!(demo.client().key("ak_demo_acme").get("/search").json()["customer"], "acme");
    eventually("it says what to try", || demo.read("stdout").contains(&demo.url("/orders")));
}

#[test]
fn a_reported_cost_counts_while_its_body_is_still_streaming() {
    let rules = "plans.default.limits.tokens = '100/hour'
                 routes.chat = { path = '/', cost_header = 'X-Tokens' }";
    let upstream = Upstream::answering(|_| {
        Reply::raw(|stream| {
            stream.write_all(b"HTTP/1.1 200 OK\r\nX-Tokens: 100\r\nContent-Length: 9\r\n\r\n.")?;
            std::io::Read::read(stream, &mut [0]).map(drop)
        })
    });
    let gateway = Gateway::start(rules, &upstream);
    let statuses = [(); 2].map(|()| {
        let mut client = gateway.client();
        client.send("GET", "/", b"").unwrap();
        (client.receive_head().unwrap().status, client)
    });
    assert_eq!([statuses[0].0, statuses[1].0], [200, 429]);
}
