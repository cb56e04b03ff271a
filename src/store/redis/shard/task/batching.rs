//! Collects calls into batches, each sent in one write.

use std::iter;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::{FailureCause, ShardTask};
use crate::clock;
use crate::store::redis::queued_call::QueuedCall;

/// How long a batch is kept open while more calls keep coming.
const LONGEST_BATCH_WAIT: Duration = Duration::from_millis(1);

impl ShardTask {
    pub(super) fn accept(&mut self, queued: QueuedCall) {
        if self.pipeline.is_full() {
            self.health.fail(queued.responder, FailureCause::Backlog, false);
        } else {
            self.pipeline.push(queued);
        }
    }

    /// Holds the write back for as long as each turn of the event loop brings more calls. A write
    /// costs as much processor time as ten calls in it. An idle gateway has no more, and never waits.
    pub(super) async fn fill_batch(&mut self, inbox: &mut mpsc::UnboundedReceiver<QueuedCall>) {
        let mut until = None;
        while iter::from_fn(|| inbox.try_recv().ok()).map(|queued| self.accept(queued)).count() > 0
        {
            let now = clock::now();
            if self.pipeline.has_a_full_write()
                || now >= *until.get_or_insert(now + LONGEST_BATCH_WAIT)
            {
                return;
            }
            self.yield_to_requests().await;
        }
    }

    /// Lets every request that can run now do so, and hands out the replies that came meanwhile.
    pub(super) async fn yield_to_requests(&mut self) {
        let began = clock::now();
        tokio::task::yield_now().await;
        let now = clock::now();
        self.lag.observe(now.since(began), now);
        if let Some(event) = self.connection.next_event().now_or_never() {
            self.on_connection_event(event, now);
        }
    }
}
