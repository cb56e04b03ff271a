//! What keeps a running gateway from new connections: each is logged by name, and counted.

use super::*;
use crate::support::{Gateway, RedisSentinel, RedisServer, Setup, Upstream};

const RULES: &str = "routes.api.path = '/'\nplans.default.limits.hour = '1000000/hour'";

fn on_redis(url: &str, more: &str, upstream: &Upstream) -> Setup {
    let settings = format!("[redis]\nurls = ['{url}']\ntimeout = '30s'\n{more}");
    Gateway::with_rules(RULES).upstream(upstream).settings(&settings)
}

fn connect_errors(gateway: &Gateway, cause: &str) -> u64 {
    gateway.metrics().count("weir_redis_connect_errors_total", &[("cause", cause)])
}

fn discovery_is_failing(gateway: &Gateway) -> bool {
    gateway.metrics().count("weir_redis_discovery_failing", &[]) == 1
}

#[track_caller]
fn wait_for_a_count_in_redis(gateway: &Gateway) {
    let counted = || gateway.metrics().count("weir_decisions_total", &[("source", "redis")]);
    let before = counted();
    eventually("a request is counted in Redis", || {
        gateway.get("/").status == 200 && counted() > before
    });
}

#[test]
fn the_loss_of_the_only_sentinel_is_reported_and_counting_goes_on() {
    let (mut servers, upstream) = (RedisSentinel::start(), Upstream::start());
    let gateway = on_redis(&servers.sentinel.url(), "sentinel = 'counts'", &upstream).start();
    wait_for_a_count_in_redis(&gateway);
    assert!(!discovery_is_failing(&gateway));

    servers.sentinel.kill();
    gateway.wait_for_log(&format!("from the Sentinel at {}", servers.sentinel.address()));
    assert!(discovery_is_failing(&gateway) && connect_errors(&gateway, "sentinel") > 0);
    wait_for_a_count_in_redis(&gateway);

    servers.sentinel.restart();
    gateway.wait_for_log("new connections work again");
    assert!(!discovery_is_failing(&gateway));
    assert_eq!(gateway.log().matches("from the Sentinel").count(), 1);
}

#[test]
fn a_changed_password_is_reported_and_the_password_file_is_read_again() {
    let (server, upstream) = (RedisServer::start(), Upstream::start());
    server.add_user("weir", "first", "~* +@all");
    let setup = || on_redis(&server.url(), "username = 'weir'\npassword_file = 'token'", &upstream);
    assert!(setup().fail().contains("token as the `password_file`"));
    assert!(setup().file("token", "\n").fail().contains("it is empty"));
    let gateway = setup().file("token", "first\n").start();
    wait_for_a_count_in_redis(&gateway);

    server.run::<()>(&["ACL", "SETUSER", "weir", "resetpass", ">second"]);
    gateway
        .wait_for_log("refused the user name or password (WRONGPASS); connections that are open");
    assert!(discovery_is_failing(&gateway) && connect_errors(&gateway, "login") > 0);

    gateway.write("token", "second");
    gateway.wait_for_log("new connections work again");
    server.run::<u64>(&["CLIENT", "KILL", "USER", "weir"]);
    wait_for_a_count_in_redis(&gateway);
}

#[test]
fn a_server_at_maxclients_is_not_taken_for_a_wrong_password() {
    for login in ["", "username = 'weir'\npassword = 'sesame'"] {
        let (server, upstream) = (RedisServer::start(), Upstream::start());
        server.add_user("weir", "sesame", "~* +@all");
        let mut only_client = server.connection();
        let mut allow = |clients: u32| {
            redis::cmd("CONFIG")
                .arg(("SET", "maxclients", clients))
                .exec(&mut only_client)
                .unwrap();
        };
        allow(1);
        let gateway = on_redis(&server.url(), login, &upstream).start();
        gateway.wait_for_log("all the clients that its `maxclients` allows");
        assert!(!gateway.log().contains("password"), "{}", gateway.log());
        assert!(connect_errors(&gateway, "max_clients") > 0);
        assert_eq!(connect_errors(&gateway, "login"), 0);

        allow(100);
        wait_for_a_count_in_redis(&gateway);
    }
}
