//! A bounded queue of lines, written out by a thread of its own.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use parking_lot::{Condvar, Mutex};

/// Bytes that may wait: a second of access log at 10,000 requests a second.
const CAPACITY: usize = 4 << 20;
/// The pause after each write, so that a busy log costs one wake-up for many lines.
const BATCH_DELAY: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_secs(1);
/// How long a stopping process waits for a sink.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Stdout,
    Stderr,
    /// Appended to, and opened anew for each batch, so that rotating it takes no signal.
    File(PathBuf),
}

impl Destination {
    fn open(&self) -> io::Result<Box<dyn Write>> {
        Ok(match self {
            // The lock keeps the batches of two writers on one stream apart.
            Self::Stdout => Box::new(io::stdout().lock()),
            Self::Stderr => Box::new(io::stderr().lock()),
            Self::File(path) => Box::new(File::options().create(true).append(true).open(path)?),
        })
    }

    /// Writes `rest` and advances it, so that a retry repeats nothing.
    fn write(&self, rest: &mut &[u8]) -> io::Result<()> {
        let mut sink = self.open()?;
        while !rest.is_empty() {
            match sink.write(rest)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => *rest = &rest[written..],
            }
        }
        sink.flush()
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => f.write_str("standard output"),
            Self::Stderr => f.write_str("standard error"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// Takes whole lines without ever waiting for its destination. Cheap to clone.
#[derive(Clone)]
pub struct LineWriter(Arc<LineQueue>);

#[derive(Default)]
struct LineQueue {
    queue: Mutex<PendingLines>,
    filled: Condvar,
    written: Condvar,
    dropped: AtomicU64,
}

#[derive(Default)]
struct PendingLines {
    bytes: Vec<u8>,
    /// A batch has left the queue and is not yet written.
    writing: bool,
}

impl LineWriter {
    /// Fails if the destination is a file that cannot be written.
    pub fn spawn(destination: Destination) -> io::Result<Self> {
        if let Destination::File(_) = destination {
            destination.open().map_err(|error| {
                io::Error::new(error.kind(), format!("cannot write to {destination}: {error}"))
            })?;
        }
        let shared = Arc::<LineQueue>::default();
        let writer = Self(shared.clone());
        thread::Builder::new()
            .name("lines".into())
            .spawn(move || shared.write_forever(&destination))?;
        Ok(writer)
    }

    /// Queues one line, given without its newline. If the queue is full, the line is dropped.
    pub fn write(&self, line: &[u8]) {
        if !self.offer(line) {
            self.0.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// As `write`, but a full queue returns false and is not counted as a dropped line.
    pub(super) fn offer(&self, line: &[u8]) -> bool {
        let mut queue = self.0.queue.lock();
        if queue.bytes.len() + line.len() >= CAPACITY {
            return false;
        }
        queue.bytes.extend_from_slice(line);
        queue.bytes.push(b'\n');
        drop(queue);
        self.0.filled.notify_one();
        true
    }

    pub fn dropped(&self) -> u64 {
        self.0.dropped.load(Ordering::Relaxed)
    }

    /// Waits until what is queued has been written, or two seconds. Call it before exiting.
    pub fn flush(&self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        let is_busy = |queue: &mut PendingLines| queue.writing || !queue.bytes.is_empty();
        self.0.written.wait_while_until(&mut self.0.queue.lock(), is_busy, deadline);
    }
}

impl LineQueue {
    fn write_forever(&self, destination: &Destination) {
        let mut batch = Vec::new();
        loop {
            let mut queue = self.queue.lock();
            self.filled.wait_while(&mut queue, |queue| queue.bytes.is_empty());
            mem::swap(&mut queue.bytes, &mut batch);
            queue.writing = true;
            drop(queue);

            // A failing sink is treated as a blocked one: the batch waits and the queue fills.
            let mut rest = batch.as_slice();
            if let Err(error) = destination.write(&mut rest) {
                tracing::error!("cannot write to {destination}, and will keep trying: {error}");
                while destination.write(&mut rest).is_err() {
                    thread::sleep(RETRY);
                }
            }
            batch.clear();
            self.queue.lock().writing = false;
            self.written.notify_all();
            thread::sleep(BATCH_DELAY);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{BufRead, BufReader};

    use nix::sys::stat::Mode;

    use super::*;

    #[test]
    fn a_rotated_file_is_followed() {
        let directory = tempfile::tempdir().unwrap();
        let (path, rotated) = (directory.path().join("log"), directory.path().join("log.1"));
        let writer = LineWriter::spawn(Destination::File(path.clone())).unwrap();
        writer.write(b"one");
        writer.flush();
        fs::rename(&path, &rotated).unwrap();
        writer.write(b"two");
        writer.flush();
        assert_eq!(fs::read_to_string(rotated).unwrap(), "one\n");
        assert_eq!(fs::read_to_string(path).unwrap(), "two\n");
    }

    #[test]
    fn an_unwritable_file_is_named_at_once() {
        let error = LineWriter::spawn(Destination::File("/no/such/log".into())).err().unwrap();
        assert!(error.to_string().starts_with("cannot write to /no/such/log: "), "{error}");
    }

    #[test]
    fn a_blocked_sink_loses_whole_lines_and_counts_them() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("pipe");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        let pipe = File::options().read(true).write(true).open(&path).unwrap();
        let writer = LineWriter::spawn(Destination::File(path)).unwrap();

        let line = "x".repeat(999);
        let sent = 3 * CAPACITY / 1000;
        (0..sent).for_each(|_| writer.write(line.as_bytes()));

        let kept = sent - writer.dropped() as usize;
        assert!(kept < sent);
        assert!(BufReader::new(pipe).lines().take(kept).all(|read| read.unwrap() == line));
    }
}
