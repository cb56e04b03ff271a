//! One timer for all of a connection's deadlines.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::time::{Instant, Sleep};

use crate::clock::{self, Time};

/// Every request moves its deadlines later, and they hardly ever pass. To save resetting Tokio's
/// timer each time, it is reset only for an earlier deadline, or when it fires before the current
/// one.
#[derive(Default)]
pub struct DeadlineTimer(Option<(Time, Pin<Box<Sleep>>)>);

impl DeadlineTimer {
    /// Ready once `deadline` has passed.
    pub fn poll(&mut self, cx: &mut Context, deadline: Time) -> Poll<()> {
        let instant = || Instant::now() + deadline.since(clock::now());
        let (fires_at, timer) =
            self.0.get_or_insert_with(|| (deadline, Box::pin(tokio::time::sleep_until(instant()))));
        if *fires_at <= deadline {
            ready!(timer.as_mut().poll(cx));
            if *fires_at == deadline {
                return Poll::Ready(());
            }
        }
        *fires_at = deadline;
        timer.as_mut().reset(instant());
        timer.as_mut().poll(cx)
    }
}
