//! One primary, with its own connection, breaker and deadlines.

mod clock_offset;
mod connection_state;
mod health;
mod lag;
mod task;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::Histogram;
use tokio::sync::{Notify, mpsc};

use self::clock_offset::ClockOffset;
pub use self::health::ShardStatus;
use self::health::{FailureCause, ShardHealth};
use self::task::ShardTask;
use super::discovery::Discovery;
use super::queued_call::QueuedCall;
use super::{Breaker, RedisLog, ShardTimeout};
use crate::classify::Subject;
use crate::clock::{self, Time};
use crate::config::settings::Address;

/// What all the shards of one Redis share.
pub struct ShardContext {
    pub discovery: Arc<Discovery>,
    /// `[redis] timeout`, if it is set.
    pub timeout: Option<Duration>,
    /// Redis's one address has shards behind it, and only a subject's own keys are sure to be on the
    /// same one. A slot is not enough, since a proxy hashes in its own way.
    pub one_subject_per_command: AtomicBool,
    pub log: RedisLog,
    pub round_trips: OnceLock<Histogram>,
    pub clock_offset: ClockOffset,
    redirects: mpsc::UnboundedSender<Redirected>,
    refresh: Notify,
}

/// A call that a shard hands back, to be sent to another.
pub struct Redirected {
    pub queued: QueuedCall,
    pub to: Address,
}

impl ShardContext {
    pub fn new(
        discovery: Arc<Discovery>,
        timeout: Option<Duration>,
        log: RedisLog,
        redirects: mpsc::UnboundedSender<Redirected>,
    ) -> Self {
        Self {
            discovery,
            timeout,
            one_subject_per_command: AtomicBool::new(false),
            log,
            round_trips: OnceLock::new(),
            clock_offset: ClockOffset::default(),
            redirects,
            refresh: Notify::new(),
        }
    }

    /// Asks for the topology to be checked soon.
    pub fn request_refresh(&self) {
        self.refresh.notify_one();
    }

    pub async fn refresh_requested(&self) {
        self.refresh.notified().await;
    }
}

/// The handle to a shard's task, which ends once this is dropped and its calls are finished.
pub struct Shard {
    pub address: Address,
    pub health: Arc<ShardHealth>,
    /// The subject that probes write to: one whose slot the shard serves.
    pub probe: Arc<Mutex<Subject>>,
    inbox: mpsc::UnboundedSender<QueuedCall>,
}

/// How a shard begins.
pub struct ShardStart {
    pub probe: Subject,
    pub breaker: Breaker,
    /// If it takes over in an outage: when that began.
    pub failing_since: Option<Time>,
    /// How much longer than usual calls wait for the first connection.
    pub grace: Duration,
}

impl Shard {
    pub fn spawn(context: Arc<ShardContext>, address: Address, start: ShardStart) -> Self {
        let (inbox, received) = mpsc::unbounded_channel();
        let (health, probe) = (Arc::<ShardHealth>::default(), Arc::new(Mutex::new(start.probe)));
        health.set_timeout(&ShardTimeout::new(context.timeout));
        health.set_breaker(start.breaker.state(clock::now()));
        health.set_failing_since(start.failing_since);
        let task = ShardTask::new(context, address.clone(), health.clone(), probe.clone(), &start);
        // Unconstrained, because tokio's cooperative scheduling could put off a write whose deadline
        // has started, and Redis would be blamed. The task yields by itself before each write.
        tokio::spawn(tokio::task::unconstrained(task.run(received)));
        Self { address, health, probe, inbox }
    }

    pub fn submit(&self, queued: QueuedCall) {
        if !self.health.breaker().admits(queued.call.urgency) {
            self.health.fail(queued.responder, FailureCause::Breaker, false);
        } else if let Err(unsent) = self.inbox.send(queued) {
            self.health.fail(unsent.0.responder, FailureCause::Connection, false);
        }
    }
}
