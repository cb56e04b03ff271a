//! What gateways do together: membership, rules distribution and regions.

mod history;
mod membership;
pub mod region;
mod resets;
pub mod rules;
mod stream;

pub use history::{Courier, History};
pub use membership::{Member, Membership, RulesInUse};
pub use resets::{Reset, log_resets};
