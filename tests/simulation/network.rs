//! A model of Redis and the way to it: the memory store behind seeded delay, loss and outages,
//! with the gateway's own breaker in front of each shard.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Map;
use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot::{self, Receiver, error::RecvError};
use weir::classify::Subject;
use weir::clock::Time;
use weir::limiter::Remote;
use weir::store::redis::{Breaker, call_timeout, slot_of};
use weir::store::{Call, Failure, Memory, Reply, Urgency};

use crate::executor::{Executor, START};
use crate::server::Server;

type Answer = Result<Reply, Failure>;

const SHARD_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Takes calls, and runs them when it thaws.
    Frozen,
    /// Refuses connections, and comes back empty.
    Killed,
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
    last_answer: Option<Time>,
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
                last_answer: Some(START),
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
            let breaker = &mut link.lock().breaker;
            match self.outage(shard) {
                _ if !breaker.wants_probe() => {}
                Some(_) => breaker.failed(now),
                None => breaker.succeeded(now),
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

    fn failure(&self, shard: usize, may_have_run: bool) -> Answer {
        let last_answer = self.0.links[shard].lock().last_answer.map(|time| time + self.0.skew);
        Err(Failure { may_have_run, last_answer })
    }

    fn deliver(&self, shard: usize, urgency: Urgency, reply: Option<Reply>) -> Answer {
        let now = self.0.executor.now();
        let Some(reply) = reply else {
            self.0.links[shard].lock().breaker.failed(now);
            return self.failure(shard, true);
        };
        let mut link = self.0.links[shard].lock();
        link.last_answer = Some(now);
        if urgency == Urgency::Request {
            link.breaker.succeeded(now);
        }
        Ok(reply)
    }
}

impl Remote for Connections {
    type Pending = Map<Receiver<Answer>, fn(Result<Answer, RecvError>) -> Answer>;

    fn now(&self) -> Time {
        self.0.executor.now() + self.0.skew
    }

    fn submit(&self, call: Call) -> Self::Pending {
        let Inner { executor, cluster, path, links, .. } = &*self.0;
        let (now, shard, urgency) = (executor.now(), cluster.shard_of(call.subject), call.urgency);
        let (sender, receiver) = oneshot::channel();
        let pending: Self::Pending = receiver.map(|answer| answer.expect("every call is answered"));

        let mut link = links[shard].lock();
        let is_refused = self.outage(shard).is_some_and(|outage| outage.fault == Fault::Killed);
        if is_refused {
            link.breaker.failed(now);
        }
        if is_refused || !link.breaker.state(now).admits(urgency) {
            drop(link);
            sender.send(self.failure(shard, false)).ok();
            return pending;
        }
        let deadline = now + call_timeout(urgency, path.timeout);
        let (arrives, returns) = self.journey(shard, &mut link);
        let (this, cluster) = (self.clone(), Arc::clone(cluster));
        match (arrives, returns.filter(|time| *time <= deadline)) {
            (Some(arrives), Some(returns)) => executor.at(arrives, move || {
                let reply = cluster.run(&call, arrives);
                let executor = Arc::clone(&this.0.executor);
                executor.at(returns, move || {
                    drop(sender.send(this.deliver(shard, urgency, Some(reply))))
                });
            }),
            (arrives, _) => {
                if let Some(arrives) = arrives {
                    executor.at(arrives, move || drop(cluster.run(&call, arrives)));
                }
                executor
                    .at(deadline, move || drop(sender.send(this.deliver(shard, urgency, None))));
            }
        }
        pending
    }

    fn is_available(&self, subject: Subject) -> bool {
        let link = self.0.links[self.0.cluster.shard_of(subject)].lock();
        link.breaker.state(self.0.executor.now()).admits(Urgency::Background)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.executor.spawn(task);
    }
}
