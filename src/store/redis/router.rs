//! Sends each call to its shard, and keeps the set of shards in step with Redis.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::discovery::Discovery;
use super::queued_call::{QueuedCall, slot_of};
use super::shard::{Redirected, Shard, ShardContext, ShardStart};
use super::topology::Topology;
use super::{Breaker, BreakerState, RedisError, RedisLog};
use crate::classify::Subject;
use crate::clock::{self, Time};
use crate::config::settings::Address;
use crate::store::Failure;

/// How long the first calls wait for the topology, and then again for their shard's connection.
const STARTUP_WAIT: Duration = Duration::from_millis(500);

/// The least time between two refreshes of the topology.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(200);

/// How long discovery must fail before that is reported. A shard that is down has opened its breaker
/// and said so by then.
const DISCOVERY_GRACE: Duration = Duration::from_secs(2);

/// Refreshes of the topology that have failed in a row.
struct FailedRefreshes {
    since: Time,
    is_logged: bool,
}

enum RoutingTable {
    /// Redis has not been asked yet, and calls wait.
    Starting(mpsc::UnboundedSender<QueuedCall>),
    /// Redis has never answered.
    Unknown,
    /// With one shard for each primary.
    Known(Arc<Topology>, Vec<Arc<Shard>>),
}

impl RoutingTable {
    /// A subject's shard, and the slot by which its calls are grouped.
    fn find(&self, subject: Subject) -> Option<(&Shard, u16)> {
        let Self::Known(topology, shards) = self else { return None };
        let slot = if topology.is_cluster() { slot_of(subject) } else { 0 };
        Some((&shards[topology.owner(slot)?], slot))
    }
}

pub struct ShardRouter {
    pub context: Arc<ShardContext>,
    /// The last refresh of the topology failed.
    pub discovery_is_failing: AtomicBool,
    /// When `routes` last changed, which is since when a slot with no owner has had none.
    routed_at: Mutex<Time>,
    routes: ArcSwap<RoutingTable>,
    /// The shards of `routes`, and any that a redirect has named since.
    shards: Mutex<HashMap<Address, Arc<Shard>>>,
    /// Kept here until `run` takes them.
    queues: Mutex<Option<RouterQueues>>,
}

struct RouterQueues {
    /// Calls made before the topology was first known.
    early: mpsc::UnboundedReceiver<QueuedCall>,
    redirected: mpsc::UnboundedReceiver<Redirected>,
}

impl ShardRouter {
    pub fn new(discovery: Arc<Discovery>, timeout: Option<Duration>, log: RedisLog) -> Self {
        let (starting, early) = mpsc::unbounded_channel();
        let (redirects, redirected) = mpsc::unbounded_channel();
        Self {
            context: Arc::new(ShardContext::new(discovery, timeout, log, redirects)),
            routes: ArcSwap::from_pointee(RoutingTable::Starting(starting)),
            discovery_is_failing: AtomicBool::new(false),
            routed_at: Mutex::new(clock::now()),
            shards: Mutex::default(),
            queues: Mutex::new(Some(RouterQueues { early, redirected })),
        }
    }

    fn startup_wait(&self) -> Duration {
        STARTUP_WAIT.max(self.context.timeout.unwrap_or_default())
    }

    pub fn submit(&self, mut queued: QueuedCall) {
        let routes = self.routes.load();
        if let Some((shard, slot)) = routes.find(queued.call.subject) {
            queued.responder.slot = slot;
            shard.submit(queued);
        } else if let RoutingTable::Starting(early) = &**routes {
            // Fails only once `run` has been dropped, and then so does the call.
            let _ = early.send(queued);
        } else {
            queued
                .responder
                .outcome
                .send(Err(Failure { may_have_run: false, since: *self.routed_at.lock() }));
            self.context.request_refresh();
        }
    }

    pub fn accepts_background_calls(&self, subject: Subject) -> bool {
        let routes = self.routes.load();
        match routes.find(subject) {
            // Debts wait from the first failure on, since one that times out cannot be sent again.
            Some((Shard { health, .. }, _)) => match health.breaker() {
                BreakerState::Closed => health.failing_since().is_none(),
                state => state == BreakerState::Recovering,
            },
            None => matches!(**routes, RoutingTable::Starting(_)),
        }
    }

    pub fn first_elsewhere(
        &self,
        subject: Subject,
        mut candidates: impl Iterator<Item = Subject>,
    ) -> Option<Subject> {
        let routes = self.routes.load();
        let RoutingTable::Known(_, shards) = &**routes else { return None };
        let own = routes.find(subject).map(|(shard, _)| &shard.address);
        let is_usable = |shard: &Shard| {
            Some(&shard.address) != own && shard.health.breaker() == BreakerState::Closed
        };
        // Each candidate costs a digest, so none is tried if none could do.
        shards.iter().find(|shard| is_usable(shard))?;
        candidates.find(|it| routes.find(*it).is_some_and(|(shard, _)| is_usable(shard)))
    }

    pub fn shards(&self) -> Vec<Arc<Shard>> {
        self.known().map_or_else(Vec::new, |(_, shards)| shards)
    }

    /// The topology in use, and a shard for each of its primaries.
    pub fn known(&self) -> Option<(Arc<Topology>, Vec<Arc<Shard>>)> {
        match &**self.routes.load() {
            RoutingTable::Known(topology, shards) => Some((topology.clone(), shards.clone())),
            _ => None,
        }
    }

    pub async fn run(&self) {
        let Some(RouterQueues { early, redirected }) = self.queues.lock().take() else { return };
        tokio::join!(self.follow_topology(early), self.forward_redirected(redirected));
    }

