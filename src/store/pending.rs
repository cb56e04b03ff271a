//! The channel over which a call's outcome reaches its caller.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use super::{Failure, Reply};
use crate::clock::Time;

/// An outcome, and for a timeout the channel on which the real one may follow.
type Message = (Result<Reply, Failure>, Option<Pending>);

/// The outcome of a call. The call is made whether or not this is polled or kept.
pub struct Pending(Option<oneshot::Receiver<Message>>);

/// The store's end of a [`Pending`]. Dropping it says that the call may or may not have run.
pub struct ReplySender(oneshot::Sender<Message>);

impl Pending {
    pub fn channel() -> (ReplySender, Self) {
        let (sender, receiver) = oneshot::channel();
        (ReplySender(sender), Self(Some(receiver)))
    }

    /// What became of the call in the end: after a timeout, this waits for the late reply.
    pub async fn final_outcome(mut self) -> Result<Reply, Failure> {
        loop {
            let outcome = (&mut self).await;
            if self.0.is_none() {
                return outcome;
            }
        }
    }
}

impl Future for Pending {
    type Output = Result<Reply, Failure>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let message = match &mut self.0 {
            Some(receiver) => ready!(Pin::new(receiver).poll(cx)).ok(),
            None => None,
        };
        // If the sender was dropped, nothing says when an outage began. `LATEST` keeps the limiter
        // in an outage's first period, which is the strictest.
        let unknown = Err(Failure { may_have_run: true, since: Time::LATEST });
        let (outcome, late) = message.unwrap_or((unknown, None));
        self.0 = late.and_then(|late| late.0);
        Poll::Ready(outcome)
    }
}

impl ReplySender {
    pub fn send(self, outcome: Result<Reply, Failure>) {
        // The caller may have dropped its `Pending`.
        let _ = self.0.send((outcome, None));
    }

    /// Tells the caller to stop waiting, and returns the sender for a reply that comes after all.
    pub fn time_out(self, failure: Failure) -> Self {
        let (late_sender, late) = Pending::channel();
        let _ = self.0.send((Err(failure), Some(late)));
        late_sender
    }
}
