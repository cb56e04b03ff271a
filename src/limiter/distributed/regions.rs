//! The one place where a second region enters the limiter. With one region, all of it does nothing.

use std::sync::{Arc, OnceLock};

use crate::algorithm::Quota;
use crate::clock::Time;
use crate::store::{Action, Call, Counter, Reach, Reading, SendHint};

/// What the limiter needs of `region::Replicator`.
pub trait Replication: Send + Sync {
    /// Which regions share a limit just now, unless it is per region.
    fn reach(&self) -> Reach;

    fn handle_hint(self: Arc<Self>, counter: Counter, quota: Quota, hint: SendHint);

    /// Starts sending the counters that are due by `time`.
    fn send_due(self: Arc<Self>, time: Time);

    fn is_idle(&self) -> bool;
}

#[derive(Default)]
pub(super) struct Regions(OnceLock<Arc<dyn Replication>>);

impl Regions {
    pub fn set(&self, replication: Arc<dyn Replication>) {
        self.0.get_or_init(|| replication);
    }

    /// How many regions share a budget just now.
    pub fn count(&self) -> u32 {
        if self.reach() == Reach::BothRegions { 2 } else { 1 }
    }

    /// Sets how far each of a call's ops reaches just now. A reset always reaches both regions' keys,
    /// so that it also clears what earlier settings kept.
    pub fn prepare(&self, call: &mut Call) {
        let reach = self.reach();
        for op in call.ops.iter_mut() {
            if op.reach != Reach::ThisRegion && op.action != Action::Reset {
                op.reach = reach;
            }
        }
    }

    pub fn observe(&self, counter: Counter, quota: Quota, reading: &Reading) {
        if let Some(replication) = self.0.get().filter(|_| reading.send_hint != SendHint::None) {
            Arc::clone(replication).handle_hint(counter, quota, reading.send_hint);
        }
    }

    pub fn send_due(&self, time: Time) {
        if let Some(replication) = self.0.get() {
            Arc::clone(replication).send_due(time);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.0.get().is_none_or(|replication| replication.is_idle())
    }

    fn reach(&self) -> Reach {
        self.0.get().map_or(Reach::ThisRegion, |replication| replication.reach())
    }
}
