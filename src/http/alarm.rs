//! One timer for all of a connection's deadlines.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::time::{Instant, Sleep};

use crate::clock::{self, Time};

/// Deadlines move on with every request and are hardly ever met. So the timer is left where it is
/// unless a deadline comes sooner, and is set again only when it rings too early.
#[derive(Default)]
pub struct Alarm(Option<(Time, Pin<Box<Sleep>>)>);

impl Alarm {
    /// Ready once `deadline` has passed.
    pub fn poll(&mut self, cx: &mut Context, deadline: Time) -> Poll<()> {
        let instant = || Instant::now() + deadline.since(clock::now());
        let (rings_at, timer) =
            self.0.get_or_insert_with(|| (deadline, Box::pin(tokio::time::sleep_until(instant()))));
        if *rings_at <= deadline {
            ready!(timer.as_mut().poll(cx));
            if *rings_at == deadline {
                return Poll::Ready(());
            }
        }
        *rings_at = deadline;
        timer.as_mut().reset(instant());
        timer.as_mut().poll(cx)
    }
}
