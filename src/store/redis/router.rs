//! Sends each call to its shard, and keeps the set of shards in step with Redis.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use prometheus::Histogram;
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use super::directory::Directory;
use super::job::{Job, slot_of};
use super::layout::Layout;
use super::shard::{Shard, Start};
use super::{Breaker, BreakerState, Error};
use crate::classify::Subject;
use crate::config::settings::Address;
use crate::store::Failure;

/// How long calls wait for each step of a first connection.
const GRACE: Duration = Duration::from_millis(500);

/// The least time between two questions about the layout.
const MIN_REFRESH: Duration = Duration::from_millis(200);

enum Routes {
    /// Redis has not been asked yet, and calls wait.
    Starting(mpsc::UnboundedSender<Job>),
    /// Redis has never answered.
    Unknown,
    /// With one shard for each primary.
    Known(Arc<Layout>, Vec<Arc<Shard>>),
}

impl Routes {
    /// A subject's shard, and the slot by which its calls are grouped.
    fn find(&self, subject: Subject) -> Option<(&Shard, u16)> {
        let Self::Known(layout, shards) = self else { return None };
        let slot = if layout.is_cluster() { slot_of(subject) } else { 0 };
        Some((&shards[layout.owner(slot)?], slot))
    }
}

pub struct Router {
    pub directory: Arc<Directory>,
    pub timeout: Duration,
    /// The region's name, if this is not the gateway's own Redis.
    pub peer: Option<Arc<str>>,
    pub round_trips: OnceLock<Histogram>,
    routes: ArcSwap<Routes>,
    /// The shards of `routes`, and any that a redirect has named since.
    shards: Mutex<HashMap<Address, Arc<Shard>>>,
    /// The calls made before the first routes, until `run` takes them.
    early: Mutex<Option<mpsc::UnboundedReceiver<Job>>>,
    doubted: Notify,
}

impl Router {
    pub fn new(directory: Directory, timeout: Duration) -> Self {
        let (starting, early) = mpsc::unbounded_channel();
        Self {
            directory: Arc::new(directory),
            timeout,
            peer: None,
            round_trips: OnceLock::new(),
            routes: ArcSwap::from_pointee(Routes::Starting(starting)),
            shards: Mutex::default(),
            early: Mutex::new(Some(early)),
            doubted: Notify::new(),
        }
    }

    fn grace(&self) -> Duration {
        GRACE.max(self.timeout)
    }

    pub fn submit(&self, mut job: Job) {
        let routes = self.routes.load();
        if let Some((shard, slot)) = routes.find(job.call.subject) {
            job.ticket.slot = slot;
            shard.submit(job);
        } else if let Routes::Starting(early) = &**routes {
            // Fails only once `run` has been dropped, and then so does the call.
            let _ = early.send(job);
        } else {
            job.ticket.finish(Err(Failure { may_have_run: false, last_answer: None }));
            self.doubt();
        }
    }

    /// The slot by which a subject's calls are grouped.
    pub fn slot(&self, subject: Subject) -> u16 {
        self.routes.load().find(subject).map_or(0, |(_, slot)| slot)
    }

    pub fn is_available(&self, subject: Subject) -> bool {
        let routes = self.routes.load();
        match routes.find(subject) {
            Some((shard, _)) => shard.health.breaker() != BreakerState::Open,
            None => matches!(**routes, Routes::Starting(_)),
        }
    }

    /// Passes on a job that a shard has turned away.
    pub fn redirect(self: &Arc<Self>, job: Job, to: &Address) {
        let (probe, breaker) = (job.call.subject, Breaker::default());
        let start = Start { probe, breaker, last_answer: None, grace: Duration::ZERO };
        self.shard(to, start).submit(job);
    }

    /// Asks for the layout to be checked soon.
    pub fn doubt(&self) {
        self.doubted.notify_one();
    }

    pub fn observe_round_trip(&self, time: Duration) {
        self.round_trips.get().inspect(|histogram| histogram.observe(time.as_secs_f64()));
    }

    pub fn shards(&self) -> Vec<Arc<Shard>> {
        match &**self.routes.load() {
            Routes::Known(_, shards) => shards.clone(),
            _ => Vec::new(),
        }
    }

