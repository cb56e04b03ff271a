//! A model of Redis and the way to it: the memory store behind seeded delay, loss and outages,
//! with the gateway's own breaker in front of each shard.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use weir::classify::Subject;
use weir::clock::Time;
use weir::limiter::Remote;
use weir::store::redis::{Breaker, BreakerState, call_timeout, slot_of};
use weir::store::{Call, Failure, Memory, Pending, Reply, Urgency};

use crate::executor::{Executor, START};
use crate::server::Server;

const SHARD_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Takes calls, and runs them when it thaws.
    Frozen,
    /// Refuses connections, and comes back empty.
    Killed,
    /// Refuses connections, and comes back with its data.
    Stopped,
    Slow(Duration),
    /// Loses all that is sent to it.
    Cut,
}

#[derive(Clone)]
pub struct Outage {
    pub fault: Fault,
    pub shards: Range<usize>,
    pub during: Range<Duration>,
}

/// How gateways reach a cluster.
#[derive(Clone)]
pub struct Path {
    /// Each way, at the least. Up to a quarter of a millisecond is added at random.
    pub delay: Duration,
    pub timeout: Duration,
    /// The chance that a call, or its reply, is lost.
    pub loss: f64,
    pub outages: Vec<Outage>,
}

pub struct Cluster {
    shards: Vec<RwLock<Memory>>,
    /// If there is one, it runs the calls of the subjects being watched.
    server: Mutex<Option<Server>>,
    /// For the subjects being watched: calls in each second.
    calls: Mutex<HashMap<Subject, Vec<u32>>>,
}

/// One gateway's connections to one cluster.
#[derive(Clone)]
pub struct Connections(Arc<Inner>);

struct Inner {
    executor: Arc<Executor>,
    cluster: Arc<Cluster>,
    path: Path,
    /// How far ahead the gateway's clock is.
    skew: Duration,
    links: Vec<Mutex<Link>>,
}

struct Link {
    breaker: Breaker,
    random: fastrand::Rng,
    /// TCP keeps calls, and replies, in order.
    last_arrival: Time,
    last_reply: Time,
    failing_since: Option<Time>,
}

impl Cluster {
    pub fn new(
        executor: &Executor,
        shards: usize,
        outages: &[Outage],
        server: Option<Server>,
    ) -> Arc<Self> {
        let empty = || Memory::with_budget(SHARD_BYTES);
        let cluster = Arc::new(Self {
            shards: (0..shards).map(|_| empty().into()).collect(),
            server: server.into(),
            calls: Mutex::default(),
        });
        for Outage { shards, during, .. } in
            outages.iter().filter(|outage| outage.fault == Fault::Killed).cloned()
        {
            let cluster = Arc::clone(&cluster);
            executor.at(START + during.end, move || {
                shards.for_each(|shard| *cluster.shards[shard].write() = empty())
            });
        }
        cluster
    }

    pub fn shard_of(&self, subject: Subject) -> usize {
        usize::from(slot_of(subject)) * self.shards.len() / 16384
    }

    pub fn watch(&self, subject: Subject) {
        self.calls.lock().insert(subject, Vec::new());
    }

    pub fn calls_by_second(&self, subject: Subject) -> Vec<u32> {
        self.calls.lock()[&subject].clone()
    }

    pub fn run(&self, call: &Call, now: Time) -> Reply {
        if let Some(seconds) = self.calls.lock().get_mut(&call.subject) {
            let second = now.since(START).as_secs() as usize;
            seconds.resize(seconds.len().max(second + 1), 0);
            seconds[second] += 1;
            if let Some(server) = &mut *self.server.lock() {
                return server.run(call, now);
            }
        }
        self.shards[self.shard_of(call.subject)].read().run(call, now)
    }
}

impl Connections {
    pub fn new(
        executor: &Arc<Executor>,
        cluster: &Arc<Cluster>,
        path: Path,
        skew: Duration,
        random: &mut fastrand::Rng,
    ) -> Self {
        let link = |_| {
            Mutex::new(Link {
                breaker: Breaker::default(),
                random: random.fork(),
                last_arrival: START,
                last_reply: START,
                failing_since: None,
            })
        };
        let links = (0..cluster.shards.len()).map(link).collect();
        let this = Self(Arc::new(Inner {
            executor: Arc::clone(executor),
            cluster: Arc::clone(cluster),
            path,
            skew,
            links,
        }));
        let prober = this.clone();
        executor.repeat(START + Breaker::PROBE_INTERVAL.mul_f64(random.f64()), move || {
            prober.probe();
            Some(Breaker::PROBE_INTERVAL)
        });
        this
    }

    fn probe(&self) {
        let now = self.0.executor.now();
        for (shard, link) in self.0.links.iter().enumerate() {
            let mut link = link.lock();
            match self.outage(shard) {
                Some(_) if link.breaker.has_failures() => link.breaker.failed(now),
                Some(_) => {}
                None => link.succeed(now),
            }
        }
    }

