//! The task that serves one primary: it writes calls, keeps the deadlines, probes and reconnects.

mod intake;
mod replies;

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Start;
use super::health::{Cause, Health};
use super::journal::Journal;
use super::lag::Lag;
use super::link::{Event, Link};
use crate::classify::Subject;
use crate::clock::{self, Time};
use crate::config::settings::Address;
use crate::store::Urgency;
use crate::store::redis::connector::silent;
use crate::store::redis::directory::Directory;
use crate::store::redis::job::{Job, Ticket};
use crate::store::redis::pipeline::{Pipeline, patience};
use crate::store::redis::router::Router;
use crate::store::redis::{Breaker, BreakerState, Error};

/// How long a shard may go unused before it is probed, which also keeps its connection alive.
const IDLE_PROBE: Duration = Duration::from_secs(5);

pub struct Task {
    link: Link,
    pipeline: Pipeline,
    breaker: Breaker,
    journal: Journal,
    lag: Lag,
    last_probe: Time,
    /// Nothing falls due before this. Replies do not put it off, so that under load the timer is
    /// set once in each `timeout`, not once for each write.
    wake: Time,
    timeout: Duration,
    address: Address,
    health: Arc<Health>,
    probe: Arc<Mutex<Subject>>,
    directory: Arc<Directory>,
    router: Weak<Router>,
}

