//! Starting, stopping and upgrading.

use std::io::Read;
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::RwLock;

use super::{GENEROUS_RULES, gateway_for, steady_client, under_load};
use crate::support::{Authority, Gateway, PATIENCE, Reply, Upstream, eventually};

#[test]
fn each_error_at_start_up_ends_the_process_with_one_message() {
    let upstream = Upstream::start();
    let (taken, authority) = (upstream.address, Authority::new());
    let secure = || gateway_for(&upstream).tls(&authority, &["a.test"]);
    for (setup, expected) in [
        (
            gateway_for(&upstream).settings(&format!("listeners = [{{ address = '{taken}' }}]")),
            "in use",
        ),
        (
            gateway_for(&upstream).settings(&format!("admin.address = '{taken}'")),
            "for the admin API",
        ),
        (gateway_for(&upstream).settings("rules.file = 'absent.toml'"), "absent.toml"),
        (
            gateway_for(&upstream).file("rules.toml", "plans.default.limits.a = '5/eon'"),
            "rules.toml:1",
        ),
        (
            gateway_for(&upstream).file(
                "rules.toml",
                format!("{GENEROUS_RULES}\nroutes.a = {{ path = '/', upstream = 'b' }}"),
            ),
            "no upstream `b`",
        ),
        (gateway_for(&upstream).settings("events.file = 'no/such/events'"), "no/such/events"),
        (gateway_for(&upstream).settings("upstreams.api.tls.ca = 'absent.pem'"), "absent.pem"),
        (secure().file("cert.pem", ""), "cert.pem holds no PEM certificate"),
        (secure().file("key.pem", authority.issue(&["a.test"]).key), "key.pem is not a key for"),
        (Gateway::with_rules(GENEROUS_RULES), "no [upstreams.NAME]"),
    ] {
        let message = setup.fail();
        assert!(message.contains(expected) && message.matches("error: ").count() == 1, "{message}");
    }
}

#[test]
fn check_finds_a_certificate_that_would_stop_the_next_start() {
    let upstream = Upstream::start();
    let gateway = gateway_for(&upstream).tls(&Authority::new(), &["a.test"]).start();
    let check = || gateway.command(&["check"]).output().unwrap();
    assert!(check().status.success());
    gateway.write("key.pem", "");
    assert!(
        String::from_utf8_lossy(&check().stderr).contains("holds no unencrypted PEM private key")
    );
}

#[test]
fn sigterm_fails_readiness_finishes_what_is_in_flight_and_exits() {
    let gate = Arc::new(RwLock::new(()));
    let (upstream_gate, closed) = (gate.clone(), gate.write());
    let upstream = Upstream::answering(move |_| {
        drop(upstream_gate.read());
        Reply::ok()
    });
    let mut gateway =
        gateway_for(&upstream).settings("shutdown.timeout = '1h'\npid_file = 'pid'").start();
    let (mut idle, mut busy) = (gateway.client(), gateway.client());
    busy.send("GET", "/", b"").unwrap();
    eventually("it is in flight", || upstream.count() == 1);

    gateway.signal(Signal::SIGTERM);
    eventually("it is not ready", || gateway.admin_client().get("/readyz").status == 503);
    eventually("the port is closed", || TcpStream::connect(gateway.address).is_err());
    assert!(idle.is_closed());
    drop(closed);
    let response = busy.receive().unwrap();
    assert_eq!((response.status, response.header("Connection")), (200, Some("close")));
    drop(busy);
    assert!(gateway.wait_for_exit().success());
    assert!(!gateway.path("pid").exists());
}

#[test]
fn the_gateway_serves_through_the_delay_and_a_second_signal_ends_it() {
    let upstream = Upstream::start();
    let mut gateway = gateway_for(&upstream).settings("shutdown.delay = '1h'").start();
    gateway.signal(Signal::SIGTERM);
    eventually("it is not ready", || gateway.admin_client().get("/readyz").status == 503);
    assert_eq!(gateway.get("/").status, 200);
    assert!(gateway.stop().success());
}

#[test]
fn a_request_that_outlasts_the_timeout_is_cut_off() {
    let upstream = Upstream::answering(|_| Reply::raw(|socket| socket.read_exact(&mut [0])));
    let mut gateway = gateway_for(&upstream)
        .settings("shutdown.timeout = '100ms'\nupstreams.api.timeout = '1h'")
        .start();
    let mut client = gateway.client();
    client.send("GET", "/", b"").unwrap();
    eventually("it is in flight", || upstream.count() == 1);
    assert!(gateway.stop().success() && client.is_closed());
}

#[test]
fn no_request_fails_through_reloads() {
    let upstream = Upstream::start();
    let gateway = gateway_for(&upstream).settings("threads = 2").start();
    under_load(
        || steady_client(gateway.address),
        || {
            gateway.write("rules.toml", "plans.default.limits.minute = '20000000/minute'");
            gateway.wait_for_log("the rules are reloaded");
            gateway.write("rules.toml", "[");
            gateway.wait_for_log("keeping the last good rules");
            gateway.signal(Signal::SIGHUP);
            eventually("it reads again", || {
                gateway.log().matches("keeping the last good rules").count() > 1
            });
        },
    );
    assert_eq!(gateway.get("/").number("RateLimit-Limit"), 20_000_000);
}

#[test]
fn no_request_fails_through_a_failed_upgrade_or_two_good_ones() {
    let (upstream, directory) = (Upstream::start(), tempfile::tempdir().unwrap());
    let manager_path = directory.path().join("notify");
    let manager = UnixDatagram::bind(&manager_path).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let told = || {
        let mut state = [0; 64];
        let length = manager.recv(&mut state).unwrap();
        String::from_utf8_lossy(&state[..length]).into_owned()
    };
    let setup = gateway_for(&upstream).settings("threads = 2\npid_file = 'pid'");
    let mut gateway = setup.env("NOTIFY_SOCKET", manager_path.to_str().unwrap()).start();
    assert_eq!(told(), "READY=1");

    let address = gateway.address;
    let client = || {
        let mut kept = steady_client(address);
        move || (kept(), steady_client(address)()).0
    };
    under_load(client, || {
        gateway.write("rules.toml", "[");
        gateway.signal(Signal::SIGUSR2);
        gateway.wait_for_log("the upgrade failed");
        gateway.write("rules.toml", GENEROUS_RULES);

        for round in 1..=2 {
            let old = gateway.read("pid");
            kill(Pid::from_raw(old.trim().parse().unwrap()), Signal::SIGUSR2).unwrap();
            assert_eq!(told(), format!("MAINPID={}", gateway.read("pid").trim()));
            assert_ne!(gateway.read("pid"), old);
            eventually("the old one has gone", || {
                gateway.log().matches("stopped").count() == round
            });
        }
    });
    assert!(gateway.wait_for_exit().success());
    assert_eq!(gateway.admin_client().get("/readyz").status, 200);
}
