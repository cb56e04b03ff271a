//! Keeps processes on chosen cores. Linux only.

use std::process::Command;
use std::{fs, panic, thread};

use rig::output_of;

/// A list as `taskset` takes it.
#[derive(Clone, Copy)]
pub struct Cores(&'static str);

impl Cores {
    /// For the gateway and its Redis.
    pub const GATEWAY: Self = Self("0");
    /// For the load generator and the backend.
    pub const LOAD: Self = Self("1");
    pub const BOTH: Self = Self("0,1");

    pub fn are_available(self) -> bool {
        let trial = Command::new("taskset").args(["--cpu-list", self.0, "true"]).output();
        trial.is_ok_and(|output| output.status.success())
    }

    /// Runs `work` on these cores. The processes that it starts inherit them, for good.
    pub fn run<T: Send>(self, work: impl FnOnce() -> T + Send) -> T {
        let pinned = || {
            let thread = fs::read_link("/proc/thread-self").unwrap();
            let id = thread.file_name().unwrap();
            output_of(Command::new("taskset").args(["--pid", "--cpu-list", self.0]).arg(id));
            work()
        };
        let result = thread::scope(|scope| scope.spawn(pinned).join());
        result.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }
}
