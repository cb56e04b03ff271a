//! Where counts are kept: this process's memory, or Redis.

mod call;
mod memory;
mod ops;
pub mod redis;
mod table;

pub use call::{
    Action, Call, Counter, Duty, Failure, Mode, Op, Reach, Reading, Reply, Slot, Urgency, Usage,
};
pub use memory::Memory;
pub use ops::Ops;
pub(crate) use table::{Resident, Table};
