//! Two seeded schedules, one for Redis and one for the gateways. Their faults overlap by chance.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rig::{RedisCluster, eventually};
use weir::rules::Subject;
use weir::store::redis::slot_of;

use crate::SHARDS;
use crate::gateways::{GATEWAYS, Gateways};
use crate::traffic::Client;

pub struct Schedule {
    pub start: Instant,
    /// No fault begins after this.
    pub end: Instant,
    pub rng: Rng,
}

impl Schedule {
    /// Causes each of `kinds` in a shuffled order, again and again, some seconds apart. Returns
    /// the names of those that it caused.
    fn run<Kind: Copy>(
        mut self,
        kinds: &[(&'static str, Kind)],
        mut cause: impl FnMut(Kind, &mut Rng),
    ) -> Vec<&'static str> {
        let (mut kinds, mut caused) = (kinds.to_vec(), Vec::new());
        loop {
            self.rng.shuffle(&mut kinds);
            for &(name, kind) in &kinds {
                let due = Instant::now() + Duration::from_millis(self.rng.u64(2000..10_000));
                if due > self.end {
                    return caused;
                }
                sleep(due.saturating_duration_since(Instant::now()));
                eprintln!("{:6.1} s: {name}", self.start.elapsed().as_secs_f64());
                cause(kind, &mut self.rng);
                caused.push(name);
            }
        }
    }
}

#[derive(Clone, Copy)]
enum RedisFault {
    Crash,
    PlannedFailover,
    Pause(Duration),
    Reshard,
}

const REDIS_FAULTS: [(&str, RedisFault); 6] = [
    ("failover after a crash", RedisFault::Crash),
    ("planned failover", RedisFault::PlannedFailover),
    ("pause of 40 ms", RedisFault::Pause(Duration::from_millis(40))),
    ("pause of 1 s", RedisFault::Pause(Duration::from_secs(1))),
    // Longer than the cluster waits before it promotes the replica.
    ("pause of 4 s", RedisFault::Pause(Duration::from_secs(4))),
    ("reshard", RedisFault::Reshard),
];

pub fn of_redis(
    schedule: Schedule,
    cluster: &mut RedisCluster,
    clients: &[Client],
) -> Vec<&'static str> {
    let mut moved_to = HashMap::new();
    schedule.run(&REDIS_FAULTS, |fault, rng| {
        cluster.find_primaries();
        let shard = rng.usize(..SHARDS);
        let (primary, replica) = (&mut cluster.primaries[shard], &cluster.replicas[shard]);
        match fault {
            RedisFault::Crash => {
                primary.kill();
                eventually("the replica takes over", || replica.is_primary());
                primary.restart();
            }
            RedisFault::PlannedFailover => {
                replica.run::<()>(&["CLUSTER", "FAILOVER"]);
                eventually("the replica takes over", || replica.is_primary());
            }
            RedisFault::Pause(length) => {
                primary.freeze();
                sleep(length);
                primary.thaw();
            }
            RedisFault::Reshard => {
                // The slots of a fifth of the clients, each to the next shard.
                for client in clients.iter().filter(|_| rng.u8(..5) == 0) {
                    let slot = slot_of(Subject::customer(&client.name()));
                    let owner = moved_to.entry(slot).or_insert(cluster.first_owner(slot));
                    let next = (*owner + 1) % SHARDS;
                    cluster.move_slot(slot, *owner, next, || sleep(Duration::from_millis(100)));
                    *owner = next;
                }
            }
        }
    })
}

#[derive(Clone, Copy)]
enum GatewayChange {
    Reload,
    Restart,
}

const GATEWAY_CHANGES: [(&str, GatewayChange); 2] =
    [("rules reload", GatewayChange::Reload), ("gateway restart", GatewayChange::Restart)];

pub fn of_gateways(schedule: Schedule, gateways: &Gateways) -> Vec<&'static str> {
    schedule.run(&GATEWAY_CHANGES, |change, rng| match change {
        GatewayChange::Reload => gateways.reload_rules(),
        GatewayChange::Restart => gateways.restart(rng.usize(..GATEWAYS)),
    })
}
