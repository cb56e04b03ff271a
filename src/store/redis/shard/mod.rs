//! One primary, with its own connection, breaker and deadlines.

mod health;
mod journal;
mod lag;
mod link;
mod task;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;

pub use self::health::ShardStatus;
use self::health::{Cause, Health};
use self::task::Task;
use super::Breaker;
use super::job::Job;
use super::router::Router;
use crate::classify::Subject;
use crate::clock::{self, Time};
use crate::config::settings::Address;

/// The handle to a shard's task, which ends once this is dropped and its calls are finished.
pub struct Shard {
    pub address: Address,
    pub health: Arc<Health>,
    /// A subject whose slot the shard serves.
    pub probe: Arc<Mutex<Subject>>,
    inbox: mpsc::UnboundedSender<Job>,
}

/// How a shard begins.
pub struct Start {
    pub probe: Subject,
    pub breaker: Breaker,
    pub last_answer: Option<Time>,
    /// How much longer than usual calls wait for the first connection.
    pub grace: Duration,
}

impl Shard {
    pub fn spawn(router: &Arc<Router>, address: Address, start: Start) -> Self {
        let (inbox, jobs) = mpsc::unbounded_channel();
        let (health, probe) = (Arc::<Health>::default(), Arc::new(Mutex::new(start.probe)));
        health.set_breaker(start.breaker.state(clock::now()));
        start.last_answer.inspect(|at| health.answered(*at));
        let task = Task::new(router, address.clone(), health.clone(), probe.clone(), &start);
        // Were tokio to make the task yield between a write's call and its system call, the
        // gateway's backlog would count against Redis. The task yields before each write instead.
        tokio::spawn(tokio::task::unconstrained(task.run(jobs)));
        Self { address, health, probe, inbox }
    }

    pub fn submit(&self, job: Job) {
        if !self.health.breaker().admits(job.call.urgency) {
            self.health.fail(job.ticket, Cause::Breaker, false);
        } else if let Err(unsent) = self.inbox.send(job) {
            self.health.fail(unsent.0.ticket, Cause::Connection, false);
        }
    }
}
