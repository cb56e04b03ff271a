//! What the tests stand on: the real binary, an upstream that counts, and a plain HTTP client.
#![allow(
    dead_code,
    reason = "the tests and two benchmarks each compile this, and each uses a part"
)]

mod authority;
mod client;
mod fleet;
mod gateway;
mod message;
mod process;
mod redis;
mod relay;
mod upstream;

use std::time::{Duration, Instant};

use weir::store::{Action, Mode};

#[allow(unused_imports)]
pub use self::{
    authority::Authority,
    client::{Client, Response},
    fleet::Fleet,
    gateway::{Gateway, Metrics, Setup, binary, weir},
    message::Headers,
    process::Process,
    redis::{Certificates, Port, RedisCluster, RedisSentinel, RedisServer},
    relay::Relay,
    upstream::{Received, Reply, Upstream},
};

/// How long a test waits for anything. Generous, since the machine may be badly overloaded.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Reports a counter and changes nothing.
pub const READ: Action = Action::Take { need: 0, want: 0, mode: Mode::Shadow };

/// Polls until `probe` finds something, and fails the test with `what` if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
