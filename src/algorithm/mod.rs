//! The arithmetic of limits: state, time and cost in; a reading out. No I/O and no clock.

mod period;
mod quota;

pub use period::Period;
pub use quota::{Algorithm, Quota, QuotaError};
