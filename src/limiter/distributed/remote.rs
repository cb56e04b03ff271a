//! What the driver needs of the world: Redis in a gateway, a model of it in the simulation.

use crate::classify::Subject;
use crate::clock::{self, Time};
use crate::store::redis::{Pending, Redis};
use crate::store::{Call, Failure, Reply};

pub trait Remote: Send + Sync + 'static {
    type Pending: Future<Output = Result<Reply, Failure>> + Send + 'static;

    fn now(&self) -> Time;

    /// Sends a call at once, whether or not its reply is awaited.
    fn submit(&self, call: Call) -> Self::Pending;

    /// Whether the subject's shard would take a background call.
    fn is_available(&self, subject: Subject) -> bool;

    /// Runs `task` later, never before returning: the caller holds locks that it needs.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static);
}

impl Remote for Redis {
    type Pending = Pending;

    fn now(&self) -> Time {
        clock::now()
    }

    fn submit(&self, call: Call) -> Pending {
        Redis::submit(self, call)
    }

    fn is_available(&self, subject: Subject) -> bool {
        Redis::is_available(self, subject)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // A request can be dropped along with its runtime, when no one is left to hear a reply.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(task);
        }
    }
}
