//! The limiter's answer to one request.

use std::time::Duration;

use smallvec::SmallVec;

use crate::clock::Time;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub outcome: Outcome,
    pub source: Source,
    /// One for each charge, in order. `None` where the limit was not consulted: another had
    /// already refused, or Redis failed and the limit is `allow` or `deny`.
    pub standings: SmallVec<[Option<Standing>; 4]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Forward the request after `delay`, which only `leaky_bucket` asks for.
    Allowed { delay: Duration },
    /// Over budget. `retry_after` is long enough for every limit that refused.
    Refused { retry_after: Duration },
    /// Redis failed, and the limit of the charge at this index is `on_store_failure = "deny"`.
    Unavailable { charge: usize },
}

/// Where a decision came from. A request with several limits reports the last in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Memory,
    Cache,
    Tally,
    Redis,
    Fallback,
}

/// How one limit stands after a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// The limit had no room for the request. If it is a shadow limit, the request went on.
    pub over: bool,
    /// What could pass right now.
    pub remaining: u64,
    /// If `over`, the wait until the request fits. Otherwise, until the budget next grows.
    pub reset: Duration,
    /// When the charge was counted, on the store's clock; `None` if it was not.
    pub(crate) counted_at: Option<Time>,
}

impl Verdict {
    pub fn is_allowed(&self) -> bool {
        matches!(self.outcome, Outcome::Allowed { .. })
    }
}