    pub async fn run(self: &Arc<Self>) {
        let Some(mut early) = self.early.lock().take() else { return };
        let mut lost = false;
        let first = self.directory.refresh_within(self.grace()).await;
        let routes = self.routes_from(first, &mut lost).unwrap_or(Routes::Unknown);
        // The early calls go ahead of later ones, but for any that race with the change.
        let waiting: Vec<_> = std::iter::from_fn(|| early.try_recv().ok()).collect();
        self.routes.store(Arc::new(routes));
        waiting.into_iter().for_each(|job| self.submit(job));
        while let Some(job) = early.recv().await {
            self.submit(job);
        }
        loop {
            sleep(MIN_REFRESH).await;
            if !lost {
                let interval =
                    self.directory.refresh_interval().mul_f64(0.75 + fastrand::f64() / 2.0);
                let _ = timeout(interval, self.doubted.notified()).await;
            }
            if let Some(routes) = self.routes_from(self.directory.refresh().await, &mut lost) {
                self.routes.store(Arc::new(routes));
            }
        }
    }

    /// New routes, if the answer calls for them. `lost` is whether the last answer was an error.
    fn routes_from(
        self: &Arc<Self>,
        answer: Result<Arc<Layout>, Error>,
        lost: &mut bool,
    ) -> Option<Routes> {
        let was_lost = std::mem::replace(lost, answer.is_err());
        let old = self.routes.load();
        match (answer, &**old) {
            (Ok(layout), Routes::Known(known, _)) if layout == *known => {
                self.shards.lock().retain(|address, _| layout.primaries.contains(address));
                None
            }
            (Ok(layout), old) => Some(self.routes_for(layout, old)),
            // Once there are shards, they report their own trouble.
            (Err(_), Routes::Known(..)) => None,
            (Err(error), _) => {
                if !was_lost && self.peer.is_none() {
                    tracing::warn!("{error}; limits follow on_store_failure until it answers");
                }
                None
            }
        }
    }

    fn routes_for(self: &Arc<Self>, layout: Arc<Layout>, old: &Routes) -> Routes {
        let is_starting = matches!(old, Routes::Starting(_));
        let shard = |(index, address)| {
            let probe = probe_subject(&layout, index);
            let predecessor = old.find(probe).map(|(shard, _)| &shard.health);
            // After an outage, a new primary hears the debts first as the old one would have.
            let follows_outage = match predecessor {
                Some(health) => health.breaker() != BreakerState::Closed,
                None => !is_starting,
            };
            let breaker = if follows_outage { Breaker::opened() } else { Breaker::default() };
            let last_answer = predecessor.and_then(|health| health.last_answer());
            let grace = if is_starting { self.grace() } else { Duration::ZERO };
            let shard = self.shard(address, Start { probe, breaker, last_answer, grace });
            *shard.probe.lock() = probe;
            shard
        };
        let shards = layout.primaries.iter().enumerate().map(shard).collect();
        self.shards.lock().retain(|address, _| layout.primaries.contains(address));
        if self.peer.is_none()
            && !matches!(old, Routes::Known(known, _) if known.primaries == layout.primaries)
        {
            let primaries: Vec<_> = layout.primaries.iter().map(Address::to_string).collect();
            tracing::info!(
                cluster = layout.is_cluster(),
                "counting in Redis at {}",
                primaries.join(", ")
            );
        }
        Routes::Known(layout, shards)
    }

    /// The shard at `address`, started if there is none.
    fn shard(self: &Arc<Self>, address: &Address, start: Start) -> Arc<Shard> {
        let spawn = || Arc::new(Shard::spawn(self, address.clone(), start));
        self.shards.lock().entry(address.clone()).or_insert_with(spawn).clone()
    }
}

/// A subject that belongs to the primary at `index`, and to no client.
fn probe_subject(layout: &Layout, index: usize) -> Subject {
    let candidate = |number: u32| {
        let mut subject = Subject([0; 12]);
        subject.0[..4].copy_from_slice(&number.to_be_bytes());
        subject
    };
    let mut candidates = (0..1 << 18).map(candidate);
    candidates
        .find(|subject| layout.owner(slot_of(*subject)) == Some(index))
        .unwrap_or(candidate(0))
}
