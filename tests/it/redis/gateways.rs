//! The real binary on real Redis.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use nix::sys::signal::Signal;
use weir::fleet::Membership;

use super::*;
use crate::support::{Certificates, Fleet, Gateway, RedisCluster, RedisServer, Upstream};

fn rules(limit: &str) -> String {
    format!("keys.unknown = 'trust'\nroutes.api.path = '/'\nplans.default.limits.only = {limit}\n")
}

fn fleet(size: usize, limit: &str, upstream: &Upstream, url: &str, timeout: &str) -> Fleet {
    let settings = format!("redis = {{ urls = ['{url}'], timeout = '{timeout}' }}");
    Fleet::start(size, &rules(limit), upstream.address, &settings)
}

/// Sends `each` requests on each of four connections to every gateway, and counts those that pass.
fn flood(fleet: &Fleet, key: &str, each: usize) -> usize {
    let statuses = thread::scope(|scope| {
        let clients =
            fleet.gateways.iter().flat_map(|gateway| [(); 4].map(|()| gateway.client().key(key)));
        let senders: Vec<_> =
            clients.map(|mut client| scope.spawn(move || client.statuses("/", each))).collect();
        senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect::<Vec<_>>()
    });
    assert!(statuses.iter().all(|status| matches!(status, 200 | 429)), "{statuses:?}");
    statuses.iter().filter(|status| **status == 200).count()
}

fn remaining(gateway: &Gateway, key: &str) -> u64 {
    gateway.client().key(key).get("/").number("RateLimit-Remaining")
}

fn lines_about_redis(gateway: &Gateway) -> usize {
    gateway.log().lines().filter(|line| line.contains("Redis")).count()
}

#[test]
fn three_gateways_on_three_shards_hold_a_flood_to_one_limit() {
    let (cluster, upstream) = (RedisCluster::start(3), Upstream::start());
    let fleet = fleet(3, "'1000/minute'", &upstream, &cluster.url(), "30s");
    let passed = flood(&fleet, "flooder", 300);
    println!("{passed} passed");
    assert!((990..=1030).contains(&passed), "{passed} passed");
    assert_eq!(upstream.count(), passed);
    assert_eq!(fleet.decisions_from("fallback"), 0);
    assert_eq!(fleet.count("weir_redis_shards", &[]), 9);
}

#[test]
fn a_flood_costs_redis_few_calls_whether_it_passes_or_not() {
    for (limit, passes) in [("{ rate = '480000/minute', burst = 48000 }", 4000), ("'100/hour'", 0)]
    {
        let (server, upstream) = (RedisServer::start(), Upstream::start());
        let fleet = fleet(1, limit, &upstream, &server.url(), "30s");
        flood(&fleet, "hot", 100);
        let before = server.calls_of("evalsha");
        assert_eq!(flood(&fleet, "hot", 1000), passes);
        let calls = server.calls_of("evalsha") - before;
        assert!(calls < 1000, "{calls} calls for 4,000 requests under {limit}");
    }
}

#[test]
fn with_redis_down_from_the_start_each_gateway_serves_its_share_and_reports_it_later() {
    let (mut server, upstream) = (RedisServer::start(), Upstream::start());
    server.kill();
    let fleet = fleet(2, "'100/hour'", &upstream, &server.url(), "30s");
    assert_eq!(flood(&fleet, "heavy", 100), 100);
    assert!(fleet.gateways[0].log().contains("Connection refused"));

    server.restart();
    fleet.wait_for_redis();
    let newcomer = self::fleet(1, "'100/hour'", &upstream, &server.url(), "30s");
    assert_eq!(flood(&newcomer, "heavy", 1), 0, "the outage's requests have been counted");
    assert!(lines_about_redis(&fleet.gateways[0]) <= 4, "{}", fleet.gateways[0].log());
}

#[test]
fn when_redis_stops_or_freezes_a_heavy_sender_is_capped_and_the_log_stays_short() {
    let faults: [[fn(&mut RedisServer); 2]; 2] = [
        [RedisServer::kill, RedisServer::restart],
        [|server| server.freeze(), |server| server.thaw()],
    ];
    for [begin, end] in faults {
        let (mut server, upstream) = (RedisServer::start(), Upstream::start());
        let fleet = fleet(2, "'100/hour'", &upstream, &server.url(), "300ms");
        fleet.wait_for_redis();

        begin(&mut server);
        let mut passed = 0;
        eventually("both breakers are open", || {
            passed += flood(&fleet, "heavy", 1);
            fleet.open_breakers() == 2
        });
        passed += flood(&fleet, "heavy", 100);
        assert!((50..=100).contains(&passed), "{passed} passed");

        end(&mut server);
        fleet.wait_for_redis();
        let [first, second] = [0, 1].map(|index| remaining(&fleet.gateways[index], "light"));
        assert_eq!((first, second), (99, 98));
        let gateway = &fleet.gateways[0];
        gateway.wait_for_log("Redis is back");
        assert!(lines_about_redis(gateway) <= 4, "{}", gateway.log());
    }
}

