//! Sends this region's usage to the other, off the request path.
//!
//! Unreplicated usage waits in Redis (`lua/region/queue.lua`). Redis picks one gateway at a time to
//! send it: that gateway collects it here, applies it there, and confirms it here.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use foldhash::fast::FixedState;
use parking_lot::Mutex;

use crate::algorithm::Quota;
use crate::clock::Time;
use crate::limiter::{Remote, Replication};
use crate::store::{
    Action, Call, Counter, Failure, Op, Ops, Reach, ReplicationStep, SendHint, Urgency,
};

/// With the wait for the next tick and the link's round trip, this makes one send a second.
const SOON: Duration = Duration::from_millis(700);
/// How long after it last saw unreplicated usage a gateway checks that another has sent it.
const WATCH: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(500);
const SENDS_PER_TICK: usize = 2000;
/// Beyond this many, a counter's usage waits in Redis for its next request.
const MOST_SCHEDULED: usize = 100_000;

pub struct Replicator<R> {
    home: R,
    peer: R,
    is_peer_down: AtomicBool,
    is_paused: AtomicBool,
    /// The keys are digests, and a fixed order keeps the simulation repeatable.
    scheduled: Mutex<HashMap<Counter, ScheduledSend, FixedState>>,
    in_flight: AtomicUsize,
    delivered: AtomicU64,
    failed: AtomicU64,
}

#[derive(Clone, Copy)]
struct ScheduledSend {
    quota: Quota,
    due: Time,
    /// When Redis picked this gateway to send. `None` if it picked another, which this one watches.
    assigned: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ReplicationStats {
    /// The counters whose usage this gateway is to send.
    pub backlog: usize,
    /// How long the oldest of them has waited.
    pub lag: Duration,
    pub delivered: u64,
    pub failed: u64,
}

impl<R: Remote> Replicator<R> {
    /// It does nothing until a limiter that counts in `home` is told to replicate with it.
    pub fn new(home: R, peer: R) -> Arc<Self> {
        Arc::new(Self {
            home,
            peer,
            is_peer_down: AtomicBool::new(false),
            is_paused: AtomicBool::new(false),
            scheduled: Mutex::default(),
            in_flight: AtomicUsize::new(0),
            delivered: AtomicU64::new(0),
            failed: AtomicU64::new(0),
        })
    }

    /// While the peer is declared down, this region gives whole budgets.
    pub fn set_peer_down(&self, is_down: bool) {
        self.is_peer_down.store(is_down, Relaxed);
    }

    /// While paused, nothing is sent to the peer, as if the link were cut.
    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Relaxed);
    }

    pub fn stats(&self) -> ReplicationStats {
        let now = self.home.now();
        let (backlog, oldest) = (self.scheduled.lock().values())
            .filter_map(|send| send.assigned)
            .fold((0, now), |(count, oldest), assigned| (count + 1, oldest.min(assigned)));
        ReplicationStats {
            backlog,
            lag: now.since(oldest),
            delivered: self.delivered.load(Relaxed),
            failed: self.failed.load(Relaxed),
        }
    }

    fn can_send(&self, counter: Counter) -> bool {
        !self.is_paused.load(Relaxed) && self.peer.accepts_background_calls(counter.subject)
    }

    /// An assigned send only ever moves earlier. A watch starts again with each hint.
    fn schedule(&self, counter: Counter, send: ScheduledSend) {
        let mut scheduled = self.scheduled.lock();
        let has_room = scheduled.len() < MOST_SCHEDULED;
        match scheduled.get_mut(&counter) {
            Some(own @ ScheduledSend { assigned: Some(_), .. }) => own.due = own.due.min(send.due),
            Some(watch) => *watch = send,
            None if has_room => drop(scheduled.insert(counter, send)),
            None => {}
        }
    }

    fn start_send(self: &Arc<Self>, counter: Counter, send: ScheduledSend) {
        let this = Arc::clone(self);
        self.in_flight.fetch_add(1, Relaxed);
        self.home.spawn(async move {
            if this.send(counter, send.quota).await.is_err() {
                this.failed.fetch_add(1, Relaxed);
                this.schedule(counter, ScheduledSend { due: this.home.now() + RETRY, ..send });
            }
            this.in_flight.fetch_sub(1, Relaxed);
        });
    }

    async fn send(self: &Arc<Self>, counter: Counter, quota: Quota) -> Result<(), Failure> {
        self.scheduled.lock().remove(&counter);
        let op = |step, reach| Op {
            limit: counter.limit,
            quota,
            action: Action::Replicate(step),
            reach,
        };
        let call = |ops| Call { subject: counter.subject, ops, urgency: Urgency::Background };
        let at_home = |step| self.home.submit(call(Ops::one(op(step, self.reach()))));

        let entries = at_home(ReplicationStep::Collect).await?.unreplicated;
        let Some(last) = entries.last() else { return Ok(()) };
        let apply = |entry| op(ReplicationStep::Apply(entry), Reach::BothRegions);
        for ops in Ops::chunks(entries.iter().copied().map(apply)) {
            self.peer.submit(call(ops)).await?;
        }
        let reply = at_home(ReplicationStep::Confirm(last.number)).await?;
        self.delivered.fetch_add(1, Relaxed);
        for reading in reply.readings {
            Arc::clone(self).handle_hint(counter, quota, reading.send_hint);
        }
        Ok(())
    }
}

impl<R: Remote> Replication for Replicator<R> {
    fn reach(&self) -> Reach {
        if self.is_peer_down.load(Relaxed) { Reach::Survivor } else { Reach::BothRegions }
    }

    fn handle_hint(self: Arc<Self>, counter: Counter, quota: Quota, hint: SendHint) {
        let now = self.home.now();
        let assigned = |due| ScheduledSend { quota, due, assigned: Some(now) };
        match hint {
            SendHint::None => {}
            SendHint::SendNow if self.can_send(counter) => self.start_send(counter, assigned(now)),
            SendHint::SendNow => self.schedule(counter, assigned(now)),
            SendHint::SendSoon => self.schedule(counter, assigned(now + SOON)),
            SendHint::Watch => {
                self.schedule(counter, ScheduledSend { quota, due: now + WATCH, assigned: None });
            }
        }
    }

    fn send_due(self: Arc<Self>, time: Time) {
        let is_ready = |counter: &Counter, send: &mut ScheduledSend| {
            send.due <= time && self.can_send(*counter)
        };
        let due: Vec<_> = self.scheduled.lock().extract_if(is_ready).take(SENDS_PER_TICK).collect();
        due.into_iter().for_each(|(counter, send)| self.start_send(counter, send));
    }

    fn is_idle(&self) -> bool {
        self.in_flight.load(Relaxed) == 0
    }
}
