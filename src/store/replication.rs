//! The parts of a call and a reply that exist only for a second region. `lua/region/` runs them, and
//! the memory store ignores them.

use crate::clock::Time;

/// Which regions share a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    ThisRegion,
    BothRegions,
    /// The peer is declared down: this region has the whole budget, and replicates it afterwards.
    Survivor,
}

/// The three steps that move usage to the other region. Each can be repeated safely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicationStep {
    /// Here: reply with the usage that the other region does not have yet.
    Collect,
    /// There: add this usage, unless it has been added before.
    Apply(UsageEntry),
    /// Here: the other region has every entry up to this number.
    Confirm(u64),
}

/// Usage that one region admitted on a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UsageEntry {
    /// Higher for each entry, so that a repeat is recognised.
    pub number: u64,
    pub at: Time,
    pub amount: i64,
}

/// Whether the gateway that has just used a counter should replicate it. Redis picks one at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SendHint {
    /// There is nothing to send.
    #[default]
    None,
    /// Another gateway is sending it. Check later, in case that one dies.
    Watch,
    SendSoon,
    SendNow,
}
