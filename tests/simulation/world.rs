//! A fleet of gateways, each running the production limiter, and the clients that call it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir::algorithm::{Algorithm, Period, Quota};
use weir::classify::{Charge, Subject};
use weir::limiter::{Distributed, Local, Outcome, TICK_INTERVAL};
use weir::region::Replicator;
use weir::rules::Limit;
use weir::store::Memory;

use crate::executor::{Executor, START};
use crate::network::{Cluster, Connections, Outage, Path};
use crate::record::Record;
use crate::server::Server;
use crate::traffic::{Phase, Spread};

pub type Gateway = Arc<Distributed<Connections>>;

#[derive(Clone, Copy)]
pub struct Size {
    pub gateways: usize,
    pub shards: usize,
    /// Beside each case's own clients: requests a second, over this many keys.
    pub crowd: (f64, u32),
    pub seed: u64,
}

pub struct World {
    pub executor: Arc<Executor>,
    pub clusters: Vec<Arc<Cluster>>,
    pub gateways: Arc<[Gateway]>,
    /// One for each gateway, if there are two regions.
    pub replicators: Vec<Arc<Replicator<Connections>>>,
    pub random: fastrand::Rng,
    clients: u32,
}

/// A client, whose record fills as the world runs.
#[derive(Clone)]
pub struct Client {
    pub charge: Charge,
    pub record: Arc<Mutex<Record>>,
}

pub fn home_path(loss: f64, outages: Vec<Outage>) -> Path {
    Path { delay: Duration::from_micros(100), timeout: Duration::from_millis(5), loss, outages }
}

pub fn limit(algorithm: Algorithm, amount: u64, period: Period, burst: Option<u64>) -> Limit {
    Limit::new(
        "plans",
        "limit",
        Quota::new(algorithm, amount, period, burst).expect("a valid quota"),
    )
}

impl World {
    pub fn new(size: Size, path: Path) -> Self {
        Self::build(size, path, None, false)
    }

    /// Its clients' counters are in a real Redis, and its gateways' clocks are up to 90 s apart.
    pub fn for_the_mix(size: Size, path: Path) -> Self {
        Self::build(size, path, None, true)
    }

    /// Half of the gateways are in each region.
    pub fn two_regions(size: Size, link: Path) -> Self {
        Self::build(size, home_path(0.0, Vec::new()), Some(link), false)
    }

    fn build(size: Size, path: Path, link: Option<Path>, is_for_the_mix: bool) -> Self {
        let (executor, mut random) = (Executor::new(), fastrand::Rng::with_seed(size.seed));
        let regions = if link.is_some() { 2 } else { 1 };
        let cluster = |_| {
            Cluster::new(
                &executor,
                size.shards,
                &path.outages,
                (link.is_some() || is_for_the_mix).then(Server::start),
            )
        };
        let clusters: Vec<_> = (0..regions).map(cluster).collect();
        let mut replicators = Vec::new();
        let gateway = |index| {
            let home = index * regions / size.gateways;
            let skew =
                Duration::from_millis(random.u64(..if is_for_the_mix { 90_000 } else { 2000 }));
            let first_tick = START + TICK_INTERVAL.mul_f64(random.f64());
            let mut connect = |region: usize, path: &Path| {
                Connections::new(&executor, &clusters[region], path.clone(), skew, &mut random)
            };
            let at_home = connect(home, &path);
            let gateway = Distributed::new(at_home.clone(), (size.gateways / regions) as u32);
            if let Some(link) = &link {
                let replicator = Replicator::new(at_home, connect(1 - home, link));
                gateway.replicate_with(replicator.clone());
                replicators.push(replicator);
            }
            let ticked = Arc::clone(&gateway);
            executor.repeat(first_tick, move || {
                ticked.tick();
                Some(TICK_INTERVAL)
            });
            gateway
        };
        let gateways = (0..size.gateways).map(gateway).collect();
        let mut world = Self { executor, clusters, gateways, replicators, random, clients: 0 };
        world.add_crowd(size.crowd);
        world
    }

