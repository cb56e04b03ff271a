//! The driver for counts that a fleet shares: it runs [`Account`]s against a [`Remote`] store.

mod check;
pub(super) mod regions;
mod remote;
mod upkeep;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use self::check::Check;
use self::regions::Regions;
pub use self::regions::Replication;
pub use self::remote::Remote;
pub use self::upkeep::HotKey;
use self::upkeep::Lists;
use super::counter::{Account, Context, Errand, Occasion};
use super::{LimitStatus, Verdict, calls};
use crate::classify::Charge;
use crate::clock::Time;
use crate::store::{Action, Call, Counter, Failure, Table, Urgency};

/// About 300,000 clients.
const BUDGET_BYTES: usize = 56 << 20;

pub struct Distributed<R> {
    remote: R,
    accounts: Table<Account>,
    lists: Lists,
    regions: Regions,
    fleet: AtomicU32,
    errands_out: AtomicUsize,
    syncs: AtomicU64,
}

impl<R: Remote> Distributed<R> {
    pub fn new(remote: R, fleet_size: u32) -> Arc<Self> {
        Self::with_budget(remote, fleet_size, BUDGET_BYTES)
    }

    pub fn with_budget(remote: R, fleet_size: u32, bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            remote,
            accounts: Table::new(bytes),
            lists: Lists::default(),
            regions: Regions::default(),
            fleet: AtomicU32::new(fleet_size.max(1)),
            errands_out: AtomicUsize::new(0),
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
        let context = self.context();
        self.change(charge.into(), context, |account| {
            account.settle(&charge.limit, amount, at, context.now)
        });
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
                    self.change(charge.into(), self.context(), Account::reset);
                }
            }
        }
        Ok(statuses)
    }

    fn submit(&self, mut call: Call) -> R::Pending {
        self.regions.prepare(&mut call);
        self.remote.submit(call)
    }

    fn context(&self) -> Context {
        let regions = self.regions.count();
        Context { now: self.remote.now(), fleet: self.fleet.load(Relaxed), regions }
    }

    /// Changes an account, and sends whatever it then has to say.
    fn change<T>(
        self: &Arc<Self>,
        counter: Counter,
        context: Context,
        change: impl FnOnce(&mut Account) -> T,
    ) -> T {
        self.accounts.lock(counter.subject).revisit(counter, Account::default, |account| {
            let result = change(account);
            self.dispatch(counter, account, Occasion::Change, context);
            result
        })
    }

    /// Calls are submitted under the account's lock, so they reach Redis in the order it made them.
    fn dispatch(
        self: &Arc<Self>,
        counter: Counter,
        account: &mut Account,
        occasion: Occasion,
        context: Context,
    ) {
        let is_available = || self.remote.is_available(counter.subject);
        let send = |call, errand| self.run_errand(counter, call, errand);
        account.poll(counter.subject, occasion, context, is_available, send);
        self.lists.enlist(counter, account);
    }

    fn run_errand(self: &Arc<Self>, counter: Counter, call: Call, errand: Errand) {
        self.errands_out.fetch_add(1, Relaxed);
        self.syncs.fetch_add(errand.is_sync().into(), Relaxed);
        let last_quota = call.ops.last().map(|op| op.quota);
        let (this, pending) = (Arc::clone(self), self.submit(call));
        self.remote.spawn(async move {
            let result = pending.await;
            if let (Ok(reply), Some(quota)) = (&result, last_quota) {
                reply.readings.iter().for_each(|it| this.regions.observe(counter, quota, it));
            }
            let context = this.context();
            this.change(counter, context, |account| {
                account.handle_errand(errand, result, context.now)
            });
            this.errands_out.fetch_sub(1, Relaxed);
        });
    }
}
