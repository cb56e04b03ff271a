//! A child process that cannot outlive its test.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// Killed with all its descendants when dropped, or when the test process dies without dropping it.
pub struct Process {
    child: Child,
    /// Leads the child's process group, and kills that group when its pipe from us closes.
    warden: Child,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let warden = Command::new("sh")
            .args(["-c", "read _; kill -KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let child = command.process_group(warden.id() as i32).spawn();
        let program = command.get_program();
        Self { child: child.unwrap_or_else(|why| panic!("cannot run {program:?}: {why}")), warden }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.warden.id() as i32), Signal::SIGKILL);
        let _ = self.child.wait();
        let _ = self.warden.wait();
    }
}