    pub fn client(&mut self, limit: &Limit, phases: impl IntoIterator<Item = Phase>) -> Client {
        self.client_where(|_| true, limit, phases)
    }

    /// A client whose key is on a shard that `is_wanted`.
    pub fn client_where(
        &mut self,
        is_wanted: impl Fn(usize) -> bool,
        limit: &Limit,
        phases: impl IntoIterator<Item = Phase>,
    ) -> Client {
        let subject = loop {
            self.clients += 1;
            let subject = Subject::of(&[b"client", &self.clients.to_be_bytes()]);
            if is_wanted(self.clusters[0].shard_of(subject)) {
                break subject;
            }
        };
        self.clusters.iter().for_each(|cluster| cluster.watch(subject));
        let charge = Charge { limit: Arc::new(limit.clone()), subject, cost: 1 };
        let client = Client { charge, record: Arc::new(Record::new(limit.quota).into()) };
        let exact = Arc::new(Local::on(Memory::with_budget(2 << 20)));
        for phase in phases {
            let (executor, gateways, mut random) =
                (Arc::clone(&self.executor), Arc::clone(&self.gateways), self.random.fork());
            let (client, exact) = (client.clone(), Arc::clone(&exact));
            let mut sent = 0;
            self.executor.repeat(START + phase.during.start, move || {
                for _ in 0..phase.at_once {
                    let charge = Charge {
                        cost: phase.costs[sent % phase.costs.len()],
                        ..client.charge.clone()
                    };
                    if exact.allow(std::slice::from_ref(&charge), executor.now()).is_allowed() {
                        client.record.lock().exact += charge.cost;
                    }
                    let gateway =
                        phase.spread.pick(gateways.len(), sent, executor.elapsed(), &mut random);
                    executor.spawn(request(
                        Arc::clone(&executor),
                        Arc::clone(&gateways[gateway]),
                        charge,
                        Arc::clone(&client.record),
                    ));
                    sent += 1;
                }
                phase.pause(executor.elapsed(), &mut random)
            });
        }
        client
    }

    pub fn run_until(&self, seconds: f64) {
        self.executor.run_until(START + Duration::from_secs_f64(seconds));
    }

    /// Light clients, who compete with each case's own for the gateways' memory.
    fn add_crowd(&mut self, (rate, keys): (f64, u32)) {
        const STEP: Duration = Duration::from_millis(5);
        let limit = Arc::new(limit(Algorithm::Gcra, 1000, Period::MINUTE, Some(100)));
        let (executor, gateways, mut random) =
            (Arc::clone(&self.executor), Arc::clone(&self.gateways), self.random.fork());
        self.executor.repeat(START, move || {
            for _ in 0..(rate * STEP.as_secs_f64()) as u32 {
                let subject = Subject::of(&[b"crowd", &random.u32(..keys).to_be_bytes()]);
                let charge = Charge { limit: Arc::clone(&limit), subject, cost: 1 };
                let gateway =
                    Arc::clone(&gateways[Spread::Even.pick(gateways.len(), 0, STEP, &mut random)]);
                executor.spawn(async move { drop(gateway.allow(&[charge]).await) });
            }
            Some(STEP)
        });
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.executor.clear();
        self.gateways = Arc::new([]);
        self.replicators.clear();
        // Every gateway, task and event holds the executor.
        let is_freed = Arc::strong_count(&self.executor) == 1;
        assert!(is_freed || std::thread::panicking(), "part of a finished world lives on");
    }
}

async fn request(
    executor: Arc<Executor>,
    gateway: Gateway,
    charge: Charge,
    record: Arc<Mutex<Record>>,
) {
    let (sent, cost) = (executor.elapsed(), charge.cost);
    let verdict = gateway.allow(&[charge]).await;
    let (now, mut record) = (executor.elapsed(), record.lock());
    record.note_decision(verdict.source, sent, now);
    match verdict.outcome {
        Outcome::Allowed { delay } => record.admitted.push((now + delay, cost)),
        Outcome::Refused { .. } | Outcome::Unavailable { .. } => record.refused += 1,
    }
}
