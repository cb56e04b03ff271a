use super::*;
use crate::support::RedisServer;

#[test]
fn the_first_call_waits_for_the_connection() {
    let server = RedisServer::start();
    let store = Store::connect(&server.url(), "");
    assert!(store.redis.accepts_background_calls(subject(1)));
    assert_eq!(store.take(subject(1)), Ok(1));
    assert_eq!(store.breakers(), [BreakerState::Closed]);
}

#[test]
fn calls_that_wait_together_share_commands_and_keep_their_order() {
    let server = RedisServer::start();
    let store = Store::connect(&server.url(), "");
    store.used(subject(0));
    let before = server.script_calls();

    let outcomes = store.take_at_once((0..1000).map(|number| subject(number % 10)).collect());
    let expected: Vec<_> = (0..1000).map(|number| Ok(number / 10 + 1)).collect();
    assert_eq!(outcomes, expected);
    assert!(server.script_calls() - before <= 10, "{} commands", server.script_calls() - before);
    assert!(store.metric("weir_redis_calls_total") > 1000);
}

#[test]
fn a_call_is_made_though_no_one_waits_for_it() {
    let server = RedisServer::start();
    let store = Store::connect(&server.url(), "");
    store.used(subject(1));
    drop(store.redis.submit(call(subject(1), TAKE)));
    assert_eq!(store.used(subject(1)), 1);
}

#[test]
fn a_forgotten_script_is_sent_again_and_each_call_runs_once() {
    let server = RedisServer::start();
    let store = Store::connect(&server.url(), "");
    assert_eq!(store.take(subject(1)), Ok(1));
    server.run::<()>(&["SCRIPT", "FLUSH"]);
    let expected: Vec<_> = (2..=1001).map(Ok).collect();
    assert_eq!(store.take_at_once(vec![subject(1); 1000]), expected);
    assert_eq!(store.metric("weir_redis_failures_total"), 0);
}

#[test]
fn the_url_chooses_the_database() {
    let server = RedisServer::start();
    let store = Store::connect(&format!("{}/3", server.url()), "");
    assert_eq!(store.take(subject(1)), Ok(1));
    let keyspace = server.info("keyspace");
    assert!(keyspace.contains("db3:") && !keyspace.contains("db0:"), "{keyspace}");
}

#[test]
fn a_value_of_many_megabytes_goes_out_and_comes_back() {
    let server = RedisServer::start();
    let store = Store::connect(&server.url(), "");
    let value = vec![b'\n'; 20 << 20];
    let echo = store.redis.eval::<Vec<u8>>("return ARGV[1]", &["key"], &value);
    assert!(store.runtime.block_on(echo).unwrap() == value);
}
