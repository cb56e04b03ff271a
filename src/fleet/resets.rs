//! The audit record of resets.
//!
//! A reset may be made straight in Redis, with no gateway involved. So it is noted in a stream, and
//! every gateway copies that stream to its log.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::stream::{BatchId, JsonStream};
use crate::store::redis::{Redis, RedisError};

const STREAM: JsonStream<ResetRecord> = JsonStream::at("weir:1:{resets}");
const KEPT: u32 = 1000;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A stored format: fields may be added, but none may change its meaning.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResetRecord {
    pub time: jiff::Timestamp,
    /// As events name it.
    pub client: String,
    pub limits: Vec<String>,
    pub by: String,
}

impl ResetRecord {
    pub fn log(&self) {
        let Self { client, limits, by, .. } = self;
        tracing::info!(?client, ?limits, ?by, "a budget was reset");
    }

    /// Appends this to the stream, so that every gateway on `redis` logs it.
    pub async fn announce(&self, redis: &Redis) -> Result<(), RedisError> {
        let batch = BatchId { writer: "last", number: fastrand::u64(..) };
        STREAM.append(redis, batch, std::slice::from_ref(self), KEPT).await
    }
}

/// Logs each reset announced from now on. Never returns.
pub async fn log_resets(redis: Redis) {
    let mut seen = None;
    loop {
        // Errors are ignored: the Redis client logs outages, and the next poll reads what was
        // missed.
        match &mut seen {
            None => {
                let latest = STREAM.before(&redis, None).await;
                seen = latest.ok().map(|page| page.start.unwrap_or("0".into()));
            }
            Some(seen) => {
                if let Ok(page) = STREAM.after(&redis, seen).await {
                    page.values.iter().for_each(ResetRecord::log);
                    page.end.into_iter().for_each(|end| *seen = end);
                }
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
