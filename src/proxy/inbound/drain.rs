//! How connections learn that the gateway is stopping.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Notify;

/// Closing a connection just as its client sends on it fails that request. So a connection in use
/// is closed by a response that says so, and only one that has been idle this long is just closed.
const IDLE_WHILE_DRAINING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Drain {
    begun: Latch,
    cut_short: Latch,
}

#[derive(Default)]
struct Latch {
    is_set: AtomicBool,
    waiters: Notify,
}

impl Latch {
    fn set(&self) {
        self.is_set.store(true, Ordering::Release);
        self.waiters.notify_waiters();
    }

    fn is_set(&self) -> bool {
        self.is_set.load(Ordering::Acquire)
    }
}

impl Drain {
    /// Has each connection close after its request in flight.
    pub fn begin(&self) {
        self.begun.set();
    }

    /// Has each connection close now.
    pub fn cut_short(&self) {
        self.cut_short.set();
    }

    pub fn has_begun(&self) -> bool {
        self.begun.is_set()
    }

    pub(super) fn idle_timeout(&self, usual: Duration) -> Duration {
        if self.has_begun() { usual.min(IDLE_WHILE_DRAINING) } else { usual }
    }

    /// Runs a connection's task, waking it when the drain begins and dropping it if that is cut
    /// short. The task's waker is left with the latches once, so its later polls take no lock.
    pub(super) async fn supervise(&self, mut serve: impl Future<Output = ()> + Unpin) {
        let mut begun = pin!(self.begun.waiters.notified());
        let mut cut_short = pin!(self.cut_short.waiters.notified());
        poll_fn(|cx| Poll::Ready(_ = (begun.as_mut().poll(cx), cut_short.as_mut().poll(cx)))).await;
        poll_fn(
            |cx| if self.cut_short.is_set() { Poll::Ready(()) } else { pin!(&mut serve).poll(cx) },
        )
        .await;
    }
}
