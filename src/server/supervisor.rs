//! Dealings with other processes: the service manager, the pid file, and the handover in an
//! upgrade.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::path::Path;
use std::process::{self, Command};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, bail};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::AsyncReadExt;

use super::sockets::{INHERITED_SOCKETS, Sockets};
use crate::state::{self, State};

const SUCCESSOR_TIMEOUT: Duration = Duration::from_secs(60);
/// The environment variable by which a process offers its state to the one that it starts.
const OFFER: &str = "WEIR_HANDOVER";
/// What a successor says once it serves, if it takes no state.
const READY: u8 = b'\n';

/// Runs this process's command line again, and so whatever binary is now at its path, with the
/// sockets, and hands it the state. Returns the new process's id once it serves. Until then this
/// process serves alone.
pub async fn start_successor(sockets: &Sockets, state: &Arc<State>) -> anyhow::Result<u32> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let mut ours = tokio::net::UnixStream::from_std(ours)?;
    let mut arguments = env::args_os();
    let program = arguments.next().context("the process has no name")?;
    let (copies, names) = sockets.duplicate_for_child()?;
    let spawned = Command::new(&program)
        .args(arguments)
        .env(INHERITED_SOCKETS, names)
        .env(OFFER, offer_by(process::id()))
        .stdin(OwnedFd::from(theirs))
        .spawn();
    drop(copies);
    let mut successor = spawned.with_context(|| format!("cannot run {}", program.display()))?;

    let request = tokio::time::timeout(SUCCESSOR_TIMEOUT, ours.read_u8()).await;
    let readiness = match request {
        Ok(Ok(request)) if request != READY => Ok(hand_over(state.clone(), request, ours).await),
        request => request.map(|read| read.map(drop)),
    };
    if let Ok(Ok(())) = readiness {
        notify(&format!("MAINPID={}", successor.id()));
        return Ok(successor.id());
    }
    successor.kill()?;
    let status = successor.wait()?;
    match readiness {
        Ok(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {
            bail!("the new process stalled while it took over")
        }
        Ok(_) => bail!("the new process ended ({status})"),
        Err(_) => bail!("the new process was not ready after {SUCCESSOR_TIMEOUT:?}"),
    }
}

async fn hand_over(
    state: Arc<State>,
    request: u8,
    socket: tokio::net::UnixStream,
) -> io::Result<()> {
    let socket = socket.into_std()?;
    socket.set_nonblocking(false)?;
    tokio::task::spawn_blocking(move || state.hand_over(request, socket)).await?
}

/// The socket to the process that this one is to replace, if that offers its state.
pub fn predecessor() -> io::Result<Option<UnixStream>> {
    let is_offered = env::var(OFFER).is_ok_and(|offer| offer == offer_by(parent_id()));
    is_offered.then(|| Ok(io::stdin().as_fd().try_clone_to_owned()?.into())).transpose()
}

/// It names the process, because a version that knows no handover passes the variable on.
fn offer_by(pid: u32) -> String {
    format!("format {} from {pid}", state::FORMAT)
}

/// Tells whoever started this process that it serves.
pub fn announce_ready() {
    if env::var_os(INHERITED_SOCKETS).is_none() {
        return notify("READY=1");
    }
    // A predecessor listens on the other end of standard input. If it has died, nothing is lost.
    let _ = nix::unistd::write(io::stdin().as_fd(), &[READY]);
}

pub fn announce_stopping() {
    notify("STOPPING=1");
}

/// systemd's `sd_notify`: one datagram to the socket that the environment names, if it names one.
fn notify(state: &str) {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else { return };
    let mut name = name.as_bytes().to_vec();
    // An abstract name is written with `@` for its leading NUL.
    if let Some(first @ b'@') = name.first_mut() {
        *first = 0;
    }
    let send = || {
        let address = SockAddr::unix(std::ffi::OsStr::from_bytes(&name))?;
        Socket::new(Domain::UNIX, Type::DGRAM, None)?.send_to(state.as_bytes(), &address)
    };
    if let Err(error) = send() {
        tracing::warn!("cannot tell the service manager {state}: {error}");
    }
}

pub fn write_pid_file(path: Option<&Path>) -> anyhow::Result<()> {
    let Some(path) = path else { return Ok(()) };
    let draft = path.with_added_extension("new");
    // By a rename, so that a reader never finds it empty.
    let written =
        fs::write(&draft, format!("{}\n", process::id())).and_then(|()| fs::rename(draft, path));
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub fn remove_pid_file(path: Option<&Path>) {
    if let Some(Err(error)) = path.map(fs::remove_file) {
        tracing::warn!("cannot remove the pid file: {error}");
    }
}
