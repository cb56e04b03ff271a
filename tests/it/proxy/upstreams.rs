//! Choosing among servers, and what happens when they fail.

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{GENEROUS_RULES, gateway_for, steady_client, under_load};
use crate::support::{Authority, Gateway, Port, Reply, Setup, Upstream, eventually};

fn gateway_balancing(servers: &[&Upstream], more: &str) -> Setup {
    let servers: Vec<_> = servers.iter().map(|server| server.address.to_string()).collect();
    Gateway::with_rules(GENEROUS_RULES)
        .settings(&format!("[upstreams.api]\nservers = {servers:?}\n{more}"))
}

fn named(name: &'static str) -> Upstream {
    Upstream::answering(move |_| Reply::ok().body(name))
}

fn servers(gateway: &Gateway, state: &str) -> u64 {
    gateway.metrics().count("weir_upstream_servers", &[("state", state)])
}

#[test]
fn requests_are_shared_by_weight_and_names_are_resolved() {
    let (heavy, light) = (Upstream::start(), Upstream::start());
    let settings = format!(
        "upstreams.api.servers = [{{ address = '{}', weight = 3 }}, 'localhost:{}']",
        heavy.address,
        light.address.port()
    );
    Gateway::with_rules(GENEROUS_RULES).settings(&settings).start().client().statuses("/", 40);
    assert_eq!([heavy.count(), light.count()], [30, 10]);
}

/// `nss_wrapper` gives this one gateway a hosts file of its own.
#[cfg(target_os = "linux")]
#[test]
fn traffic_follows_a_name_whose_addresses_change_and_none_fails() {
    let old = named("old");
    let port = old.address.port();
    let _new = Upstream::at(([127, 0, 0, 2], port).into(), |_| Reply::ok().body("new"));
    let settings = format!("servers = ['localhost:{port}']\nresolve_interval = '50ms'");
    let gateway = Gateway::with_rules(GENEROUS_RULES)
        .settings(&format!("[upstreams.api]\n{settings}"))
        .file("hosts", "127.0.0.1 localhost\n")
        .env("LD_PRELOAD", "libnss_wrapper.so")
        .env("NSS_WRAPPER_HOSTS", "./hosts")
        .start();
    let mut client = gateway.client();
    let mut answer = || {
        let response = client.get("/");
        assert_eq!(response.status, 200);
        response.text()
    };
    assert_eq!(answer(), "old");

    gateway.write("hosts", "127.0.0.2 localhost\n");
    eventually("the new address serves", || answer() == "new");
    assert_eq!([(); 4].map(|()| answer()), ["new"; 4]);

    gateway.write("hosts", "127.0.0.1 localhost\n127.0.0.2 localhost\n");
    eventually("the two take turns", || answer() != answer());
    assert_eq!(servers(&gateway, "healthy"), 2);
}

#[test]
fn a_hash_keeps_each_key_on_one_server() {
    let (a, b) = (named("a"), named("b"));
    let gateway = gateway_balancing(&[&a, &b], "hash_on = 'header:X-User'").start();
    let homes = (0..40).map(|user| {
        let mut client = gateway.client().header("X-User", &user.to_string());
        let home = client.get("/one").text();
        assert_eq!([client.get("/two").text(), client.get("/three").text()], [&*home; 2]);
        home
    });
    assert_eq!(homes.collect::<HashSet<_>>().len(), 2);
}

#[test]
fn a_refused_connection_is_retried_for_any_method_charged_once_and_ejected() {
    let (dead, alive) = (Port::reserve(), Upstream::start());
    let settings = format!(
        "upstreams.api = {{ servers = ['{}', '{}'], eject_for = '1h' }}",
        dead.address(),
        alive.address
    );
    let gateway =
        Gateway::with_rules("plans.default.limits.hourly = '100/hour'").settings(&settings).start();
    for left in (90..100).rev() {
        let response = gateway.client().post("/", "order");
        assert_eq!((response.status, response.number("RateLimit-Remaining")), (200, left));
    }
    assert!(alive.received().iter().all(|request| request.body == b"order"));
    assert_eq!(gateway.metrics().count("weir_upstream_retries_total", &[]), 3);
    assert_eq!(servers(&gateway, "ejected"), 1);
}

#[test]
fn only_an_idempotent_request_is_sent_again_after_a_server_has_seen_it() {
    for (method, size, status) in [("PUT", 5, 200), ("POST", 5, 502), ("PUT", 100_000, 502)] {
        let (hangs_up, sound) =
            (Upstream::answering(|_| Reply::raw(|_| Ok(()))), Upstream::start());
        let gateway = gateway_balancing(&[&hangs_up, &sound], "").start();
        let body = vec![b'x'; size];
        assert_eq!(gateway.client().request(method, "/", &body).unwrap().status, status);
        let again: Vec<_> = sound.received().into_iter().map(|request| request.body).collect();
        assert_eq!((hangs_up.count(), again), (1, Vec::from_iter((status == 200).then_some(body))));
    }
}

