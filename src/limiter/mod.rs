//! `allow(charges)`: whether a request may pass.

mod report;
mod verdict;

pub use report::{Asker, Reporter};
pub use verdict::{Outcome, Source, Standing, Verdict};
