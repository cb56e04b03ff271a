//! What gateways do together: membership, rules distribution and regions.

mod membership;

pub use membership::{Member, Membership, RulesInUse};
