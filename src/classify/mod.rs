//! A request's head and the rules in; its client, route and charges out.

mod charge;

pub use charge::{Charge, Charges, Subject};
