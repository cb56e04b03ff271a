//! What the limiter asks of a store, and what it hears back.

use std::time::Duration;

use smallvec::SmallVec;

use super::Ops;
use super::replication::{Reach, ReplicationStep, SendHint, UsageEntry};
use crate::algorithm::Quota;
use crate::classify::{Charge, Subject};
use crate::clock::Time;
use crate::rules::LimitId;

/// One limit's count for one subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Counter {
    pub subject: Subject,
    pub limit: LimitId,
}

impl From<&Charge> for Counter {
    fn from(charge: &Charge) -> Self {
        Self { subject: charge.subject, limit: charge.limit.id }
    }
}

/// Operations on one subject's counters, run in order and atomically.
///
/// Its enforced takes all succeed or none does. Every other action always runs. A take is the last
/// op on its counter.
#[derive(Clone, Debug)]
pub struct Call {
    pub subject: Subject,
    pub ops: Ops,
    pub urgency: Urgency,
}

#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub limit: LimitId,
    pub quota: Quota,
    pub action: Action,
    pub reach: Reach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// If there is room for `need`, take `want` or all the room, whichever is less. A `want` of 0 only
    /// asks whether there is.
    Take {
        need: u64,
        want: u64,
        mode: Mode,
    },
    /// Add usage that took place `at`, whatever the limit; or, if negative, give back what was
    /// taken then. For a bucket, `at` may be a time to come: when that usage will have drained.
    Adjust {
        amount: i64,
        at: Time,
    },
    /// Take one slot of a concurrency limit, on a lease.
    Acquire {
        slot: Slot,
        mode: Mode,
    },
    /// Hold a slot for another lease, whatever the limit.
    Renew(Slot),
    Release(Slot),
    Replicate(ReplicationStep),
    /// Forget the counter.
    Reset,
}

impl Action {
    /// The need, want and mode of an action that can be refused.
    pub fn as_take(self) -> Option<(u64, u64, Mode)> {
        match self {
            Self::Take { need, want, mode } => Some((need, want, mode)),
            Self::Acquire { mode, .. } => Some((1, 1, mode)),
            _ => None,
        }
    }

    /// Whether it only asks if there is room. A peek changes nothing, since its quota may not be the
    /// client's own.
    pub fn is_peek(self) -> bool {
        matches!(self, Self::Take { need: 1.., want: 0, mode: Mode::Shadow })
    }
}

/// How a take relates to the other takes of its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// If it does not fit, the call is refused.
    Enforced,
    /// Like `Enforced`, and its `need` is charged even if the call is refused.
    CountRefused,
    /// If it does not fit, it takes nothing, and the call's other takes are not affected.
    Shadow,
}

/// A name for a slot, chosen by the gateway so that it can release one whose reply it never saw.
/// Below 2^53, to be exact in Lua.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub u64);

/// Who waits for a call, which decides how long Redis has to answer it. The shortest time is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A request: `[redis] timeout`.
    Request,
    /// A request that a failure would get a 503: 100 ms, or `[redis] timeout` if that is longer.
    Patient,
    /// No request waits for it: one second. A shard that is recovering takes only these, so that
    /// debts reach it before any new request does.
    Background,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The store's clock when it ran the call.
    pub at: Time,
    /// One for each op, in order.
    pub readings: SmallVec<[Reading; 2]>,
    /// What [`ReplicationStep::Collect`] found.
    pub unreplicated: Vec<UsageEntry>,
}

/// A counter's figures just after an op.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// A take's `need` did not fit.
    pub over: bool,
    pub granted: u64,
    /// What could be taken now.
    pub remaining: u64,
    /// How long until a take's `need` would fit (again). Zero if it would now.
    pub wait: Duration,
    /// How long until a bucket is full, or a window next gives something back.
    pub reset: Duration,
    pub send_hint: SendHint,
}

/// A call with no usable result: it timed out, lost its connection, or got an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The call was sent, and Redis may have run it. It must not be sent again.
    pub may_have_run: bool,
    /// When the shard began to fail, on this gateway's clock. It stays the same through one outage.
    pub since: Time,
}
