//! What each signal asks of the gateway.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Reload,
    Upgrade,
    Stop,
}

pub struct Signals(Vec<(Signal, Order)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let orders = [
            (SignalKind::terminate(), Order::Stop),
            (SignalKind::interrupt(), Order::Stop),
            (SignalKind::quit(), Order::Stop),
            (SignalKind::hangup(), Order::Reload),
            (SignalKind::user_defined2(), Order::Upgrade),
        ];
        orders
            .into_iter()
            .map(|(kind, order)| Ok((signal(kind)?, order)))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> Order {
        poll_fn(|cx| {
            let heard = self
                .0
                .iter_mut()
                .find_map(|(signal, order)| signal.poll_recv(cx).is_ready().then_some(*order));
            heard.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub async fn stop(&mut self) {
        while self.next().await != Order::Stop {}
    }
}
