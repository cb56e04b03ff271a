//! The driver for counts that a fleet shares: it runs [`CounterState`]s against a [`Remote`] store.

mod check;
mod maintenance;
pub(super) mod regions;
mod remote;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use self::check::Check;
pub use self::maintenance::HotKey;
use self::maintenance::Lists;
use self::regions::Regions;
pub use self::regions::Replication;
pub use self::remote::Remote;
use super::counter::{BackgroundCall, CounterState, FleetView, PollReason};
use super::{LimitStatus, Verdict, calls};
use crate::classify::Charge;
use crate::clock::Time;
use crate::store::{Action, Call, Counter, Failure, Table, Urgency};

/// About 300,000 clients.
const BUDGET_BYTES: usize = 56 << 20;

pub struct Distributed<R> {
    remote: R,
    counters: Table<CounterState>,
    lists: Lists,
    regions: Regions,
    fleet: AtomicU32,
    calls_in_flight: AtomicUsize,
    syncs: AtomicU64,
}

impl<R: Remote> Distributed<R> {
    pub fn new(remote: R, fleet_size: u32) -> Arc<Self> {
        Self::with_budget(remote, fleet_size, BUDGET_BYTES)
    }

    pub fn with_budget(remote: R, fleet_size: u32, bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            remote,
            counters: Table::new(bytes),
            lists: Lists::default(),
            regions: Regions::default(),
            fleet: AtomicU32::new(fleet_size.max(1)),
            calls_in_flight: AtomicUsize::new(0),
            syncs: AtomicU64::new(0),
        })
    }

    pub fn set_fleet_size(&self, size: u32) {
        self.fleet.store(size.max(1), Relaxed);
    }

    pub fn replicate_with(&self, replication: Arc<dyn Replication>) {
        self.regions.set(replication);
    }

    pub async fn allow(self: &Arc<Self>, charges: &[Charge]) -> Verdict {
        let mut check = Check::begin(self, charges);
        while let Some(round) = check.next_round() {
            check.await_round(round).await;
        }
        check.conclude()
    }

    /// See [`Limiter::settle`](super::Limiter::settle).
    pub fn settle(self: &Arc<Self>, charge: &Charge, at: Time, final_cost: u64) {
        let Some((amount, at)) = calls::settlement(charge, at, final_cost) else { return };
        let view = self.view();
        self.change(charge.into(), view, |state| state.settle(&charge.limit, amount, at, view.now));
    }

    /// Runs a read or a reset on each charge's counter.
    pub(super) async fn ask(
        self: &Arc<Self>,
        charges: &[Charge],
        action: fn(&Charge) -> Action,
    ) -> Result<Vec<LimitStatus>, Failure> {
        let mut statuses = vec![LimitStatus::default(); charges.len()];
        for (call, indices) in calls::by_subject(charges, charges.iter().map(action).enumerate()) {
            let reply = self.submit(Call { urgency: Urgency::Background, ..call }).await?;
            for (index, reading) in indices.into_iter().zip(&reply.readings) {
                let charge = &charges[index];
                self.regions.observe(charge.into(), charge.limit.quota, reading);
                statuses[index] = LimitStatus::of(reading, &charge.limit.quota, reply.at);
                if action(charge) == Action::Reset {
                    self.change(charge.into(), self.view(), CounterState::reset);
                }
            }
        }
        Ok(statuses)
    }

    fn submit(&self, mut call: Call) -> R::Pending {
        self.regions.prepare(&mut call);
        self.remote.submit(call)
    }

    fn view(&self) -> FleetView {
        let regions = self.regions.count();
        FleetView { now: self.remote.now(), fleet: self.fleet.load(Relaxed), regions }
    }

    /// Changes a counter, and sends whatever it then has to say.
    fn change<T>(
        self: &Arc<Self>,
        counter: Counter,
        view: FleetView,
        change: impl FnOnce(&mut CounterState) -> T,
    ) -> T {
        self.counters.lock(counter.subject).revisit(counter, CounterState::default, |state| {
            let result = change(state);
            self.dispatch(counter, state, PollReason::Change, view);
            result
        })
    }

    /// Calls are submitted under the state's lock, so they reach Redis in the order it made them.
    fn dispatch(
        self: &Arc<Self>,
        counter: Counter,
        state: &mut CounterState,
        reason: PollReason,
        view: FleetView,
    ) {
        let is_available = || self.remote.is_available(counter.subject);
        let send = |call, background| self.send_in_background(counter, call, background);
        state.poll(counter.subject, reason, view, is_available, send);
        self.lists.enlist(counter, state);
    }

    fn send_in_background(
        self: &Arc<Self>,
        counter: Counter,
        call: Call,
        background: BackgroundCall,
    ) {
        self.calls_in_flight.fetch_add(1, Relaxed);
        self.syncs.fetch_add(background.is_sync().into(), Relaxed);
        let last_quota = call.ops.last().map(|op| op.quota);
        let (this, pending) = (Arc::clone(self), self.submit(call));
        self.remote.spawn(async move {
            let result = pending.await;
            if let (Ok(reply), Some(quota)) = (&result, last_quota) {
                reply.readings.iter().for_each(|it| this.regions.observe(counter, quota, it));
            }
            let view = this.view();
            this.change(counter, view, |state| {
                state.handle_background_reply(background, result, view.now)
            });
            this.calls_in_flight.fetch_sub(1, Relaxed);
        });
    }
}