    fn outage(&self, shard: usize) -> Option<&Outage> {
        let elapsed = self.0.executor.elapsed();
        self.0
            .path
            .outages
            .iter()
            .find(|outage| outage.shards.contains(&shard) && outage.during.contains(&elapsed))
    }

    /// When a call sent now reaches its shard, and when its reply comes back, if they do.
    fn journey(&self, shard: usize, link: &mut Link) -> (Option<Time>, Option<Time>) {
        let Inner { executor, path, .. } = &*self.0;
        let mut leg = || path.delay + Duration::from_micros(link.random.u64(..250));
        let (mut there, mut back) = (executor.now() + leg(), leg());
        match self.outage(shard) {
            Some(Outage { fault: Fault::Frozen, during, .. }) => {
                there = there.max(START + during.end)
            }
            Some(Outage { fault: Fault::Slow(delay), .. }) => back += *delay,
            Some(_) => return (None, None),
            None if link.random.f64() < path.loss => {
                return (link.random.bool().then_some(there), None);
            }
            None => {}
        }
        link.last_arrival = link.last_arrival.max(there);
        link.last_reply = link.last_reply.max(link.last_arrival + back);
        (Some(link.last_arrival), Some(link.last_reply))
    }

    /// Notes a failed call, as the gateway's own shard task would.
    fn fail(&self, shard: usize, may_have_run: bool) -> Failure {
        let (now, mut link) = (self.0.executor.now(), self.0.links[shard].lock());
        if may_have_run {
            link.breaker.failed(now);
        }
        Failure { may_have_run, since: *link.failing_since.get_or_insert(now) + self.0.skew }
    }

    fn note_reply(&self, shard: usize, urgency: Urgency) {
        if urgency == Urgency::Request {
            self.0.links[shard].lock().succeed(self.0.executor.now());
        }
    }
}

impl Link {
    fn succeed(&mut self, now: Time) {
        self.breaker.succeeded(now);
        self.failing_since.take_if(|_| self.breaker.state(now) == BreakerState::Closed);
    }
}

impl Remote for Connections {
    fn now(&self) -> Time {
        self.0.executor.now() + self.0.skew
    }

    fn clock_offset(&self) -> Option<i64> {
        Some(-(self.0.skew.as_micros() as i64))
    }

    fn submit(&self, call: Call) -> Pending {
        let Inner { executor, cluster, path, links, .. } = &*self.0;
        let (now, shard, urgency) = (executor.now(), cluster.shard_of(call.subject), call.urgency);
        let (sender, pending) = Pending::channel();

        let mut link = links[shard].lock();
        let is_refused = self
            .outage(shard)
            .is_some_and(|outage| matches!(outage.fault, Fault::Killed | Fault::Stopped));
        if is_refused {
            link.breaker.failed(now);
        }
        if is_refused || !link.breaker.state(now).admits(urgency) {
            drop(link);
            sender.send(Err(self.fail(shard, false)));
            return pending;
        }
        let deadline = now + call_timeout(urgency, path.timeout);
        let (arrives, returns) = self.journey(shard, &mut link);
        let is_in_time = returns.is_some_and(|returns| returns <= deadline);
        // The deadline swaps the sender for that of the late reply.
        let sender = Arc::new(Mutex::new(Some(sender)));
        if !is_in_time {
            let (this, sender) = (self.clone(), Arc::clone(&sender));
            executor.at(deadline, move || {
                let mut sender = sender.lock();
                *sender = sender.take().map(|sender| sender.time_out(this.fail(shard, true)));
            });
        }
        let (this, cluster) = (self.clone(), Arc::clone(cluster));
        let Some(arrives) = arrives else { return pending };
        executor.at(arrives, move || {
            let reply = cluster.run(&call, arrives);
            let Some(returns) = returns else { return };
            Arc::clone(&this.0.executor).at(returns, move || {
                if is_in_time {
                    this.note_reply(shard, urgency);
                }
                sender.lock().take().expect("a call has one reply").send(Ok(reply));
            });
        });
        pending
    }

    fn first_elsewhere(
        &self,
        subject: Subject,
        mut candidates: impl Iterator<Item = Subject>,
    ) -> Option<Subject> {
        let Inner { executor, cluster, links, .. } = &*self.0;
        let own = cluster.shard_of(subject);
        let is_usable = |shard: usize| {
            shard != own
                && links[shard].lock().breaker.state(executor.now()) == BreakerState::Closed
        };
        (0..links.len()).find(|shard| is_usable(*shard))?;
        candidates.find(|candidate| is_usable(cluster.shard_of(*candidate)))
    }

    fn accepts_background_calls(&self, subject: Subject) -> bool {
        let link = self.0.links[self.0.cluster.shard_of(subject)].lock();
        match link.breaker.state(self.0.executor.now()) {
            BreakerState::Closed => link.failing_since.is_none(),
            state => state == BreakerState::Recovering,
        }
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.executor.spawn(task);
    }
}
