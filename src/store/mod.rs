//! Where counts are kept: this process's memory, or Redis.

mod call;
pub mod redis;

pub use call::{Action, Call, Counter, Failure, Op, Reading, Reply, Urgency};
