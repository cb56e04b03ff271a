//! Refusals that one version reports and the other explains.

use rig::promises::Row;
use rig::{RedisServer, Upstream};

use crate::ask;
use crate::version::{DIRECTIONS, Version};

const RULES: &str = "plans.default.limits.hourly = '2/hour'
    customers.acme.keys = ['ak_acme']
    routes.search.path = '/search'";

pub fn run() -> Vec<Row> {
    DIRECTIONS.map(|(writer, reader)| why(writer, reader)).into()
}

fn why(writer: Version, reader: Version) -> Row {
    let (redis, upstream) = (RedisServer::start(), Upstream::start());
    let mut gateways =
        [writer, reader].map(|version| version.start(RULES, &redis.url(), &upstream));
    for (gateway, requests) in gateways.iter_mut().zip([2 + 30, 12]) {
        gateway.client().key("ak_acme").statuses("/search", requests);
        // Stopping sends its last events to Redis.
        assert!(gateway.stop().success());
    }
    let why = ask(&gateways[1], &["why", "acme"]);
    let (refused, cause) = (&why["refused"], &why["causes"][0]);
    let (limit, route) = (&cause["limit"], &cause["routes"][0]);
    Row {
        case: format!("30 refusals by {writer} and 12 by {reader}, which is asked why"),
        promise: "42, with their limit and route",
        measured: format!("{refused} by {limit}, {} on {}", route["refused"], route["route"]),
        holds: *refused == 42
            && limit == "hourly"
            && route["route"] == "search"
            && route["refused"] == 42,
    }
}
