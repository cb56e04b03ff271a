//! Takes calls in, and decides how many wait for one write.

use std::iter;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::{Cause, Task};
use crate::clock;
use crate::store::redis::job::Job;

/// No further turn is waited for once calls have been gathered for this long.
const LONGEST_GATHER: Duration = Duration::from_millis(1);

impl Task {
    pub(super) fn accept(&mut self, job: Job) {
        if self.pipeline.is_full() {
            self.health.fail(job.ticket, Cause::Backlog, false);
        } else {
            self.pipeline.push(job);
        }
    }

    /// Holds the write back for as long as each turn of the event loop brings more calls. A write
    /// costs the two ends as much as ten calls in it, and a gateway with nothing else to do never waits.
    pub(super) async fn gather(&mut self, inbox: &mut mpsc::UnboundedReceiver<Job>) {
        let mut until = None;
        while iter::from_fn(|| inbox.try_recv().ok()).map(|job| self.accept(job)).count() > 0 {
            let now = clock::now();
            if self.pipeline.has_a_full_write() || now >= *until.get_or_insert(now + LONGEST_GATHER)
            {
                return;
            }
            self.take_turn().await;
        }
    }

    /// Lets every request that can run now do so, and hands out the replies that came meanwhile.
    pub(super) async fn take_turn(&mut self) {
        let began = clock::now();
        tokio::task::yield_now().await;
        let now = clock::now();
        self.lag.observe(now.since(began), now);
        if let Some(event) = self.link.next_event().now_or_never() {
            self.on_link(event, now);
        }
    }
}
