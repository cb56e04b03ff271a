//! How connections learn that the gateway is stopping.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Notify;

/// Closing a connection just as its client sends on it fails that request. So a connection in use
/// is closed after a response that announces it, and an idle one only after this long.
const IDLE_WHILE_DRAINING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Drain {
    begun: Latch,
    forced: Latch,
}

/// A flag that is set once, and wakes the tasks that wait for it.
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
    pub fn force_close(&self) {
        self.forced.set();
    }

    pub fn has_begun(&self) -> bool {
        self.begun.is_set()
    }

    pub(super) fn idle_timeout(&self, usual: Duration) -> Duration {
        if self.has_begun() { usual.min(IDLE_WHILE_DRAINING) } else { usual }
    }

    /// Runs a connection's task, waking it when the drain begins and dropping it on
    /// `force_close`. Its waker is registered with the latches only once, so later polls take no
    /// lock.
    pub(super) async fn supervise(&self, mut serve: impl Future<Output = ()> + Unpin) {
        let mut begun = pin!(self.begun.waiters.notified());
        let mut forced = pin!(self.forced.waiters.notified());
        poll_fn(|cx| Poll::Ready(_ = (begun.as_mut().poll(cx), forced.as_mut().poll(cx)))).await;
        poll_fn(
            |cx| if self.forced.is_set() { Poll::Ready(()) } else { pin!(&mut serve).poll(cx) },
        )
        .await;
    }
}