#[test]
fn a_gateway_that_is_paused_does_not_blame_redis() {
    let (server, upstream) = (RedisServer::start(), Upstream::start());
    // The delay makes sure that calls are under way when the pause begins.
    let relay = crate::support::Relay::to(server.address());
    let fleet = fleet(1, "'1000000/hour'", &upstream, &relay.redis_url(), "1s");
    let (gateway, is_done) = (&fleet.gateways[0], &AtomicBool::new(false));
    relay.delay(50 * MILLISECOND);
    thread::scope(|scope| {
        for client in 0..8 {
            scope.spawn(move || {
                for number in (0..).take_while(|_| !is_done.load(Relaxed)) {
                    assert_eq!(remaining(gateway, &format!("key-{client}-{number}")), 999_999);
                }
            });
        }
        for _ in 0..2 {
            let before = upstream.count();
            eventually("requests flow", || upstream.count() > before + 20);
            gateway.signal(Signal::SIGSTOP);
            thread::sleep(1200 * MILLISECOND);
            gateway.signal(Signal::SIGCONT);
        }
        is_done.store(true, Relaxed);
    });
    assert_eq!(fleet.count("weir_redis_failures_total", &[]), 0);
    assert_eq!(fleet.decisions_from("fallback"), 0);
}

#[test]
fn shared_counting_resumes_unaided_when_the_primary_is_demoted() {
    let (primary, upstream) = (RedisServer::start(), Upstream::start());
    let replica = RedisServer::replica_of(&primary);
    let fleet = fleet(2, "'100/hour'", &upstream, &primary.url(), "30s");
    assert_eq!(flood(&fleet, "before", 1), 8);

    replica.run::<()>(&["REPLICAOF", "NO", "ONE"]);
    primary.run::<()>(&["REPLICAOF", "127.0.0.1", &replica.port().to_string()]);
    let mut keys = (0..).map(|number| format!("after-{number}"));
    eventually("both gateways see one count", || {
        let key = keys.next().unwrap();
        [0, 1].map(|index| remaining(&fleet.gateways[index], &key)) == [99, 98]
    });
}

#[test]
fn gateways_count_each_other_and_the_count_outlives_redis() {
    let (mut server, upstream) = (RedisServer::start(), Upstream::start());
    let settings = format!("fleet.size = 50\nredis.urls = ['{}']", server.url());
    let mut fleet = Fleet::start(3, &rules("'300/hour'"), upstream.address, &settings);
    let size = |gateway: &Gateway| gateway.metrics().count("weir_fleet_size", &[]);
    eventually("each has counted three", || {
        fleet.gateways.iter().all(|gateway| size(gateway) == 3)
    });
    let store = Store::connect(&server.url(), "");
    let members = || store.runtime.block_on(Membership::members(&store.redis)).unwrap();
    assert_eq!(members().len(), 3);
    assert_eq!(members()[0].shards[0].address, server.address().to_string());
    assert_eq!(members()[0].version, env!("CARGO_PKG_VERSION"));

    assert!(fleet.gateways.pop().unwrap().stop().success());
    assert_eq!(members().len(), 2);
    eventually("the others have noticed", || size(&fleet.gateways[0]) == 2);
    for key in server.run::<Vec<String>>(&["KEYS", "weir:1:{fleet}*"]) {
        assert!(server.run::<i64>(&["PTTL", &key]) > 0, "{key} has no TTL");
    }

    fleet.gateways.pop();
    server.restart();
    eventually("the survivor has been counted alone", || members().len() == 1);
    assert_eq!(size(&fleet.gateways[0]), 2);
}

#[test]
fn tls_files_are_found_beside_the_settings_and_a_missing_one_stops_the_start() {
    let (certificates, upstream) = (Certificates::generate(), Upstream::start());
    let server = RedisServer::with_tls(&certificates);
    let setup = |files: &[&str]| {
        let setup =
            Gateway::with_rules(&rules("'100/hour'")).upstream(&upstream).settings(&format!(
                "[redis]\nurls = ['{}']\ntimeout = '30s'\n\
             tls = {{ ca = 'ca.pem', cert = 'client.pem', key = 'client.key' }}",
                server.tls_url()
            ));
        let read = |name| std::fs::read(certificates.path(name)).unwrap();
        files.iter().fold(setup, |setup, name| setup.file(name, read(name)))
    };
    let gateway = setup(&["ca.pem", "client.pem", "client.key"]).start();
    assert_eq!(remaining(&gateway, "key"), 99);
    assert_eq!(gateway.metrics().count("weir_decisions_total", &[("source", "redis")]), 1);
    assert!(setup(&["ca.pem", "client.pem"]).fail().contains("client.key"));
}

#[test]
fn no_message_repeats_a_password() {
    let (server, upstream) = (RedisServer::with_config("requirepass barley"), Upstream::start());
    let setup = |redis: String| {
        Gateway::with_rules(&rules("'100/hour'")).upstream(&upstream).settings(&redis)
    };
    let address = server.address();

    let gateway = setup(format!("redis.urls = ['redis://:sesame@{address}']")).start();
    gateway.wait_for_log("refused the user name or password");
    assert_eq!(gateway.client().key("key").get("/").status, 200);
    for said in [
        gateway.log(),
        gateway.metrics().0,
        setup(format!("redis.urls = ['redis://:sesame/x@{address}']")).fail(),
        setup(format!("redis.urls = ['redis:/:sesame@{address}', 'other']")).fail(),
        setup(format!("redis = {{ urls = ['redis://{address}'], pasword = 'sesame' }}")).fail(),
    ] {
        assert!(!said.contains("sesame"), "{said}");
    }
}
