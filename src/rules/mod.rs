//! The rules file: text in; checked, compiled, immutable values out.

mod limit;

pub use limit::{Limit, LimitId, OnStoreFailure};
