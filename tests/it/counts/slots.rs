//! Concurrency limits, through a freeze of Redis and across two regions.

use super::*;

/// Sends requests that the upstream holds, until one is refused.
fn fill(gateway: &Gateway, upstream: &Upstream) -> Vec<Client> {
    std::iter::from_fn(|| hold(gateway, upstream)).take(20).collect()
}

#[test]
fn slots_whose_requests_ended_while_redis_was_frozen_are_free_when_it_thaws() {
    let (redis, (upstream, answer)) = (RedisServer::start(), holding_upstream());
    // The lease outlasts the test, so only a release can free a slot.
    let rules = rules("open = { concurrent = 2, lease = '10m' }", "");
    let fleet = fleet(2, &rules, &upstream, &redis.url(), ONLY_FREEZES_TIME_OUT);
    let held = [(); 2].map(|()| hold(&fleet.gateways[0], &upstream).unwrap());
    assert_eq!(fleet.gateways[1].charged(KEY, "open"), Some(2));

    redis.freeze();
    answer.send(200).unwrap();
    open_breakers(&fleet);
    answer.send(200).unwrap();
    assert_eq!(held.map(|mut client| client.receive().unwrap().status), [200; 2]);

    redis.thaw();
    fleet.wait_for_redis();
    eventually("both slots are free", || fleet.gateways[1].charged(KEY, "open") == Some(0));
    assert_eq!(fill(&fleet.gateways[1], &upstream).len(), 2);
}

/// One gateway in each of two linked regions, with their Redis servers.
fn regions(limit: &str, upstream: &Upstream) -> ([Fleet; 2], [RedisServer; 2]) {
    let [eu, us] = [(); 2].map(|()| RedisServer::start());
    let sites = [(&eu, "eu", &us, "us"), (&us, "us", &eu, "eu")];
    let fleets = sites.map(|(home, name, peer, peer_name)| {
        let region = format!("name = '{name}', peers.{peer_name}.urls = ['{}']", peer.url());
        let settings = format!("{NO_TIMEOUTS}\nregion = {{ {region} }}");
        fleet(1, &rules(&format!("open = {limit}"), ""), upstream, &home.url(), &settings)
    });
    for fleet in &fleets {
        eventually("the link is up", || fleet.count("weir_region_link", &[("state", "up")]) == 1);
    }
    (fleets, [eu, us])
}

#[test]
fn a_client_that_uses_two_regions_evenly_gets_a_share_of_its_slots_in_each() {
    let in_turn = |limit| {
        let (upstream, _answer) = holding_upstream();
        let (fleets, _redis) = regions(limit, &upstream);
        let mut held = [Vec::new(), Vec::new()];
        for region in [0, 1].repeat(10) {
            held[region].extend(hold(&fleets[region].gateways[0], &upstream));
        }
        held.each_ref().map(Vec::len)
    };
    // Together the shares may be a quarter over the limit.
    let [eu, us] = in_turn("{ concurrent = 4 }");
    assert!(eu.min(us) >= 1 && (4..=5).contains(&(eu + us)), "{eu} and {us} of 4");
    assert_eq!(in_turn("{ concurrent = 4, per_region = true }"), [4, 4]);
}

#[test]
fn a_client_of_one_region_gets_all_its_slots_and_few_more_in_the_other() {
    let (upstream, _answer) = holding_upstream();
    let ([eu, us], _redis) = regions("{ concurrent = 20 }", &upstream);
    let mut held = Vec::new();
    eventually("one region has given every slot", || {
        held.extend(fill(&eu.gateways[0], &upstream));
        held.len() >= 20
    });
    // The shares are weighed again about once a second.
    for _ in 0..4 {
        held.extend(fill(&us.gateways[0], &upstream));
        thread::sleep(Duration::from_millis(1100));
    }
    assert!(held.len() <= 25, "{} of 20", held.len());
}
