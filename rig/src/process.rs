//! Child processes, which cannot outlive the test that started them.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|why| panic!("cannot run {command:?}: {why}"));
    let [out, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?} failed:\n{out}{errors}");
    out.into()
}

/// Runs one of `scripts/`, with its progress shown, and returns the line that it prints.
#[track_caller]
pub fn script(name: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(super::repository("scripts").join(name));
    output_of(command.args(arguments).stderr(Stdio::inherit())).trim().into()
}

/// Killed with all its descendants when dropped, or when the test process dies without dropping it.
pub struct Process {
    child: Child,
    /// A shell in the child's process group. It kills the group when its standard input closes,
    /// which happens however this process ends.
    watchdog: Child,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let watchdog = Command::new("sh")
            .args(["-c", "read _; kill -KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let child = command.process_group(watchdog.id() as i32).spawn();
        let program = command.get_program();
        Self {
            child: child.unwrap_or_else(|why| panic!("cannot run {program:?}: {why}")),
            watchdog,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    /// User and system time so far, over all threads. Linux only.
    pub fn cpu_seconds(&self) -> f64 {
        const TICKS_A_SECOND: f64 = 100.0;
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        // The program's name, in brackets, may hold spaces.
        let (_, fields) = stat.rsplit_once(')').unwrap();
        let user_and_system = fields.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.watchdog.id() as i32), Signal::SIGKILL);
        let _ = self.child.wait();
        let _ = self.watchdog.wait();
    }
}
