//! Keeps one gateway on the newest published version, and publishes it again if Redis loses it.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use tokio::time::{Instant, sleep, timeout};
use tracing::{error, info, warn};

use super::chunks::ChunkStore;
use super::{Version, VersionError, registry, saved};
use crate::config::Diagnostic;
use crate::rules::Rules;
use crate::store::redis::Redis;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const RENEW_INTERVAL: Duration = Duration::from_secs(3600);
/// How often to check that Redis has evicted no part of the running version.
const VERIFY_INTERVAL: Duration = Duration::from_secs(3);
/// A version that fails is tried again, since the cause may be this gateway's own settings.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How long a starting gateway waits for Redis to answer at all.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(3);

/// Puts rules in force, or returns why it cannot. It is also given compile errors, so that every
/// reload is counted in one place.
type InstallRules = Box<dyn Fn(Result<Rules, Diagnostic>) -> Result<(), Diagnostic> + Send>;

pub struct Follower {
    redis: Redis,
    saved_at: PathBuf,
    install: InstallRules,
    running: Option<Version>,
    /// The running version has been seen in this Redis, and not only on disk.
    is_confirmed: bool,
    /// The running version's text, if it could not be saved.
    unsaved: Option<ChunkStore>,
    /// The stamp of Redis's current version at the last failure, and the time of that failure.
    failed: Option<(Option<i64>, Instant)>,
    next_verification: Instant,
    /// Kept so that a repeated error is logged once.
    last_logged_error: String,
}

impl Follower {
    /// `redis` must be the follower's own: its thread blocks while it compiles.
    pub fn new(redis: Redis, saved_at: PathBuf, install: InstallRules) -> Self {
        Self {
            redis,
            saved_at,
            install,
            running: None,
            is_confirmed: false,
            unsaved: None,
            failed: None,
            next_verification: Instant::now(),
            last_logged_error: String::new(),
        }
    }

    /// Installs the saved version and then Redis's, as far as there are any, and returns. From then
    /// on it follows Redis on a thread of its own.
    pub fn start(mut self) -> io::Result<()> {
        self.resume();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (starting, started) = mpsc::channel::<()>();
        thread::Builder::new().name("rules".into()).spawn(move || {
            runtime.block_on(async {
                if let Ok(Ok(_)) = timeout(STARTUP_TIMEOUT, registry::head(&self.redis)).await {
                    self.poll().await;
                }
                drop(starting);
                self.follow().await;
            });
        })?;
        let _ = started.recv();
        Ok(())
    }

    fn resume(&mut self) {
        let resumed = match saved::load(&self.saved_at) {
            Ok(None) => return,
            Ok(Some((version, chunk_store))) => {
                self.activate(version, &chunk_store).map_err(io::Error::other)
            }
            Err(error) => Err(error),
        };
        if let Err(error) = resumed {
            warn!("ignoring the rules saved in {}: {error}", self.saved_at.display());
        }
    }

    async fn follow(&mut self) {
        let mut next_renewal = Instant::now();
        loop {
            self.poll().await;
            sleep(POLL_INTERVAL).await;
            if Instant::now() >= next_renewal {
                next_renewal = Instant::now() + RENEW_INTERVAL;
                // A failure is harmless: the keys live for 30 days, and this runs every hour.
                let _ = registry::renew(&self.redis).await;
            }
        }
    }

    async fn poll(&mut self) {
        match self.catch_up().await {
            // The Redis client logs outages, and a lost race to publish is retried at the next
            // poll.
            Ok(()) | Err(VersionError::Overtaken) => {}
            Err(VersionError::Redis(error)) if error.obstacle().is_some() => {}
            Err(fault) => {
                if self.last_logged_error != fault.to_string() {
                    self.last_logged_error = fault.to_string();
                    error!("keeping the last good rules: {fault}");
                }
            }
        }
    }

    async fn catch_up(&mut self) -> Result<(), VersionError> {
        let head = registry::head(&self.redis).await?;
        if head == self.running.as_ref().map(Version::stamp) {
            self.is_confirmed = true;
            return self.restore_evicted_chunks().await;
        }
        if self.failed.is_some_and(|(stamp, at)| stamp == head && at.elapsed() < RETRY_INTERVAL) {
            return Ok(());
        }
        let outcome = self.reconcile().await;
        let is_lasting =
            !matches!(outcome, Ok(()) | Err(VersionError::Overtaken | VersionError::Redis(_)));
        self.failed = is_lasting.then(|| (head, Instant::now()));
        outcome
    }

    /// Without all of the running version in Redis, a new gateway could not load it.
    async fn restore_evicted_chunks(&mut self) -> Result<(), VersionError> {
        let Some(running) =
            self.running.as_ref().filter(|_| Instant::now() >= self.next_verification)
        else {
            return Ok(());
        };
        self.next_verification = Instant::now() + VERIFY_INTERVAL;
        if !registry::is_complete(&self.redis, running).await? {
            registry::upload(&self.redis, running, &self.chunk_store()).await?;
            warn!(
                "Redis had lost part of version {} of the rules, and has it again",
                running.number
            );
        }
        Ok(())
    }

    async fn reconcile(&mut self) -> Result<(), VersionError> {
        let mut history = registry::history(&self.redis).await?;
        match (&self.running, history.first()) {
            (Some(running), current) if self.is_lost_by_redis(running, current) => {
                registry::publish(&self.redis, running, &self.chunk_store(), &history).await?;
                warn!("Redis had lost version {} of the rules, and has it again", running.number);
                Ok(())
            }
            (running, Some(current)) if running.as_ref() != Some(current) => {
                self.adopt(history.swap_remove(0)).await
            }
            _ => Ok(()),
        }
    }

    /// Whether Redis has lost `running`. A saved file that came from another fleet's Redis, such as
    /// a staging one's, never overrules this one.
    fn is_lost_by_redis(&self, running: &Version, current: Option<&Version>) -> bool {
        current.is_none_or(|current| {
            current.stamp() < running.stamp()
                && (self.is_confirmed || current.lineage == running.lineage)
        })
    }

    async fn adopt(&mut self, version: Version) -> Result<(), VersionError> {
        let mut chunk_store = self.chunk_store();
        registry::download(&self.redis, &version, &mut chunk_store).await?;
        self.activate(version.clone(), &chunk_store)?;
        self.is_confirmed = true;
        self.unsaved = saved::save(&self.saved_at, &version, &chunk_store).err().map(|error| {
            let path = self.saved_at.display();
            warn!("cannot save the rules in {path}, so a restart will need Redis: {error}");
            chunk_store.only(version.chunks())
        });
        Ok(())
    }

    fn activate(&mut self, version: Version, chunk_store: &ChunkStore) -> Result<(), VersionError> {
        (self.install)(version.compile(chunk_store)?)?;
        let Version { number, note, digest, .. } = &version;
        info!(%digest, by = ?note.author, note = ?note.message, "version {number} of the rules is in force");
        self.running = Some(version);
        self.last_logged_error.clear();
        Ok(())
    }

    /// The running version's text, which stays on disk and out of memory between uses.
    fn chunk_store(&self) -> ChunkStore {
        let on_disk = || Some(saved::load(&self.saved_at).ok()??.1);
        self.unsaved.clone().or_else(on_disk).unwrap_or_default()
    }
}
