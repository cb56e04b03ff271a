use futures_util::FutureExt;

use super::*;
use crate::support::{RedisServer, Relay};

#[test]
fn a_frozen_server_opens_the_breaker_and_a_call_that_timed_out_is_not_sent_again() {
    let server = RedisServer::start();
    let store = Store::connect(&server.url(), SHORT_TIMEOUT);
    store.used(subject(1));

    server.freeze();
    let failure = store.take(subject(1)).unwrap_err();
    assert!(failure.may_have_run);
    store.wait_until_unavailable(subject(2));
    let at_once = store.redis.submit(call(subject(1), TAKE)).now_or_never();
    assert_eq!(at_once, Some(Err(Failure { may_have_run: false, ..failure })));
    assert!(store.redis.shards()[0].problem.as_ref().unwrap().contains("no answer in 200ms"));

    server.thaw();
    assert_eq!(store.used(subject(1)), 1);
}

#[test]
fn debts_pass_before_requests_when_a_server_comes_back_empty() {
    let mut server = RedisServer::start();
    let store = Store::connect(&server.url(), "");
    assert_eq!(store.take(subject(1)), Ok(1));
    assert_eq!(store.increment("beats").unwrap(), 1);
    server.kill();
    store.wait_until_unavailable(subject(2));
    server.restart();

    let debt = Action::Adjust { amount: 7, at: weir::clock::now() };
    let (request, debt) = store.runtime.block_on(async {
        while !store.redis.accepts_background_calls(subject(1)) {
            tokio::time::sleep(MILLISECOND).await;
        }
        let request = store.redis.submit(call(subject(1), READ));
        let debt =
            store.redis.submit(Call { urgency: Urgency::Background, ..call(subject(1), debt) });
        (request.await, debt.await)
    });
    assert!(!request.unwrap_err().may_have_run);
    assert_eq!(debt.map(used), Ok(7));
    assert_eq!(store.used(subject(1)), 7);
    assert_eq!(store.increment("beats").unwrap(), 1);
}

#[test]
fn a_server_that_is_down_at_the_start_is_found_later() {
    let mut server = RedisServer::start();
    server.kill();
    let store = Store::connect(&server.url(), "");
    assert!(matches!(store.take(subject(1)), Err(Failure { may_have_run: false, .. })));
    assert!(!store.redis.accepts_background_calls(subject(1)));
    assert!(store.complaint().contains(&format!("{}: Connection refused", server.address())));
    server.restart();
    assert_eq!(store.used(subject(1)), 0);
}

#[test]
fn a_connection_that_the_server_closes_is_replaced() {
    let server = RedisServer::start();
    let store = Store::connect(&server.url(), "");
    assert_eq!(store.take(subject(1)), Ok(1));
    assert_eq!(store.increment("beats").unwrap(), 1);
    server.run::<u64>(&["CLIENT", "KILL", "TYPE", "NORMAL"]);
    assert_eq!(store.used(subject(1)), 1);
    assert_eq!(store.increment("beats").unwrap(), 2);
}

#[test]
fn a_server_that_answers_late_stays_out_of_use_until_it_is_quick_again() {
    let server = RedisServer::start();
    let relay = Relay::to(server.address());
    let store = Store::connect(&relay.redis_url(), SHORT_TIMEOUT);
    store.used(subject(1));

    relay.delay(400 * MILLISECOND);
    store.wait_until_unavailable(subject(2));
    let answered = server.script_calls();
    eventually("several probes have been answered late", || {
        assert_eq!(store.breakers(), [BreakerState::Open]);
        server.script_calls() > answered + 5
    });
    assert!(store.increment("beats").is_ok(), "commands off the request path have longer");
    relay.delay(Duration::ZERO);
    assert_eq!(store.used(subject(1)), 0);
}

#[test]
fn a_partition_ends_without_waiting_for_tcp() {
    let server = RedisServer::start();
    let relay = Relay::to(server.address());
    let store = Store::connect(&relay.redis_url(), SHORT_TIMEOUT);
    store.used(subject(1));
    relay.cut();
    store.wait_until_unavailable(subject(1));
    relay.heal();
    assert_eq!(store.used(subject(1)), 0);
}

#[test]
fn a_full_server_charges_nothing_and_is_used_again_once_it_has_room() {
    let server = RedisServer::start();
    let store = Store::connect(&server.url(), "");
    assert_eq!(store.take(subject(1)), Ok(1));

    server.set("maxmemory", "1");
    assert!(!store.take(subject(1)).unwrap_err().may_have_run);
    store.wait_until_unavailable(subject(1));
    assert!(store.redis.shards()[0].problem.as_ref().unwrap().contains("OOM"));

    server.set("maxmemory", "0");
    assert_eq!(store.used(subject(1)), 1);
}

#[test]
fn a_reply_that_arrived_while_the_thread_was_busy_is_not_late() {
    let server = RedisServer::start();
    let relay = Relay::to(server.address());
    let store = Store::connect(&relay.redis_url(), "timeout = '1s'");
    store.used(subject(1));
    relay.delay(100 * MILLISECOND);

    let redis = store.redis.clone();
    let busy = store.runtime.spawn(async move {
        let pending = redis.submit(call(subject(1), TAKE));
        tokio::time::sleep(20 * MILLISECOND).await;
        std::thread::sleep(1500 * MILLISECOND);
        pending.await
    });
    assert_eq!(store.runtime.block_on(busy).unwrap().map(used), Ok(1));
}

#[test]
fn a_reply_that_comes_too_late_is_still_heard_even_after_the_connection_is_replaced() {
    for pause in [0, 1500] {
        let server = RedisServer::start();
        let store = Store::connect(&server.url(), SHORT_TIMEOUT);
        store.used(subject(1));

        server.freeze();
        let reserve = Action::Take { need: 1, want: 500, mode: Mode::Enforced };
        let mut pending = store.redis.submit(call(subject(1), reserve));
        assert!(store.runtime.block_on(&mut pending).unwrap_err().may_have_run);
        std::thread::sleep(pause * MILLISECOND);
        server.thaw();
        assert_eq!(store.runtime.block_on(pending.final_outcome()).map(used), Ok(500));
    }
}
