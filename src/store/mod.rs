//! Where counts are kept: this process's memory, or Redis.

mod call;
mod memory;
mod ops;
mod pending;
pub mod redis;
mod replication;
mod table;

pub use call::{Action, Call, Counter, Failure, Mode, Op, Reading, Reply, Slot, Urgency};
pub use memory::{Memory, Readings, Selection, Successor};
pub use ops::Ops;
pub use pending::{Pending, ReplySender};
pub use replication::{Reach, ReplicationStep, SendHint, UsageEntry};
pub(crate) use table::{Resident, Table};
