//! This gateway's recent decisions, second by second, for the status page's charts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, interval};

use crate::admission::{Reporter, Totals};

const SECONDS_KEPT: usize = 121;

/// The decisions of each recent second, so that the charts are full when the page opens.
#[derive(Clone, Default)]
pub struct Traffic(Arc<Mutex<VecDeque<Totals>>>);

impl Traffic {
    /// Oldest first.
    pub(super) fn per_second(&self) -> Vec<Totals> {
        self.0.lock().iter().copied().collect()
    }

    /// Records the totals every second. Never returns.
    pub async fn run(self, reporter: Reporter) {
        const SECOND: Duration = Duration::from_secs(1);
        let mut seconds = interval(SECOND);
        seconds.reset_at(Instant::now() + SECOND);
        let mut before = reporter.totals();
        loop {
            seconds.tick().await;
            let now = reporter.totals();
            let mut kept = self.0.lock();
            if kept.len() == SECONDS_KEPT {
                kept.pop_front();
            }
            kept.push_back(now.since(&before));
            before = now;
        }
    }
}
