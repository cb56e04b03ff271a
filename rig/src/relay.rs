//! A TCP relay on loopback that can be slowed and cut, to stand for a network.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

#[derive(Clone, Copy, Default)]
struct Link {
    round_trip: Duration,
    cut: bool,
}

/// Stops, and closes its connections, when dropped.
pub struct Relay {
    address: SocketAddr,
    link: watch::Sender<Link>,
}

impl Relay {
    pub fn to(target: SocketAddr) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let (link, mut watched) = watch::channel(Link::default());
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                tokio::spawn(accept(
                    TcpListener::from_std(listener).unwrap(),
                    target,
                    watched.clone(),
                ));
                while watched.changed().await.is_ok() {}
            });
        });
        Self { address, link }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn redis_url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// Adds this much to every round trip, half in each direction.
    pub fn delay(&self, round_trip: Duration) {
        self.link.send_modify(|link| link.round_trip = round_trip);
    }

    /// Loses all traffic in silence, as a partition does.
    pub fn cut(&self) {
        self.link.send_modify(|link| link.cut = true);
    }

    /// Carries traffic again. Connections that lost some are closed.
    pub fn heal(&self) {
        self.link.send_modify(|link| link.cut = false);
    }
}

async fn accept(listener: TcpListener, target: SocketAddr, link: watch::Receiver<Link>) {
    while let Ok((client, _)) = listener.accept().await {
        let link = link.clone();
        tokio::spawn(async move {
            let server = TcpStream::connect(target).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            let ((from_client, to_client), (from_server, to_server)) =
                (client.into_split(), server.into_split());
            tokio::select! {
                () = carry(from_client, to_server, link.clone()) => {}
                () = carry(from_server, to_client, link) => {}
            }
            std::io::Result::Ok(())
        });
    }
}

/// Copies one direction of a connection until it ends.
async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, link: watch::Receiver<Link>) {
    let (sent, mut on_the_way) = mpsc::unbounded_channel();
    let mut watched = link.clone();
    let read = async move {
        let mut buffer = vec![0; 16 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let due = Instant::now() + link.borrow().round_trip / 2;
            let _ = sent.send((due, buffer[..length].to_vec()));
        }
    };
    let write = async move {
        while let Some((due, bytes)) = on_the_way.recv().await {
            // A timer would add up to a millisecond even to a moment that has passed.
            if due > Instant::now() {
                tokio::time::sleep_until(due).await;
            }
            if watched.borrow().cut {
                let _ = watched.wait_for(|link| !link.cut).await;
                return;
            }
            if to.write_all(&bytes).await.is_err() {
                return;
            }
        }
    };
    tokio::pin!(write);
    tokio::select! {
        () = read => write.await,
        () = &mut write => {}
    }
}
