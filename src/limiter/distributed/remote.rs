//! What the distributed limiter needs of the world: Redis in a gateway, a model in the simulation.

use crate::classify::Subject;
use crate::clock::{self, Time};
use crate::store::redis::Redis;
use crate::store::{Call, Pending};

pub trait Remote: Send + Sync + 'static {
    fn now(&self) -> Time;

    /// How many microseconds the store's clock is ahead of `now`. `None` until it has first answered.
    fn clock_offset(&self) -> Option<i64>;

    /// Sends a call at once, whether or not its reply is awaited.
    fn submit(&self, call: Call) -> Pending;

    /// Whether the subject's shard would take a background call.
    fn accepts_background_calls(&self, subject: Subject) -> bool;

    /// The first of `candidates` that is on a healthy shard other than the subject's own.
    fn first_elsewhere(
        &self,
        subject: Subject,
        candidates: impl Iterator<Item = Subject>,
    ) -> Option<Subject>;

    /// Runs `task` later, never before returning: the caller holds locks that it needs.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static);
}

impl Remote for Redis {
    fn now(&self) -> Time {
        clock::now()
    }

    fn clock_offset(&self) -> Option<i64> {
        Redis::clock_offset(self)
    }

    fn submit(&self, call: Call) -> Pending {
        Redis::submit(self, call)
    }

    fn accepts_background_calls(&self, subject: Subject) -> bool {
        Redis::accepts_background_calls(self, subject)
    }

    fn first_elsewhere(
        &self,
        subject: Subject,
        candidates: impl Iterator<Item = Subject>,
    ) -> Option<Subject> {
        Redis::first_elsewhere(self, subject, candidates)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // A request can be dropped along with its runtime. Nothing can be sent by then.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(task);
        }
    }
}
