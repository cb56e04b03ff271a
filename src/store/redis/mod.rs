//! Counts in Redis: one server, a cluster, or a primary found through Sentinel.
//!
//! ```text
//! submit -> router -> shard's task -> pipeline -> connection -> Redis
//!             |          `- breaker, deadlines, probes
//!             `- directory: which primary holds which slot
//! query, eval -> control: connections of its own
//! ```

mod breaker;
mod connection;
mod connector;
mod control;
mod directory;
mod error;
mod job;
mod layout;
mod pipeline;
mod resp;
mod router;
pub mod script;
mod shard;
mod socket;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, ToRedisArgs};

pub use self::breaker::{Breaker, BreakerState};
use self::control::Control;
use self::directory::Directory;
pub use self::error::Error;
use self::job::Job;
pub use self::job::{Pending, slot_of};
pub use self::layout::slot;
pub use self::pipeline::patience;
use self::router::Router;
pub use self::shard::ShardStatus;
use super::Call;
use crate::classify::Subject;
use crate::clock::Time;
use crate::config::settings::RedisSettings;
use crate::telemetry::Metrics;

/// Cheap to clone.
#[derive(Clone)]
pub struct Redis {
    router: Arc<Router>,
    control: Arc<Control>,
}

impl Redis {
    /// Connects to nothing yet. Fails only if the TLS files are of no use.
    pub fn new(settings: &RedisSettings) -> Result<Self, Error> {
        Ok(Self::on(Router::new(Directory::new(settings)?, settings.timeout)))
    }

    /// The same for another region's Redis. Its outages are for the caller to log, since they are
    /// no outage of this region's counts.
    pub fn of_peer(name: &str, settings: &RedisSettings) -> Result<Self, Error> {
        let unusable = |error| Error::Settings(format!("the peer `{name}`: {error}"));
        let mut router = Router::new(Directory::new(settings).map_err(unusable)?, settings.timeout);
        router.peer = Some(name.into());
        Ok(Self::on(router))
    }

    fn on(router: Router) -> Self {
        Self { router: Arc::new(router), control: Arc::default() }
    }

    pub fn timeout(&self) -> Duration {
        self.router.timeout
    }

    /// Serves [`submit`](Self::submit) for ever. Spawn it once, on the runtime that handles
    /// requests, so that a call crosses no threads.
    pub async fn run(self) {
        self.router.run().await;
    }

    /// Queues a call at once. Calls on one subject run in order, unless their slot is moving or Redis
    /// has just lost the script.
    pub fn submit(&self, call: Call) -> Pending {
        let (job, pending) = Job::new(call);
        self.router.submit(job);
        pending
    }

    /// Whether a background call on `subject` would be sent.
    pub fn is_available(&self, subject: Subject) -> bool {
        self.router.is_available(subject)
    }

    /// Asks Redis where its primaries are, once: for a command to say early that it cannot work.
    pub async fn ready(&self, timeout: Duration) -> Result<(), Error> {
        self.router.directory.refresh_within(timeout).await.map(drop)
    }

    /// Runs a command off the request path, on the primary that holds `key`. It needs no
    /// [`run`](Self::run), has ten seconds, touches no breaker, and is sent again only when
    /// redirected.
    pub async fn query<T: FromRedisValue>(&self, key: &str, command: &Cmd) -> Result<T, Error> {
        self.control.query(&self.router.directory, key, command).await
    }

    /// Runs a Lua script as [`query`](Self::query) runs a command. The keys share one slot.
    pub async fn eval<T: FromRedisValue>(
        &self,
        script: &str,
        keys: &[&str],
        args: impl ToRedisArgs,
    ) -> Result<T, Error> {
        let mut command = redis::cmd("EVAL");
        command.arg(script).arg(keys.len()).arg(keys).arg(args);
        self.query(keys.first().unwrap_or(&""), &command).await
    }

    /// Runs a call as [`query`](Self::query) runs a command, and ignores its readings.
    pub async fn perform(&self, call: Call) -> Result<(), Error> {
        let tag = script::tag(call.subject);
        let command = script::command(&[call], script::Load::WithSource);
        self.query(&String::from_utf8_lossy(&tag), &command).await
    }

    /// The clock of the primary that holds `key`.
    pub async fn now(&self, key: &str) -> Result<Time, Error> {
        let (seconds, micros) = self.query(key, &redis::cmd("TIME")).await?;
        Ok(Time::from_secs(seconds) + Duration::from_micros(micros))
    }

    /// In order of their slots. Empty until Redis has first answered.
    pub fn shards(&self) -> Vec<ShardStatus> {
        self.router.shards().iter().map(|shard| shard.health.status(&shard.address)).collect()
    }

    /// Registers the `weir_redis_` metrics.
    pub fn report_to(&self, metrics: &Metrics) {
        let help = "From a write to Redis until its first reply was read.";
        self.router
            .round_trips
            .get_or_init(|| metrics.histogram("weir_redis_round_trip_seconds", help));
        let router = self.router.clone();
        metrics.on_scrape(move |scrape| {
            let shards = router.shards();
            let help = "Primaries known. None until Redis has first answered.";
            scrape.gauge("weir_redis_shards", help, &[], shards.len() as f64);
            shards.iter().for_each(|shard| shard.health.report(&shard.address, scrape));
        });
    }
}
