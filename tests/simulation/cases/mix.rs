//! The features together: several limits and subjects a request, mixed costs, refunds, settled costs,
//! counted refusals, a shadow, slots, reloads, faults and skewed clocks.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir::algorithm::{Algorithm, Period, Quota};
use weir::classify::{Charge, Subject};
use weir::limiter::Outcome;
use weir::rules::Limit;
use weir::store::{Action, Call, Mode, Op, Ops, Reach, Urgency};

use super::Scale;
use crate::executor::{Executor, START};
use crate::network::{Fault, Outage};
use crate::record::Record;
use crate::report::{Figures, Row, at_most, only};
use crate::traffic::{Spread, flood, seconds};
use crate::world::{Gateway, Size, World, home_path};

// The places of the limits in a request's charges.
const RATE: usize = 0;
const MONTH: usize = 1;
const SHADOW: usize = 2;
const TRIES: usize = 3;
const SLOTS: usize = 4;
const POOL: usize = 5;

/// A reload doubles the month.
fn limits(is_reloaded: bool) -> [Arc<Limit>; 6] {
    let ten_seconds = Period::Seconds(10.try_into().expect("not zero"));
    let named = |name, algorithm, amount, period| {
        Limit::new("", name, Quota::new(algorithm, amount, period, None).expect("a valid quota"))
    };
    let month = 10_000_000 << u32::from(is_reloaded);
    [
        named("rate", Algorithm::RollingWindow, 5000, ten_seconds),
        named("month", Algorithm::FixedWindow, month, Period::Month),
        Limit { shadow: true, ..named("shadow", Algorithm::FixedWindow, 3000, Period::DAY) },
        Limit {
            count_refused: true,
            ..named("tries", Algorithm::FixedWindow, 90_000, Period::DAY)
        },
        named("slots", Algorithm::Concurrency, 40, ten_seconds),
        named("pool", Algorithm::Gcra, 1_000_000, ten_seconds),
    ]
    .map(Arc::new)
}

/// What one client was served, counted from the outcomes alone.
struct Served {
    /// Under the short limit: the requests that were not refunded.
    record: Record,
    cost: u64,
    tries: u64,
}

pub fn every_feature(size: Size, scale: Scale) -> Vec<Row> {
    let (clients, end) = if scale == Scale::Full { (24, 150.0) } else { (5, 24.0) };
    let faults = [Fault::Frozen, Fault::Stopped, Fault::Slow(Duration::from_millis(1500))];
    let outage = |number: usize| {
        let (shard, start) = (number % size.shards, 2.0 + 7.0 * number as f64);
        Outage {
            fault: faults[number % 3],
            shards: shard..shard + 1,
            during: seconds(start..start + 4.0),
        }
    };
    let outages = (0..(end / 7.0) as usize).map(outage).collect();
    let mut world = World::for_the_mix(size, home_path(0.0, outages));
    let pool = Subject::of(&[b"pool"]);
    let clients: Vec<_> =
        (0..clients).map(|number| start_client(&mut world, number, pool, end)).collect();
    world.run_until(end + 8.0);

    let limits = limits(true);
    let drift = |index: usize, served: fn(&Served) -> u64| -> Figures {
        let of = |(subject, client): &(Subject, Arc<Mutex<Served>>)| {
            let drift = held(&world, *subject, &limits[index]).abs_diff(served(&client.lock()));
            (drift as f64, limits[index].name.to_string())
        };
        clients.iter().map(of).collect()
    };
    let counts =
        [drift(MONTH, |it| it.cost), drift(SHADOW, |it| it.cost), drift(TRIES, |it| it.tries)];
    let worst = clients.iter().map(|(_, it)| 100.0 * it.lock().record.of_the_stand_in_bound());
    let case = |what| format!("Every feature at once, with shards failing in turn: {what}");
    vec![
        at_most(&case("a long count's distance from what was served"), 0.0, "", counts.concat()),
        at_most(&case("slots still held at the end"), 0.0, "", drift(SLOTS, |_| 0)),
        at_most(
            &case("worst period, of 1.5 x the limit in whole requests"),
            100.0,
            "%",
            worst.flat_map(only).collect(),
        ),
    ]
}

