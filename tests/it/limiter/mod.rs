//! The production limiter on real Redis, on a clock that each test moves, so that none can be late.

mod charging;
mod hot_keys;
mod laws;
mod memory;
mod outages;
mod regions;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use weir::algorithm::{Algorithm, Period, Quota};
use weir::classify::{Charge, Subject};
use weir::clock::Time;
use weir::limiter::{Distributed, Outcome, Remote, Source, TICK_INTERVAL, Verdict};
use weir::rules::Limit;
use weir::store::redis::script::{self, Load};
use weir::store::{Call, Failure, Op, Ops, Pending, Reach, Reply, Urgency};

use crate::support::{PATIENCE, READ, RedisServer};

type Gateway = Arc<Distributed<TestRemote>>;

struct World {
    now: Mutex<Time>,
    tasks: Mutex<Vec<BoxFuture<'static, ()>>>,
}

/// One region's Redis, and its gateways.
struct Fleet {
    world: Arc<World>,
    link: TestRemote,
    gateways: Vec<Gateway>,
    server: RedisServer,
}

#[derive(Clone)]
struct TestRemote {
    world: Arc<World>,
    connection: Arc<Mutex<redis::Connection>>,
    state: Arc<RemoteState>,
}

#[derive(Default)]
struct RemoteState {
    calls: AtomicUsize,
    is_down: AtomicBool,
    /// Calls run, and their replies are lost.
    is_mute: AtomicBool,
    failing_since: Mutex<Option<Time>>,
}

impl TestRemote {
    fn to(server: &RedisServer, world: &Arc<World>) -> Self {
        let connection = server.connection();
        // A script that never ends must fail its test, not hang it.
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        Self {
            world: Arc::clone(world),
            connection: Arc::new(connection.into()),
            state: Arc::default(),
        }
    }

    fn run(&self, call: Call) -> Reply {
        let calls = [call];
        let value = script::command_at(&calls, Load::WithSource, self.now())
            .query(&mut self.connection.lock());
        script::replies(&calls, value.unwrap()).unwrap().remove(0)
    }
}

impl Remote for TestRemote {
    fn now(&self) -> Time {
        self.world.now()
    }

    fn clock_offset(&self) -> Option<i64> {
        (self.state.calls.load(Relaxed) > 0).then_some(0)
    }

    fn submit(&self, call: Call) -> Pending {
        let failure = |may_have_run| {
            let since = *self.state.failing_since.lock().get_or_insert(self.now());
            Failure { may_have_run, since }
        };
        let outcome = if self.state.is_down.load(Relaxed) {
            Err(failure(false))
        } else {
            self.state.calls.fetch_add(1, Relaxed);
            let reply = self.run(call);
            if self.state.is_mute.load(Relaxed) { Err(failure(true)) } else { Ok(reply) }
        };
        if outcome.is_ok() {
            *self.state.failing_since.lock() = None;
        }
        // A reply takes one round of polling, so that requests made together do overlap.
        let (sender, pending) = Pending::channel();
        self.spawn(async { sender.send(outcome) });
        pending
    }

    fn accepts_background_calls(&self, _: Subject) -> bool {
        !self.state.is_down.load(Relaxed)
    }

    fn first_elsewhere(&self, _: Subject, _: impl Iterator<Item = Subject>) -> Option<Subject> {
        None
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.world.tasks.lock().push(task.boxed());
    }
}

impl World {
    fn new() -> Arc<Self> {
        Arc::new(Self { now: Time::from_secs(1_800_000_000).into(), tasks: Mutex::default() })
    }

