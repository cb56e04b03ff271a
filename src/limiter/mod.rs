//! `allow(charges)`: whether a request may pass.

mod verdict;

pub use verdict::{Outcome, Source, Standing, Verdict};
