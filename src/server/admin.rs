//! Serves the admin application on a socket that the gateway has opened.

use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use pingora::apps::HttpServerApp;
use pingora::protocols::http::ServerSession;
use pingora::protocols::l4::stream::Stream as L4Stream;
use pingora::protocols::{SocketDigest, Stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::admin::Admin;

/// For the wait for a request, the request and its response, all together.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(90);
pub const MOST_CONNECTIONS: usize = 1024;

pub async fn serve(admin: Arc<Admin>, socket: TcpListener) {
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = socket.accept().await else {
            sleep(Duration::from_millis(20)).await;
            continue;
        };
        let admin = admin.clone();
        tokio::spawn(async move {
            converse(&admin, stream).await;
            drop(place);
        });
    }
}

async fn converse(admin: &Arc<Admin>, stream: TcpStream) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let (_never, shutdown) = watch::channel(false);
    // A session learns its peer's address from the digest alone.
    let digest = SocketDigest::from_raw_fd(stream.as_raw_fd());
    let mut stream: Stream = Box::new(L4Stream::from(stream));
    stream.set_socket_digest(digest);
    loop {
        let session = ServerSession::new_http1(stream);
        let exchange = timeout(EXCHANGE_TIMEOUT, admin.process_new_http(session, &shutdown));
        stream = exchange.await.ok()??.consume().0;
    }
}
