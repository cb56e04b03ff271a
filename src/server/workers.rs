//! The threads that serve requests.

use std::future::pending;
use std::{io, thread};

use tokio::runtime::{Builder, Handle, Runtime};

pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Each runs until the process ends.
pub fn spawn(count: usize) -> io::Result<Vec<Handle>> {
    let spawn = |index| {
        let runtime = runtime()?;
        let handle = runtime.handle().clone();
        let thread = thread::Builder::new().name(format!("worker-{index}"));
        thread.spawn(move || runtime.block_on(pending::<()>()))?;
        Ok(handle)
    };
    (0..count).map(spawn).collect()
}
