//! What gateways do together: membership, published rules, and the record of refusals and resets.

mod history;
mod membership;
mod node;
mod resets;
pub mod rules;
mod stream;

pub use history::{Courier, History};
pub use membership::{LinkState, LinkStatus, Member, Membership, RulesInUse};
pub use node::FleetNode;
pub use resets::{Reset, log_resets};
