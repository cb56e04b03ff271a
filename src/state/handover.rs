//! An upgrade, in which two processes serve at once and must hold one budget.
//!
//! At any time exactly one of them decides:
//!
//! 1. The new process asks for the state, when nothing else can stop it from serving.
//! 2. The old one sends its counts, a partition at a time, and goes on deciding. It notes each call
//!    on a partition that it has sent, for the new one to repeat.
//! 3. The old one unlocks the directory, and sends those calls and [`COMPLETE`]. The new one answers
//!    with the same, locks the directory and serves.
//! 4. The old one drains. It sends each call to the new one, and waits for the readings.
//!
//! The old process also runs every call on its own counts, so it can go on if the new one fails.

use std::io::{self, BufReader, Write};
use std::mem;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::calls;
use super::frame::{self, CLOCKS, COMPLETE, COUNTS, Frame};
use crate::clock::{self, Moment, Time};
use crate::rules::Subject;
use crate::store::{Memory, Op, Readings, Successor};

/// What a new process asks for: the counts and the directory, or with Redis only the directory.
const WANTS_COUNTS: u8 = b'C';
const WANTS_DIRECTORY: u8 = b'D';

/// A call that the old process has decided.
const REPEAT: u8 = b'R';
/// A call for the new process to decide, and its answer.
const ASK: u8 = b'Q';
const ANSWER: u8 = b'A';

/// How long the old process waits for the new one to read or answer.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Requests wait while the last of the noted calls are sent. Before that, the old process sends
/// what has gathered this many times, so that few are left.
const CATCH_UP_ROUNDS: usize = 4;

/// The old process's side.
struct SuccessorLink(Mutex<HandoverStage>);

enum HandoverStage {
    /// Holds the calls that have yet to be sent.
    Copying(Vec<u8>),
    Asking(BufReader<UnixStream>),
    Failed,
}

/// Runs steps 2 and 3 in the old process. `release` unlocks the directory.
pub fn hand_over(
    request: u8,
    mut socket: UnixStream,
    memory: Option<&Memory>,
    release: impl FnOnce(),
) -> io::Result<()> {
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    let link = Arc::new(SuccessorLink(Mutex::new(HandoverStage::Copying(Vec::new()))));
    if let (WANTS_COUNTS, Some(memory)) = (request, memory) {
        let (now, mut bytes) = (Moment::now(), Vec::new());
        frame::put_clocks(&mut bytes, now);
        for partition in 0..Memory::PARTITIONS {
            frame::put(&mut bytes, COUNTS, |out| {
                memory.hand_over(partition, link.clone(), now, out)
            });
            socket.write_all(&bytes)?;
            bytes.clear();
        }
    }
    release();
    for _ in 0..CATCH_UP_ROUNDS {
        let noted = link.0.lock().take_noted();
        socket.write_all(&noted)?;
    }
    let mut stage = link.0.lock();
    let (mut last, mut socket) = (stage.take_noted(), BufReader::new(socket));
    frame::put(&mut last, COMPLETE, |_| ());
    exchange(&mut socket, &last, COMPLETE)?;
    *stage = HandoverStage::Asking(socket);
    Ok(())
}

impl HandoverStage {
    fn take_noted(&mut self) -> Vec<u8> {
        match self {
            Self::Copying(noted) => mem::take(noted),
            _ => Vec::new(),
        }
    }
}

impl Successor for SuccessorLink {
    /// Once the successor decides, this blocks a worker for one round trip on a local socket. The
    /// memory store's callers cannot await, and a draining process has few requests left.
    fn run(&self, subject: Subject, ops: &[Op], now: Time) -> Option<Readings> {
        let put = |out: &mut Vec<u8>, kind| {
            frame::put(out, kind, |out| calls::put_call(out, subject, ops, now));
        };
        let mut stage = self.0.lock();
        match &mut *stage {
            HandoverStage::Copying(noted) => put(noted, REPEAT),
            HandoverStage::Asking(socket) => {
                let mut call = Vec::new();
                put(&mut call, ASK);
                let answer = exchange(socket, &call, ANSWER);
                match answer
                    .and_then(|it| calls::readings(&it, ops.len()).ok_or_else(frame::malformed))
                {
                    Ok(readings) => return Some(readings),
                    Err(error) => tracing::warn!(
                        "the new process does not answer, so this one drains on its own counts: {error}"
                    ),
                }
                *stage = HandoverStage::Failed;
            }
            HandoverStage::Failed => {}
        }
        None
    }
}

/// Sends frames, and returns the payload of the reply, which must be of this `kind`.
fn exchange(socket: &mut BufReader<UnixStream>, frames: &[u8], kind: u8) -> io::Result<Vec<u8>> {
    socket.get_mut().write_all(frames)?;
    let reply = Frame::require(socket)?;
    if reply.kind == kind { Ok(reply.payload) } else { Err(frame::malformed()) }
}

/// Runs steps 1 to 3 in the new process. If counts came, returns the thread that runs step 4.
pub fn take_over(
    mut socket: UnixStream,
    memory: Option<&Memory>,
) -> io::Result<Option<JoinHandle<()>>> {
    let began = clock::now();
    socket.write_all(&[if memory.is_some() { WANTS_COUNTS } else { WANTS_DIRECTORY }])?;
    let mut socket = BufReader::new(socket);
    let first = Frame::require(&mut socket)?;
    let (memory, shift) = match (first.kind, memory) {
        (CLOCKS, Some(memory)) => (memory.clone(), Moment::now().shift_from(first.clocks()?)),
        (COMPLETE, _) => return reply(&mut socket, COMPLETE, |_| ()).map(|()| None),
        _ => return Err(frame::malformed()),
    };
    let mut link = PredecessorLink { socket, memory, shift };
    while link.serve_frame()? != COMPLETE {}
    let (counts, ms) = (link.memory.counters(), clock::millis_up(clock::now().since(began)));
    tracing::info!(counts, ms, "took over the counts");
    // The old process closes the socket by exiting.
    let answer = move || while link.serve_frame().is_ok() {};
    thread::Builder::new().name("predecessor".into()).spawn(answer).map(Some)
}

/// The new process's side.
struct PredecessorLink {
    socket: BufReader<UnixStream>,
    memory: Memory,
    /// Microseconds from the old process's steady clock to this one's. It never changes, so a
    /// refund finds the very moment that was charged.
    shift: i64,
}

impl PredecessorLink {
    /// Returns the frame's kind.
    fn serve_frame(&mut self) -> io::Result<u8> {
        let Frame { kind, payload } = Frame::require(&mut self.socket)?;
        match kind {
            COUNTS => {
                let restored = self.memory.restore(&payload, self.shift, Moment::now());
                restored.ok_or_else(frame::malformed)?;
            }
            REPEAT | ASK => {
                let call = calls::call(&payload, self.shift);
                let (subject, ops, now) = call.ok_or_else(frame::malformed)?;
                let readings = self.memory.run_ops(subject, &ops, now);
                if kind == ASK {
                    reply(&mut self.socket, ANSWER, |out| calls::put_readings(out, &readings))?;
                }
            }
            COMPLETE => reply(&mut self.socket, COMPLETE, |_| ())?,
            _ => return Err(frame::malformed()),
        }
        Ok(kind)
    }
}

fn reply(
    socket: &mut BufReader<UnixStream>,
    kind: u8,
    fill: impl FnOnce(&mut Vec<u8>),
) -> io::Result<()> {
    let mut bytes = Vec::new();
    frame::put(&mut bytes, kind, fill);
    socket.get_mut().write_all(&bytes)
}
