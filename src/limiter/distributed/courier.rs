//! Carries usage to the other region, off the request path.
//!
//! What is untold lives in Redis (`lua/exchange.lua`), which picks one gateway at a time to carry
//! it: collect it here, have the peer learn it, and confirm. Each step can be repeated safely.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use foldhash::fast::FixedState;
use parking_lot::Mutex;

use super::{Distributed, Remote};
use crate::algorithm::Quota;
use crate::clock::Time;
use crate::store::{Action, Call, Counter, Duty, Failure, Op, Ops, Reach, Reading, Urgency};

/// With the wait for the next upkeep and the link's round trip, this makes an exchange a second.
const SOON: Duration = Duration::from_millis(700);
/// How long after its last sight of untold usage a gateway checks that it was told.
const WATCH: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(500);
const TRIPS_PER_INTERVAL: usize = 2000;
/// Beyond this many, a counter's usage waits in Redis for its next request.
const MOST_PLANNED: usize = 100_000;

pub(super) struct Courier<R> {
    peer: R,
    is_peer_down: AtomicBool,
    is_held: AtomicBool,
    /// The keys are digests, and a fixed order keeps the simulation repeatable.
    planned: Mutex<HashMap<Counter, Trip, FixedState>>,
    delivered: AtomicU64,
    failed: AtomicU64,
}

#[derive(Clone, Copy)]
struct Trip {
    quota: Quota,
    due: Time,
    /// When this gateway became the courier, unless it only watches.
    assigned: Option<Time>,
}

/// How this gateway's exchange with the other region stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exchange {
    /// The counters whose usage this gateway is to carry.
    pub backlog: usize,
    /// How long the oldest of them has waited.
    pub lag: Duration,
    pub delivered: u64,
    pub failed: u64,
}

impl<R: Remote> Distributed<R> {
    pub fn join(&self, peer: R) {
        self.courier.get_or_init(|| Courier {
            peer,
            is_peer_down: AtomicBool::new(false),
            is_held: AtomicBool::new(false),
            planned: Mutex::default(),
            delivered: AtomicU64::new(0),
            failed: AtomicU64::new(0),
        });
    }

    pub fn set_peer_down(&self, is_down: bool) {
        if let Some(courier) = self.courier.get() {
            courier.is_peer_down.store(is_down, Relaxed);
        }
    }

    pub fn hold_exchange(&self, is_held: bool) {
        if let Some(courier) = self.courier.get() {
            courier.is_held.store(is_held, Relaxed);
        }
    }

    /// How far the limits that span regions reach just now.
    pub(super) fn reach(&self) -> Reach {
        match self.courier.get() {
            None => Reach::ThisRegion,
            Some(courier) if courier.is_peer_down.load(Relaxed) => Reach::Survivor,
            Some(_) => Reach::BothRegions,
        }
    }

    pub(super) fn accept_duties(
        self: &Arc<Self>,
        counter: Counter,
        quota: Quota,
        readings: &[Reading],
    ) {
        let Some(courier) = self.courier.get() else { return };
        for reading in readings.iter().filter(|reading| reading.duty != Duty::None) {
            let now = self.remote.now();
            let own = |due| Trip { quota, due, assigned: Some(now) };
            match reading.duty {
                Duty::SendNow if courier.can_reach(counter) => self.set_out(counter, own(now)),
                Duty::SendNow => courier.plan(counter, own(now)),
                Duty::SendSoon => courier.plan(counter, own(now + SOON)),
                _ => courier.plan(counter, Trip { quota, due: now + WATCH, assigned: None }),
            }
        }
    }

    pub(super) fn send_due(self: &Arc<Self>, now: Time) {
        let Some(courier) = self.courier.get() else { return };
        let is_ready =
            |counter: &Counter, trip: &mut Trip| trip.due <= now && courier.can_reach(*counter);
        let trips: Vec<_> =
            courier.planned.lock().extract_if(is_ready).take(TRIPS_PER_INTERVAL).collect();
        for (counter, trip) in trips {
            self.set_out(counter, trip);
        }
    }

    pub fn exchange(&self) -> Exchange {
        let Some(courier) = self.courier.get() else { return Exchange::default() };
        let now = self.remote.now();
        let (backlog, oldest) = (courier.planned.lock().values())
            .filter_map(|trip| trip.assigned)
            .fold((0, now), |(count, oldest), assigned| (count + 1, oldest.min(assigned)));
        Exchange {
            backlog,
            lag: now.since(oldest),
            delivered: courier.delivered.load(Relaxed),
            failed: courier.failed.load(Relaxed),
        }
    }

    fn set_out(self: &Arc<Self>, counter: Counter, trip: Trip) {
        let this = Arc::clone(self);
        self.errands_out.fetch_add(1, Relaxed);
        self.remote.spawn(async move {
            if let Some(courier) = this.courier.get()
                && this.carry(courier, counter, trip.quota).await.is_err()
            {
                courier.failed.fetch_add(1, Relaxed);
                courier.plan(counter, Trip { due: this.remote.now() + RETRY, ..trip });
            }
            this.errands_out.fetch_sub(1, Relaxed);
        });
    }

    async fn carry(
        self: &Arc<Self>,
        courier: &Courier<R>,
        counter: Counter,
        quota: Quota,
    ) -> Result<(), Failure> {
        courier.planned.lock().remove(&counter);
        let op = |action| Op { limit: counter.limit, quota, action, reach: Reach::BothRegions };
        let call = |ops| Call { subject: counter.subject, ops, urgency: Urgency::Background };
        let untold = self.submit(call(Ops::one(op(Action::Collect)))).await?.untold;
        let Some(last) = untold.last() else { return Ok(()) };
        for ops in Ops::chunks(untold.iter().copied().map(Action::Learn).map(op)) {
            courier.peer.submit(call(ops)).await?;
        }
        let reply = self.submit(call(Ops::one(op(Action::Confirm(last.number))))).await?;
        courier.delivered.fetch_add(1, Relaxed);
        self.accept_duties(counter, quota, &reply.readings);
        Ok(())
    }
}

impl<R: Remote> Courier<R> {
    fn can_reach(&self, counter: Counter) -> bool {
        !self.is_held.load(Relaxed) && self.peer.is_available(counter.subject)
    }

    /// A trip of the gateway's own is never put off; a watch is, by each new sighting.
    fn plan(&self, counter: Counter, trip: Trip) {
        let mut planned = self.planned.lock();
        let has_room = planned.len() < MOST_PLANNED;
        match planned.get_mut(&counter) {
            Some(own @ Trip { assigned: Some(_), .. }) => own.due = own.due.min(trip.due),
            Some(watch) => *watch = trip,
            None if has_room => drop(planned.insert(counter, trip)),
            None => {}
        }
    }
}
