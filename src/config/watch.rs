//! Tells when files have changed and their writer has finished.
//!
//! Files are compared by what each path resolves to now, so a save by rename and a Kubernetes
//! ConfigMap's swapped symlink look like any other change. Events from the files' directories
//! detect a change sooner, and polling covers the file systems that send none.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};

const POLL: Duration = Duration::from_millis(250);
/// How long files must stay the same to count as written.
const SETTLE: Duration = Duration::from_millis(100);
/// How long a writer that has gone quiet with the file still open is waited for.
const OPEN_WRITER: Duration = Duration::from_secs(30);

/// Keeps a watch going. Dropping it ends the watch.
pub struct Watcher(Sender<WatchMessage>);

/// Files as they stood at one moment. Take it before reading them.
#[derive(Clone, Default)]
pub struct Snapshot {
    files: Vec<PathBuf>,
    stamps: Vec<Option<FileStamp>>,
}

impl Snapshot {
    pub fn of(files: Vec<PathBuf>) -> Self {
        Self { stamps: stamps(&files), files }
    }

    pub fn extend(&mut self, more: Vec<PathBuf>) {
        self.stamps.extend(stamps(&more));
        self.files.extend(more);
    }

    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }
}

enum WatchMessage {
    Event(Event),
    Reread,
    Stop,
}

/// Calls `on_change`, on a thread of its own, after each change to any of `files`. A file may be
/// missing. The callback may edit the list, as when the rules come to name another key file.
pub fn watch(
    files: Vec<PathBuf>,
    on_change: impl FnMut(&mut Vec<PathBuf>) + Send + 'static,
) -> io::Result<Watcher> {
    watch_since(Snapshot::of(files), on_change)
}

/// Like [`watch`], and also catches a change made since `files` was taken.
pub fn watch_since(
    files: Snapshot,
    on_change: impl FnMut(&mut Vec<PathBuf>) + Send + 'static,
) -> io::Result<Watcher> {
    let (sender, messages) = mpsc::channel();
    let watched = Watched::new(files, &sender);
    let events = sender.clone();
    let run = move || run(watched, &messages, &events, on_change);
    thread::Builder::new().name("weir-watch".into()).spawn(run)?;
    Ok(Watcher(sender))
}

impl Watcher {
    /// Runs the callback, whether or not anything has changed.
    pub fn reread(&self) {
        self.0.send(WatchMessage::Reread).ok();
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.send(WatchMessage::Stop).ok();
    }
}

fn run(
    mut watched: Watched,
    messages: &Receiver<WatchMessage>,
    events: &Sender<WatchMessage>,
    mut on_change: impl FnMut(&mut Vec<PathBuf>),
) {
    let mut is_due = false;
    let mut changed_at = Instant::now();
    loop {
        match messages.recv_timeout(if is_due { SETTLE / 4 } else { POLL }) {
            Ok(WatchMessage::Event(event)) => watched.note_writers(&event),
            Ok(WatchMessage::Reread) => is_due = true,
            Ok(WatchMessage::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {}
        }
        let stamps = stamps(&watched.files);
        if stamps != watched.stamps {
            (watched.stamps, is_due, changed_at) = (stamps, true, Instant::now());
        }
        if is_due && changed_at.elapsed() >= SETTLE && !watched.is_being_written() {
            let mut files = watched.files.clone();
            on_change(&mut files);
            // A file new to the list may have changed between its reading and its first stamp.
            is_due = files != watched.files;
            if is_due {
                watched = Watched::new(Snapshot::of(files), events);
            }
        }
    }
}

struct Watched {
    files: Vec<PathBuf>,
    stamps: Vec<Option<FileStamp>>,
    /// When each file that its writer has not yet closed was last written to. A file cut off at
    /// the end of a line can be valid, so only this tells it from a finished one.
    writers: HashMap<PathBuf, Instant>,
    _events: Option<RecommendedWatcher>,
}

impl Watched {
    fn new(Snapshot { files, stamps }: Snapshot, sender: &Sender<WatchMessage>) -> Self {
        let events = subscribe(&files, sender.clone())
            .inspect_err(|error| tracing::debug!(%error, "no file events; polling instead"));
        Self { files, stamps, writers: HashMap::new(), _events: events.ok() }
    }

    fn note_writers(&mut self, event: &Event) {
        for path in &event.paths {
            match event.kind {
                // Only Linux reports the close that ends the wait.
                EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                    self.writers.insert(path.clone(), Instant::now());
                }
                EventKind::Access(AccessKind::Close(AccessMode::Write))
                | EventKind::Modify(ModifyKind::Name(_))
                | EventKind::Remove(_) => {
                    self.writers.remove(path);
                }
                _ => {}
            }
        }
    }

    fn is_being_written(&self) -> bool {
        self.writers.values().any(|written| written.elapsed() < OPEN_WRITER)
    }
}

fn subscribe(
    files: &[PathBuf],
    sender: Sender<WatchMessage>,
) -> notify::Result<RecommendedWatcher> {
    let absolute = files.iter().filter_map(|file| std::path::absolute(file).ok());
    let targets = files.iter().filter_map(|file| file.canonicalize().ok());
    let paths: Vec<PathBuf> = absolute.chain(targets).collect();
    let ours = paths.clone();
    // A busy log in the same directory must not keep the watch awake.
    let forward = move |event: notify::Result<Event>| {
        if let Ok(event) = event
            && event.paths.iter().any(|path| ours.contains(path))
        {
            sender.send(WatchMessage::Event(event)).ok();
        }
    };
    let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
    let config = notify::Config::default().with_event_kinds(kinds);
    let mut watcher = RecommendedWatcher::new(forward, config)?;
    for directory in paths.iter().filter_map(|path| path.parent()) {
        watcher.watch(directory, RecursiveMode::NonRecursive)?;
    }
    Ok(watcher)
}

/// Differs after any write to a file, and when its path comes to name another.
#[derive(Clone, PartialEq)]
struct FileStamp {
    inode: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

fn stamps(files: &[PathBuf]) -> Vec<Option<FileStamp>> {
    let stamp = |path: &Path| {
        let file = fs::metadata(path).ok()?;
        let changed = (file.ctime(), file.ctime_nsec());
        Some(FileStamp { inode: (file.dev(), file.ino()), length: file.len(), changed })
    };
    files.iter().map(|path| stamp(path)).collect()
}