#[test]
fn no_get_fails_when_one_of_two_servers_dies_under_load() {
    let (doomed, survivor) = (Upstream::start(), Upstream::start());
    let gateway = gateway_balancing(&[&doomed, &survivor], "").settings("threads = 2").start();
    under_load(
        || steady_client(gateway.address),
        || {
            drop(doomed);
            eventually("it is ejected", || servers(&gateway, "ejected") == 1);
        },
    );
}

#[test]
fn each_failure_has_its_own_status() {
    let problem = |gateway: Gateway| {
        let response = gateway.get("/");
        format!("{} {}", response.status, response.json()["code"].as_str().unwrap())
    };
    let dead = Port::reserve();
    let unreachable = Gateway::with_rules(GENEROUS_RULES)
        .settings(&format!("upstreams.api.servers = ['{}']", dead.address()));
    assert_eq!(problem(unreachable.start()), "502 upstream_unreachable");

    let silent = || Upstream::answering(|_| Reply::raw(|socket| socket.read_exact(&mut [0])));
    let (first, second) = (silent(), silent());
    assert_eq!(
        problem(gateway_balancing(&[&first, &second], "timeout = '1s'").start()),
        "504 upstream_timeout"
    );
    assert_eq!(second.count(), 0);

    for nonsense in [
        "SSH-2.0\r\n\r\n",
        "HTTP/1.1 101 Unasked\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n",
    ] {
        let upstream = Upstream::answering(move |_| {
            Reply::raw(move |socket| std::io::Write::write_all(socket, nonsense.as_bytes()))
        });
        assert_eq!(problem(gateway_for(&upstream).start()), "502 upstream_failed");
    }
}

#[test]
fn a_health_check_takes_a_server_out_and_brings_it_back() {
    let is_well = Arc::new(AtomicBool::new(false));
    let says = is_well.clone();
    let upstream = Upstream::answering(move |asked| match asked.target.as_str() {
        "/health" if !says.load(Relaxed) => Reply::status(500),
        _ => Reply::ok(),
    });
    let gateway = gateway_balancing(
        &[&upstream],
        "health_check = { path = '/health', interval = '20ms', timeout = '30s' }",
    )
    .start();
    eventually("it is out", || servers(&gateway, "unhealthy") == 1);
    let response = gateway.get("/");
    assert_eq!((response.status, response.number("Retry-After")), (503, 1));
    is_well.store(true, Relaxed);
    eventually("it is back", || gateway.get("/").status == 200);
}

#[test]
fn a_tls_upstream_is_verified_over_http1_and_http2() {
    let (upstream, authority) =
        (Upstream::answering(|asked| Reply::ok().body(asked.body.clone())), Authority::new());
    let inner = gateway_for(&upstream).tls(&authority, &["inner.test"]).start();
    let outer = |more: &str| {
        let settings = format!("[upstreams.api]\nservers = ['https://{}']\n{more}", inner.address);
        let setup = Gateway::with_rules(GENEROUS_RULES).settings(&settings);
        setup.file("ca.pem", authority.pem()).file("other.pem", Authority::new().pem()).start()
    };
    for http2 in [false, true] {
        let gateway = outer(&format!(
            "http2 = {http2}\ntls = {{ ca = 'ca.pem', server_name = 'inner.test' }}"
        ));
        let mut client = gateway.client();
        for size in [0, 5, 2_000_000] {
            assert!(client.post("/", vec![b'x'; size]).body == vec![b'x'; size]);
        }
        assert_eq!(client.request("HEAD", "/", b"").unwrap().status, 200);
    }
    for wrong in ["tls.ca = 'ca.pem'", "tls = { ca = 'other.pem', server_name = 'inner.test' }"] {
        let gateway = outer(wrong);
        assert_eq!(gateway.get("/").status, 502);
        gateway.wait_for_log("invalid peer certificate");
    }
}

#[test]
fn upstreams_reload_under_load_and_rules_wait_for_the_upstream_that_they_name() {
    let (old, new, newer) = (named("old"), named("new"), named("newer"));
    let mut gateway = gateway_for(&old).start();
    let address = gateway.address;
    under_load(
        || steady_client(address),
        || {
            gateway.change_settings(&format!("upstreams.api.servers = ['{}']", new.address));
            eventually("the new server answers", || gateway.get("/").text() == "new");

            gateway.write(
                "rules.toml",
                format!("{GENEROUS_RULES}\nroutes.all = {{ path = '/', upstream = 'next' }}"),
            );
            gateway.wait_for_log("there is no upstream `next`");
            assert_eq!(gateway.get("/").text(), "new");
            gateway.change_settings(&format!("upstreams.next.servers = ['{}']", newer.address));
            eventually("the new upstream answers", || gateway.get("/").text() == "newer");

            gateway.write("weir.toml", "");
            gateway.wait_for_log("keeping the last good settings");
        },
    );
}
