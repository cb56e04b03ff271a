//! A plain HTTP/1 server for small, whole responses: the admin listener's and the demo's.
//!
//! Speed does not matter here, so Pingora both reads and writes, through its documented API.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::Response;
use http::request::Parts;
use pingora_core::apps::HttpServerApp;
use pingora_core::apps::http_app::ServeHttp;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::l4::stream::Stream as L4Stream;
use pingora_core::protocols::{SocketDigest, Stream};
use tokio::net::TcpStream;
use tokio::sync::watch;

pub trait HttpService: Send + Sync + 'static {
    /// The response must carry its own `Content-Length`.
    fn call(&self, request: ServiceRequest) -> impl Future<Output = Response<Vec<u8>>> + Send;
}

/// A request whose head has been read, and whose body has not.
pub struct ServiceRequest<'a>(&'a mut ServerSession);

impl ServiceRequest<'_> {
    pub fn head(&self) -> &Parts {
        self.0.req_header()
    }

    pub fn peer(&self) -> Option<IpAddr> {
        Some(self.0.client_addr()?.as_inet()?.ip().to_canonical())
    }

    /// Sends `100 Continue`.
    pub async fn send_continue(&mut self) -> io::Result<()> {
        self.0.write_continue_response().await.map_err(io::Error::other)
    }

    /// The next part of the body, or `None` at its end.
    pub async fn read_body(&mut self) -> io::Result<Option<Bytes>> {
        self.0.read_request_body().await.map_err(io::Error::other)
    }
}

struct ServiceAdapter<S>(Arc<S>);

#[async_trait]
impl<S: HttpService> ServeHttp for ServiceAdapter<S> {
    async fn response(&self, session: &mut ServerSession) -> Response<Vec<u8>> {
        self.0.call(ServiceRequest(session)).await
    }
}

/// Answers requests until the connection closes or fails. Each `timeout` covers the wait for a
/// request, the request and its response together.
pub async fn serve_connection(
    service: Arc<impl HttpService>,
    stream: TcpStream,
    timeout: Duration,
) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let app = Arc::new(ServiceAdapter(service));
    let (_never_sent, shutdown) = watch::channel(false);
    // A session learns its peer's address only from the digest.
    let digest = SocketDigest::from_raw_fd(stream.as_raw_fd());
    let mut stream: Stream = Box::new(L4Stream::from(stream));
    stream.set_socket_digest(digest);
    loop {
        let exchange = app.process_new_http(ServerSession::new_http1(stream), &shutdown);
        stream = tokio::time::timeout(timeout, exchange).await.ok()??.consume().0;
    }
}
