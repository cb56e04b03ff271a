//! Recent refusals: the whole fleet's in Redis, or a lone gateway's in its memory.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::stream::{BatchId, JsonStream, PAGE};
use crate::store::redis::{Redis, RedisError};
use crate::telemetry::Events;
use crate::telemetry::events::Event;

const STREAM: JsonStream<Event> = JsonStream::at("weir:1:{events}");
/// Events kept without Redis: about 5 MB.
const MAX_IN_MEMORY: u32 = 20_000;
/// Events that may queue while Redis is down.
const BACKLOG: usize = 4096;
const SEND_INTERVAL: Duration = Duration::from_millis(250);
const FLUSH_WITHIN: Duration = Duration::from_secs(1);

/// Cheap to clone.
#[derive(Clone)]
pub enum EventHistory {
    Memory(Arc<Mutex<VecDeque<Event>>>),
    Redis(Redis),
}

impl EventHistory {
    /// Keeps the latest `length` of this gateway's events.
    pub fn in_memory(events: &Events, length: u32) -> Self {
        let kept = Arc::<Mutex<VecDeque<Event>>>::default();
        let history = Self::Memory(kept.clone());
        events.subscribe("history", move |event| {
            let mut kept = kept.lock();
            kept.push_front(event.clone());
            kept.truncate(length.min(MAX_IN_MEMORY) as usize);
            true
        });
        history
    }

    /// Calls `visit` with each event, the most recently reported first, until it breaks or they run
    /// out.
    pub async fn scan(
        &self,
        mut visit: impl FnMut(&Event) -> ControlFlow<()>,
    ) -> Result<(), RedisError> {
        match self {
            Self::Memory(kept) => drop(kept.lock().iter().try_for_each(visit)),
            Self::Redis(redis) => {
                let mut page = STREAM.before(redis, None).await?;
                while page.values.iter().try_for_each(&mut visit).is_continue()
                    && let Some(end) = page.end
                {
                    page = STREAM.before(redis, Some(&end)).await?;
                }
            }
        }
        Ok(())
    }
}

/// Appends one gateway's events to the fleet's stream in Redis.
pub struct EventPublisher {
    redis: Redis,
    gateway: String,
    length: u32,
    pending: tokio::sync::Mutex<PendingEvents>,
}

struct PendingEvents {
    waiting: mpsc::Receiver<Event>,
    /// Sent again, unchanged, until Redis has confirmed it.
    batch: Vec<Event>,
    number: u64,
}

impl EventPublisher {
    pub fn new(redis: Redis, events: &Events, gateway: &str, length: u32) -> Self {
        let (sender, waiting) = mpsc::channel(BACKLOG);
        if length > 0 {
            events.subscribe("history", move |event| sender.try_send(event.clone()).is_ok());
        }
        let pending = PendingEvents { waiting, batch: Vec::new(), number: 0 };
        Self { redis, gateway: gateway.into(), length, pending: pending.into() }
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>) {
        let mut has_warned = false;
        loop {
            sleep(SEND_INTERVAL).await;
            // The Redis client logs outages. Warn here only if Redis rejects the command, as an ACL
            // may.
            if let Err(error @ RedisError::Refused { .. }) = self.send().await
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!("cannot add events to the stream that `weir why` reads: {error}");
            }
        }
    }

    /// Sends what is waiting, if Redis takes it promptly. Call it after [`Events::flush`].
    pub async fn flush(&self) {
        let _ = timeout(FLUSH_WITHIN, self.send()).await;
    }

    async fn send(&self) -> Result<(), RedisError> {
        let PendingEvents { waiting, batch, number } = &mut *self.pending.lock().await;
        loop {
            if batch.is_empty() {
                batch.extend(std::iter::from_fn(|| waiting.try_recv().ok()).take(PAGE));
                *number += 1;
            }
            if batch.is_empty() {
                return Ok(());
            }
            let id = BatchId { writer: &self.gateway, number: *number };
            STREAM.append(&self.redis, id, batch, self.length).await?;
            batch.clear();
        }
    }
}
