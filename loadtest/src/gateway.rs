//! Gateways for measurements. Every setting that is not named keeps its default.

use rig::{Gateway, RedisServer, Server, Setup, eventually};

/// With no Redis servers, the gateway counts in its own memory.
pub fn setup(rules: &str, backend: &Server, redis: &[RedisServer], fleet_size: usize) -> Setup {
    let upstream = format!("upstreams.api.servers = ['{}']", backend.address);
    let setup = Gateway::with_rules(rules).settings(&upstream);
    if redis.is_empty() {
        return setup;
    }
    let urls = Vec::from_iter(redis.iter().map(RedisServer::url));
    setup.settings(&format!("redis.urls = {urls:?}\nfleet.size = {fleet_size}"))
}

/// Returns once a load balancer would send it requests.
pub fn start(setup: Setup) -> Gateway {
    let gateway = setup.start();
    eventually("the gateway is ready", || gateway.admin_client().get("/readyz").status == 200);
    gateway
}
