//! A limit that counts 401s or 403s guards a credential, so an outage must not multiply it.

use super::*;

#[test]
fn with_no_shard_it_denies_by_default_where_its_share_is_under_one_request() {
    let limits = [
        ("rate = '5/hour', count_only = [401]", 503),
        ("rate = '5/hour', count_only = [403, 404]", 503),
        ("rate = '5/hour', count_only = ['4xx']", 503),
        ("rate = '500/hour', count_only = [401]", 401),
        ("rate = '5/hour', count_only = [401], on_store_failure = 'local'", 401),
        ("rate = '5/hour', count_only = [404]", 401),
        ("rate = '5/hour'", 401),
    ];
    let route = |(index, (limit, _))| {
        format!("routes.r{index} = {{ path = '/{index}', limits.tries = {{ {limit} }} }}\n")
    };
    let routes = String::from_iter(limits.into_iter().enumerate().map(route));
    let (mut redis, upstream) = (RedisServer::start(), Upstream::answering(|_| Reply::status(401)));
    redis.kill();
    let gateway = Gateway::with_rules(&rules("minute = '10000/minute'", &routes))
        .upstream(&upstream)
        .settings(&format!("fleet.size = 50\nredis.urls = ['{}']", redis.url()))
        .start();

    for (index, (limit, status)) in limits.into_iter().enumerate() {
        assert_eq!(gateway.client().key(KEY).get(&format!("/{index}")).status, status, "{limit}");
    }
    assert_eq!(upstream.count(), 4);
}

#[test]
fn with_a_stand_in_logins_go_on_and_guesses_stay_few() {
    let upstream = Upstream::answering(|request| match request.target.as_str() {
        "/right" => Reply::ok(),
        _ => Reply::status(401),
    });
    let mut cluster = RedisCluster::start(3);
    let rules = rules("tries = { rate = '5/hour', count_only = [401] }", "");
    let fleet = fleet(6, &rules, &upstream, &cluster.url(), NO_TIMEOUTS);
    cluster.primaries[2].kill();
    let keys: Vec<_> = keys_on(&cluster, 2).take(2).collect();

    // More logins than the limit: the stand-in must hear that each was refunded.
    let mut owner = fleet.gateways[0].client().key(&keys[0]);
    (0..10).for_each(|_| eventually("a login passes", || owner.get("/right").status == 200));

    on_each_gateway(&fleet, &keys[1], |guesser| drop(guesser.statuses("/wrong", 5)));
    assert_eq!(served(&upstream, &keys[1]).len(), 3);
    assert_eq!(fleet.count("weir_store_denials_total", &[]), 0);
}
