//! What a shard's task publishes about itself: for requests, metrics and the status page.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU8, AtomicU64};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::clock::{self, Time};
use crate::config::settings::Address;
use crate::store::redis::monitor::{EvictionStatus, Observed};
use crate::store::redis::queued_call::Responder;
use crate::store::redis::{BreakerState, ShardTimeout};
use crate::store::{Failure, ReplySender};
use crate::telemetry::Scrape;

/// One shard as one gateway sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShardStatus {
    /// The primary's host and port.
    pub address: String,
    pub breaker: BreakerState,
    /// Why the last call failed, unless the breaker is closed.
    pub problem: Option<String>,
    /// How long a request waits for it. Null from a gateway of version 0.1.0, as are those below.
    pub timeout_ms: Option<f64>,
    /// The shortest round trip lately. Null until it has answered.
    pub round_trip_ms: Option<f64>,
    /// How far the gateway's clock is ahead of the shard's; negative if it is behind.
    pub clock_skew_ms: Option<i64>,
    /// Null if the shard will not say, as when the Redis user lacks `+info`.
    pub eviction: Option<EvictionStatus>,
}

/// Why a call got no reply.
#[derive(Clone, Copy)]
pub enum FailureCause {
    Timeout,
    Connection,
    ErrorReply,
    Breaker,
    Backlog,
}

impl FailureCause {
    const LABELS: [&str; 5] = ["timeout", "connection", "error", "breaker", "backlog"];
}

#[derive(Default)]
pub struct ShardHealth {
    breaker: AtomicU8,
    /// In microseconds; zero while calls succeed.
    failing_since: AtomicI64,
    /// Both in microseconds. The round trip is zero until it is known.
    timeout: AtomicI64,
    round_trip: AtomicI64,
    pub observed: Mutex<Observed>,
    pub problem: Mutex<String>,
    pub openings: AtomicU64,
    pub commands: AtomicU64,
    pub calls: AtomicU64,
    failures: [AtomicU64; FailureCause::LABELS.len()],
}

impl ShardHealth {
    pub fn breaker(&self) -> BreakerState {
        BreakerState::ALL[usize::from(self.breaker.load(Relaxed))]
    }

    pub fn set_breaker(&self, state: BreakerState) {
        self.breaker.store(state as u8, Relaxed);
    }

    pub fn set_timeout(&self, timeout: &ShardTimeout) {
        self.timeout.store(clock::micros(timeout.get()), Relaxed);
        self.round_trip.store(timeout.round_trip().map_or(0, clock::micros), Relaxed);
    }

    /// When the present run of failures began, if there is one.
    pub fn failing_since(&self) -> Option<Time> {
        Some(Time::from_micros(self.failing_since.load(Relaxed))).filter(|at| *at != Time::EPOCH)
    }

    pub fn set_failing_since(&self, since: Option<Time>) {
        self.failing_since.store(since.unwrap_or(Time::EPOCH).micros(), Relaxed);
    }

    /// Tells a caller that its call failed.
    pub fn fail(&self, responder: Responder, cause: FailureCause, may_have_run: bool) {
        responder.outcome.send(Err(self.count_failure(cause, may_have_run)));
    }

    /// The same for a call whose reply may still come. Returns the sender for that reply.
    pub fn time_out(&self, responder: Responder, cause: FailureCause) -> ReplySender {
        responder.outcome.time_out(self.count_failure(cause, true))
    }

    fn count_failure(&self, cause: FailureCause, may_have_run: bool) -> Failure {
        self.failures[cause as usize].fetch_add(1, Relaxed);
        let since = self.failing_since().unwrap_or_else(|| {
            let now = clock::now();
            self.set_failing_since(Some(now));
            now
        });
        Failure { may_have_run, since }
    }

    pub fn status(&self, address: &Address) -> ShardStatus {
        let breaker = self.breaker();
        let problem = Some(self.problem.lock().clone());
        let problem = problem.filter(|text| breaker != BreakerState::Closed && !text.is_empty());
        let millis =
            |micros: &AtomicI64| Some(micros.load(Relaxed) as f64 / 1e3).filter(|ms| *ms > 0.0);
        let observed = self.observed.lock();
        ShardStatus {
            address: address.to_string(),
            breaker,
            problem,
            timeout_ms: millis(&self.timeout),
            round_trip_ms: millis(&self.round_trip),
            clock_skew_ms: observed.clock_skew_ms,
            eviction: observed.eviction.clone(),
        }
    }

    pub fn report(&self, address: &Address, scrape: &mut Scrape) {
        let address = address.to_string();
        let shard = ("shard", address.as_str());
        let is_open = u8::from(self.breaker() != BreakerState::Closed);
        let help = "Whether requests are kept from a shard: its breaker is open or recovering.";
        scrape.gauge("weir_redis_breaker_open", help, &[shard], is_open.into());
        let (help, timeout) = ("How long a request waits for a shard.", self.timeout.load(Relaxed));
        scrape.gauge("weir_redis_timeout_seconds", help, &[shard], timeout as f64 / 1e6);
        if let Some(EvictionStatus { policy, may_evict, evicted_keys }) =
            &self.observed.lock().eviction
        {
            let (help, labels) =
                ("Whether a shard evicts keys when it is full.", [shard, ("policy", policy)]);
            scrape.gauge("weir_redis_may_evict", help, &labels, u8::from(*may_evict).into());
            let help = "Keys that a shard has evicted. Every gateway reports the same count.";
            scrape.counter("weir_redis_evicted_keys_total", help, &[shard], *evicted_keys);
        }
        for (name, help, total) in [
            (
                "weir_redis_breaker_openings_total",
                "Times a shard's breaker opened.",
                &self.openings,
            ),
            ("weir_redis_commands_total", "Script commands that a shard ran.", &self.commands),
            ("weir_redis_calls_total", "Calls that those commands carried.", &self.calls),
        ] {
            scrape.counter(name, help, &[shard], total.load(Relaxed));
        }
        for (cause, total) in FailureCause::LABELS.into_iter().zip(&self.failures) {
            let (help, labels) = ("Calls that got no reply.", [shard, ("cause", cause)]);
            scrape.counter("weir_redis_failures_total", help, &labels, total.load(Relaxed));
        }
    }
}