    async fn forward_redirected(&self, mut redirected: mpsc::UnboundedReceiver<Redirected>) {
        while let Some(Redirected { queued, to }) = redirected.recv().await {
            let (probe, breaker) = (queued.call.subject, Breaker::default());
            let start = ShardStart { probe, breaker, failing_since: None, grace: Duration::ZERO };
            self.shard(&to, start).submit(queued);
        }
    }

    async fn follow_topology(&self, mut early: mpsc::UnboundedReceiver<QueuedCall>) {
        let discovery = &self.context.discovery;
        let mut failed = None;
        let first = discovery.refresh_within(self.startup_wait()).await;
        let routes = self.routes_from(first, &mut failed).unwrap_or(RoutingTable::Unknown);
        // Early calls are submitted first, to keep their order. Only those made during the swap of
        // the table can be overtaken.
        let waiting: Vec<_> = std::iter::from_fn(|| early.try_recv().ok()).collect();
        self.routes.store(Arc::new(routes));
        waiting.into_iter().for_each(|queued| self.submit(queued));
        while let Some(queued) = early.recv().await {
            self.submit(queued);
        }
        loop {
            sleep(MIN_REFRESH_INTERVAL).await;
            if failed.is_none() {
                let interval = discovery.refresh_interval().mul_f64(0.75 + fastrand::f64() / 2.0);
                let _ = timeout(interval, self.context.refresh_requested()).await;
            }
            if let Some(routes) = self.routes_from(discovery.refresh().await, &mut failed) {
                self.routes.store(Arc::new(routes));
            }
        }
    }

    /// New routes, if the answer calls for them.
    fn routes_from(
        &self,
        answer: Result<Arc<Topology>, RedisError>,
        failed: &mut Option<FailedRefreshes>,
    ) -> Option<RoutingTable> {
        self.discovery_is_failing.store(answer.is_err(), Relaxed);
        let topology = answer.inspect_err(|error| self.log_failed_refresh(error, failed)).ok()?;
        let was_logged = failed.take().is_some_and(|failed| failed.is_logged);
        match &**self.routes.load() {
            RoutingTable::Known(known, _) if topology == *known => {
                if was_logged {
                    self.context.log.discovery_recovered();
                }
                self.shards.lock().retain(|address, _| topology.primaries.contains(address));
                None
            }
            old => Some(self.routes_for(topology, old)),
        }
    }

    /// Logs once for each run of failures, unless the shards' own lines say the same.
    fn log_failed_refresh(&self, error: &RedisError, failed: &mut Option<FailedRefreshes>) {
        let now = clock::now();
        let failed = failed.get_or_insert(FailedRefreshes { since: now, is_logged: false });
        if failed.is_logged {
            return;
        }
        let shards = self.shards();
        let is_news = matches!(error, RedisError::NoSentinel { .. })
            || shards.iter().any(|shard| shard.health.breaker() == BreakerState::Closed);
        if shards.is_empty() {
            self.context.log.never_reached(error);
            failed.is_logged = true;
        } else if is_news && now.since(failed.since) >= DISCOVERY_GRACE {
            self.context.log.discovery_failing(error);
            failed.is_logged = true;
        }
    }

    fn routes_for(&self, topology: Arc<Topology>, old: &RoutingTable) -> RoutingTable {
        if topology.is_proxy {
            self.context.one_subject_per_command.store(true, Relaxed);
        }
        let routed_at = std::mem::replace(&mut *self.routed_at.lock(), clock::now());
        let is_starting = matches!(old, RoutingTable::Starting(_));
        let shard = |(index, address)| {
            let probe = probe_subject(&topology, index);
            let predecessor = old.find(probe).map(|(shard, _)| &shard.health);
            // A primary that takes over in an outage starts with its breaker open. It then goes
            // through `Recovering`, so that usage admitted meanwhile is charged before new requests.
            let follows_outage = match predecessor {
                Some(health) => health.breaker() != BreakerState::Closed,
                None => !is_starting,
            };
            let breaker = if follows_outage { Breaker::opened() } else { Breaker::default() };
            let failing_since = predecessor.map_or(Some(routed_at), |it| it.failing_since());
            let failing_since = failing_since.filter(|_| follows_outage);
            let grace = if is_starting { self.startup_wait() } else { Duration::ZERO };
            let shard = self.shard(address, ShardStart { probe, breaker, failing_since, grace });
            *shard.probe.lock() = probe;
            shard
        };
        let shards = topology.primaries.iter().enumerate().map(shard).collect();
        self.shards.lock().retain(|address, _| topology.primaries.contains(address));
        if !matches!(old, RoutingTable::Known(known, _) if known.primaries == topology.primaries) {
            self.context.log.new_primaries(&topology);
        }
        RoutingTable::Known(topology, shards)
    }

    /// The shard at `address`, started if there is none.
    fn shard(&self, address: &Address, start: ShardStart) -> Arc<Shard> {
        let spawn = || Arc::new(Shard::spawn(self.context.clone(), address.clone(), start));
        self.shards.lock().entry(address.clone()).or_insert_with(spawn).clone()
    }
}

/// A subject that belongs to the primary at `index`, and to no client.
pub fn probe_subject(topology: &Topology, index: usize) -> Subject {
    let candidate = |number: u32| {
        let mut subject = Subject([0; 12]);
        subject.0[..4].copy_from_slice(&number.to_be_bytes());
        subject
    };
    let mut candidates = (0..1 << 18).map(candidate);
    candidates
        .find(|subject| topology.owner(slot_of(*subject)) == Some(index))
        .unwrap_or(candidate(0))
}