    /// Runs `future` and every background task to their ends.
    fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, mut output) = (std::pin::pin!(future), None);
        let context = &mut Context::from_waker(Waker::noop());
        loop {
            if output.is_none()
                && let Poll::Ready(ready) = future.as_mut().poll(context)
            {
                output = Some(ready);
            }
            let mut tasks = std::mem::take(&mut *self.tasks.lock());
            tasks.retain_mut(|task| task.as_mut().poll(context).is_pending());
            let mut waiting = self.tasks.lock();
            waiting.append(&mut tasks);
            if let Some(output) = output.take_if(|_| waiting.is_empty()) {
                return output;
            }
        }
    }

    fn pass(&self, seconds: f64, gateways: &[Gateway]) {
        let end = self.now() + Duration::from_secs_f64(seconds);
        while self.now() < end {
            let step = TICK_INTERVAL.as_micros() as i64;
            let next_tick = Time::from_micros((self.now().micros() / step + 1) * step);
            *self.now.lock() = end.min(next_tick);
            if next_tick <= end {
                self.run(async { gateways.iter().for_each(Distributed::tick) });
            }
        }
    }

    fn now(&self) -> Time {
        *self.now.lock()
    }
}

impl Fleet {
    fn of(size: u32) -> Self {
        Self::within(&World::new(), size)
    }

    fn within(world: &Arc<World>, size: u32) -> Self {
        let server = RedisServer::start();
        let link = TestRemote::to(&server, world);
        let gateways = (0..size).map(|_| Distributed::new(link.clone(), size)).collect();
        Self { world: Arc::clone(world), link, gateways, server }
    }

    fn allow(&self, gateway: usize, charges: &[Charge]) -> Verdict {
        self.world.run(self.gateways[gateway].allow(charges))
    }

    fn finish(&self, gateway: usize, charges: &[Charge], verdict: &Verdict, cost: u64) {
        for (index, charge) in charges.iter().enumerate() {
            if let Some(at) = verdict.receipt(index) {
                self.world.run(async { self.gateways[gateway].settle(charge, at, cost) });
            }
        }
    }

    /// How many of `count` requests pass, sent one after another to one gateway.
    fn passed(&self, gateway: usize, charges: &[Charge], count: usize) -> usize {
        (0..count).filter(|_| self.allow(gateway, charges).is_allowed()).count()
    }

    /// The same, sent all at once and spread over the gateways.
    fn passed_at_once(&self, charges: &[Charge], count: usize) -> usize {
        let requests =
            self.gateways.iter().cycle().take(count).map(|gateway| gateway.allow(charges));
        self.world.run(join_all(requests)).iter().filter(|verdict| verdict.is_allowed()).count()
    }

    fn pass(&self, seconds: f64) {
        self.world.pass(seconds, &self.gateways);
    }

    /// What Redis shows as spent.
    fn used(&self, Charge { limit, subject, .. }: &Charge) -> u64 {
        let op = Op { limit: limit.id, quota: limit.quota, action: READ, reach: Reach::ThisRegion };
        let call = Call { subject: *subject, ops: Ops::one(op), urgency: Urgency::Background };
        limit.quota.capacity() - self.link.run(call).readings[0].remaining
    }

    fn calls(&self) -> usize {
        self.link.state.calls.load(Relaxed)
    }

    fn set_down(&self, is_down: bool) {
        self.link.state.is_down.store(is_down, Relaxed);
    }
}

fn limit(algorithm: Algorithm, amount: u64, period: Period, burst: Option<u64>) -> Limit {
    Limit::new("plans", "limit", Quota::new(algorithm, amount, period, burst).unwrap())
}

fn per_minute(amount: u64) -> Limit {
    limit(Algorithm::RollingWindow, amount, Period::MINUTE, None)
}

fn slots(count: u64) -> Limit {
    limit(Algorithm::Concurrency, count, Period::MINUTE, None)
}

fn charge(who: &str, limit: Limit, cost: u64) -> Charge {
    Charge { limit: limit.into(), subject: Subject::of(&[who.as_bytes()]), cost }
}

fn retry_after(verdict: &Verdict) -> f64 {
    let Outcome::Refused { retry_after } = verdict.outcome else { panic!("{verdict:?}") };
    retry_after.as_secs_f64()
}