impl Task {
    pub fn new(
        router: &Arc<Router>,
        address: Address,
        health: Arc<Health>,
        probe: Arc<Mutex<Subject>>,
        start: &Start,
    ) -> Self {
        let now = clock::now();
        let directory = router.directory.clone();
        let grace = now + start.grace;
        Self {
            link: Link::connect(directory.clone(), address.clone(), start.probe, grace),
            pipeline: Pipeline::new(router.timeout),
            breaker: start.breaker,
            journal: Journal::new(address.clone(), router.peer.clone(), start.breaker.state(now)),
            lag: Lag::default(),
            last_probe: now,
            wake: now,
            timeout: router.timeout,
            address,
            health,
            probe,
            directory,
            router: Arc::downgrade(router),
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Job>) {
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let (mut timer_set_for, mut retired) = (Some(self.wake), false);
        while !(retired && self.pipeline.is_idle()) {
            tokio::select! {
                biased;
                event = self.link.next_event() => self.on_link(event, clock::now()),
                () = &mut timer => {
                    timer_set_for = None;
                    self.on_timer(clock::now()).await;
                }
                job = inbox.recv(), if !retired => match job {
                    Some(job) => {
                        self.accept(job);
                        self.take_turn().await;
                    }
                    None => retired = true,
                },
            }
            self.gather(&mut inbox).await;
            self.send().await;
            if timer_set_for != Some(self.wake) {
                timer_set_for = Some(self.wake);
                timer.as_mut().reset(Instant::now() + self.wake.since(clock::now()));
            }
        }
    }

    async fn send(&mut self) {
        if let Some(connection) = self.link.connection() {
            let commands = self.pipeline.send(|command| connection.queue(command));
            if commands > 0 {
                let written = connection.write().await;
                let now = clock::now();
                self.pipeline.written(commands, now);
                self.lag.observe_write(self.pipeline.most_urgent_waiting().is_some(), now);
                self.wake_by(now + self.timeout);
                if let Err(cause) = written {
                    self.disconnect(Error::unusable(&self.address, cause), now);
                }
            }
        }
        let Some(urgency) = self.pipeline.most_urgent_waiting() else { return };
        if let Some(since) = self.stalled_since() {
            self.wake_by(since + patience(urgency, self.timeout) + self.lag.get());
        } else {
            let unsent = self.pipeline.expire_waiting(Duration::MAX);
            self.fail(unsent, Cause::Connection, false, clock::now());
        }
    }

    /// Since when waiting calls have been held up by the shard. `None` when there is no connection
    /// and none on the way.
    fn stalled_since(&self) -> Option<Time> {
        match self.link {
            Link::Up { .. } => self.pipeline.unanswered_since(),
            Link::Connecting { since, .. } => Some(since),
            Link::Down { .. } => None,
        }
    }

    fn wake_by(&mut self, time: Time) {
        self.wake = self.wake.min(time);
    }

    fn on_link(&mut self, event: Event, now: Time) {
        match event {
            Event::Connected(Ok(connection)) => {
                self.link = Link::Up { connection, since: now };
                if self.breaker.wants_probe() {
                    self.start_probe(now);
                }
            }
            Event::Connected(Err(error)) => self.disconnect(error, now),
            Event::Received(received) => {
                // Replies that came before a connection's end are good.
                if let Err(cause) = self.hand_out_replies(now).and(received) {
                    self.disconnect(Error::unusable(&self.address, cause), now);
                }
            }
        }
    }

    async fn on_timer(&mut self, now: Time) {
        let is_overdue = |task: &Self| task.next_deadline().is_some_and(|deadline| deadline <= now);
        if is_overdue(self)
            && let Some(connection) = self.link.connection()
        {
            // The timer may have fired late, with the reply lying unread.
            let received = connection.receive_arrived().await;
            self.on_link(Event::Received(received), now);
        }
        if is_overdue(self) {
            self.expire(now);
        }
        self.reconnect_if_due(now);
        if self.next_probe() <= now {
            self.start_probe(now);
        }
        self.wake = self.next_probe();
        let reconnect = if let Link::Down { until } = self.link { Some(until) } else { None };
        [self.next_deadline(), reconnect].into_iter().flatten().for_each(|due| self.wake_by(due));
        self.publish(now);
    }

    fn next_deadline(&self) -> Option<Time> {
        let of_calls = self.pipeline.next_deadline(self.stalled_since());
        Some(of_calls.into_iter().chain(self.given_up_at()).min()? + self.lag.get())
    }

    /// When a silent connection is replaced: no call would still be waiting for its oldest reply.
    fn given_up_at(&self) -> Option<Time> {
        Some(self.pipeline.unanswered_since()? + patience(Urgency::Background, self.timeout))
    }

    fn expire(&mut self, now: Time) {
        let error = silent(&self.address, self.timeout);
        let as_of = now - self.lag.get();
        let overdue = self.pipeline.expire_sent(as_of);
        let stalled_for = self.stalled_since().map_or(Duration::ZERO, |since| as_of.since(since));
        let unsent = self.pipeline.expire_waiting(stalled_for);
        *self.health.problem.lock() = error.to_string();
        self.fail(overdue, Cause::Timeout, true, now);
        self.fail(unsent, Cause::Timeout, false, now);
        if self.given_up_at().is_some_and(|at| at <= as_of) {
            self.disconnect(error, now);
        }
    }

    fn next_probe(&self) -> Time {
        if self.breaker.wants_probe() {
            self.last_probe + Breaker::PROBE_INTERVAL
        } else {
            self.last_probe.max(self.health.last_answer().unwrap_or_default()) + IDLE_PROBE
        }
    }

    fn start_probe(&mut self, now: Time) {
        self.last_probe = now;
        self.pipeline.push(Job::probe(*self.probe.lock()));
        if self.breaker.wants_probe() {
            self.doubt_routes();
        }
    }

    fn doubt_routes(&self) {
        self.router.upgrade().inspect(|router| router.doubt());
    }

    fn reconnect_if_due(&mut self, now: Time) {
        if matches!(self.link, Link::Down { until } if until <= now) {
            let probe = *self.probe.lock();
            self.link = Link::connect(self.directory.clone(), self.address.clone(), probe, now);
        }
    }

    fn disconnect(&mut self, error: Error, now: Time) {
        *self.health.problem.lock() = error.to_string();
        self.link.close(now);
        self.reconnect_if_due(now);
        let lost = self.pipeline.abandon_sent();
        lost.into_iter().for_each(|ticket| self.health.fail(ticket, Cause::Connection, true));
        self.breaker.failed(now);
        self.publish(now);
        self.wake_by(now);
    }

    /// Fails calls, as one failure of the shard if there are any.
    fn fail(
        &mut self,
        tickets: impl IntoIterator<Item = Ticket>,
        cause: Cause,
        may_have_run: bool,
        now: Time,
    ) {
        let tickets = tickets.into_iter();
        if tickets.map(|ticket| self.health.fail(ticket, cause, may_have_run)).count() > 0 {
            self.breaker.failed(now);
            self.publish(now);
        }
    }

    /// Makes the breaker's state known, and wakes the task for what follows from it.
    fn publish(&mut self, now: Time) {
        let state = self.breaker.state(now);
        if state == BreakerState::Open && self.health.breaker() != state {
            self.health.openings.fetch_add(1, Relaxed);
        }
        self.health.set_breaker(state);
        self.journal.breaker(state, &self.health, now);
        self.wake_by(self.breaker.next_change(now).unwrap_or(self.wake).min(self.next_probe()));
    }
}