fn start_client(
    world: &mut World,
    number: u8,
    pool: Subject,
    end: f64,
) -> (Subject, Arc<Mutex<Served>>) {
    let subject = Subject::of(&[b"mixed", &[number]]);
    world.clusters[0].watch(subject);
    let (spread, rate, costs): (_, _, &[u64]) = match number % 3 {
        0 => (Spread::Pinned(2), 150.0, &[1, 1, 1, 10]),
        1 => (Spread::Even, 15.0, &[1, 25, 200]),
        _ => (Spread::Moving, 60.0, &[1, 50]),
    };
    let (phase, rules) = (flood(0.0..end, rate), [false, true].map(limits));
    let record = Record::new(rules[0][RATE].quota);
    let served = Arc::new(Mutex::new(Served { record, cost: 0, tries: 0 }));
    let (executor, gateways) = (Arc::clone(&world.executor), Arc::clone(&world.gateways));
    let (mut random, client) = (world.random.fork(), Arc::clone(&served));
    world.executor.repeat(START, move || {
        let (elapsed, cost) = (executor.elapsed(), costs[random.usize(..costs.len())]);
        let charges =
            rules[elapsed.as_secs() as usize / 5 % 2].iter().enumerate().map(|(index, limit)| {
                Charge {
                    limit: Arc::clone(limit),
                    subject: if index == POOL { pool } else { subject },
                    cost: if matches!(index, TRIES | SLOTS) { 1 } else { cost },
                }
            });
        let request = Request {
            gateway: Arc::clone(
                &gateways[spread.pick(gateways.len(), random.usize(..), elapsed, &mut random)],
            ),
            charges: charges.collect(),
            lasts: Duration::from_millis(if random.u8(..50) == 0 {
                2500
            } else {
                random.u64(1..80)
            }),
            final_cost: [0, cost, cost, cost, cost / 2, cost * 30][random.usize(..6)],
        };
        executor.spawn(request.run(Arc::clone(&executor), Arc::clone(&client)));
        phase.pause(elapsed, &mut random)
    });
    (subject, served)
}

struct Request {
    gateway: Gateway,
    charges: Vec<Charge>,
    lasts: Duration,
    /// For the long limits. The short one is only ever refunded whole.
    final_cost: u64,
}

impl Request {
    async fn run(self, executor: Arc<Executor>, served: Arc<Mutex<Served>>) {
        let Self { gateway, charges, lasts, final_cost } = self;
        let verdict = gateway.allow(&charges).await;
        let served = &mut *served.lock();
        served.tries += 1;
        let Outcome::Allowed { .. } = verdict.outcome else { return };
        served.cost += final_cost;
        if final_cost > 0 {
            served.record.admitted.push((executor.elapsed(), charges[RATE].cost));
        }
        executor.at(executor.now() + lasts, move || {
            for (index, charge) in charges.iter().enumerate() {
                let cost = match index {
                    MONTH | SHADOW => final_cost,
                    RATE | POOL if final_cost == 0 => 0,
                    _ => charge.cost,
                };
                gateway.settle(charge, verdict.receipt(index).expect("it was counted"), cost);
            }
        });
    }
}

/// What the store holds, read against a limit so high that none of it is hidden.
fn held(world: &World, subject: Subject, limit: &Limit) -> u64 {
    let quota = Quota::new(limit.quota.algorithm(), 1 << 40, limit.quota.period(), None);
    let (quota, action) =
        (quota.expect("a valid quota"), Action::Take { need: 1, want: 0, mode: Mode::Shadow });
    let ops = Ops::one(Op { limit: limit.id, quota, action, reach: Reach::ThisRegion });
    let call = Call { subject, ops, urgency: Urgency::Background };
    quota.limit() - world.clusters[0].run(&call, world.executor.now()).readings[0].remaining
}

/// Each request reserves 1 and turns out to cost 1,000. Every gateway has one in flight, flat out.
pub fn settled_costs(size: Size, _: Scale) -> Vec<Row> {
    const QUOTA: u64 = 10_000_000;
    const TRUE_COST: u64 = 1000;
    let world = World::new(size, home_path(0.0, Vec::new()));
    let quota =
        Quota::new(Algorithm::FixedWindow, QUOTA, Period::Month, None).expect("a valid quota");
    let charge =
        Charge { limit: Limit::new("", "month", quota).into(), subject: Subject([7; 12]), cost: 1 };
    let served = Arc::new(Mutex::new(0));
    for gateway in world.gateways.iter().map(Arc::clone) {
        let (executor, charges, served) =
            (Arc::clone(&world.executor), [charge.clone()], Arc::clone(&served));
        world.executor.spawn(async move {
            while let Some(receipt) = gateway.allow(&charges).await.receipt(0) {
                let (done, ended) = tokio::sync::oneshot::channel();
                executor.at(executor.now() + Duration::from_millis(2), move || _ = done.send(()));
                ended.await.expect("the event runs");
                *served.lock() += TRUE_COST;
                gateway.settle(&charges[0], receipt, TRUE_COST);
            }
        });
    }
    world.run_until(5.0);
    let beyond_those_in_flight = *served.lock() - size.gateways as u64 * TRUE_COST;
    let over = (beyond_those_in_flight as f64 / QUOTA as f64 - 1.0) * 100.0;
    vec![at_most(
        "Costs settled at 1,000 x their reservation: over, beyond those in flight",
        3.0,
        "%",
        only(over),
    )]
}
