//! What each signal asks of the gateway.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Clone, Copy, PartialEq)]
pub enum SignalAction {
    Reload,
    Upgrade,
    Stop,
}

pub struct Signals(Vec<(Signal, SignalAction)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let actions = [
            (SignalKind::terminate(), SignalAction::Stop),
            (SignalKind::interrupt(), SignalAction::Stop),
            (SignalKind::quit(), SignalAction::Stop),
            (SignalKind::hangup(), SignalAction::Reload),
            (SignalKind::user_defined2(), SignalAction::Upgrade),
        ];
        actions
            .into_iter()
            .map(|(kind, action)| Ok((signal(kind)?, action)))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> SignalAction {
        poll_fn(|cx| {
            let received = self
                .0
                .iter_mut()
                .find_map(|(signal, action)| signal.poll_recv(cx).is_ready().then_some(*action));
            received.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub async fn stop(&mut self) {
        while self.next().await != SignalAction::Stop {}
    }
}
