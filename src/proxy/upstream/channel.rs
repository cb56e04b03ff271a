//! Opens connections to servers.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use anyhow::{Context as _, ensure};
use bytes::Bytes;
use h2::client::SendRequest;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Server, Upstream};
use crate::config::settings::UpstreamSettings;
use crate::http::{Link, Transport};
use crate::proxy::certificates::read_chain;

const STREAMS_PER_CONNECTION: u32 = 100;
/// Bytes that a server may send ahead on one stream.
const STREAM_WINDOW: u32 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

pub(super) enum Channel {
    Http1(Link),
    Http2(Arc<Multiplex>),
}

/// An HTTP/2 connection. The pool holds one reference, and each stream another.
pub struct Multiplex(pub(super) SendRequest<Bytes>);

impl Multiplex {
    pub(super) fn streams(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    pub(super) fn has_room(self: &Arc<Self>) -> bool {
        let most = self.0.current_max_send_streams().min(STREAMS_PER_CONNECTION as usize);
        let cx = &mut Context::from_waker(Waker::noop());
        self.streams() < most && matches!(self.0.clone().poll_ready(cx), Poll::Ready(Ok(())))
    }
}

/// What an upstream's TLS connections trust; nothing if it has none.
pub(super) struct Dialler(Option<Tls>);

struct Tls {
    authorities: Vec<CertificateDer<'static>>,
    http1: TlsConnector,
    http2: TlsConnector,
}

impl Dialler {
    pub fn new(settings: &UpstreamSettings) -> anyhow::Result<Self> {
        let mut secured = settings.servers.iter().filter_map(|to| settings.tls_name(to)).peekable();
        if secured.peek().is_none() {
            return Ok(Self(None));
        }
        for name in secured {
            ServerName::try_from(name).with_context(|| format!("`{name}` cannot be verified"))?;
        }
        let authorities = match settings.tls.as_ref().and_then(|tls| tls.ca.as_deref()) {
            Some(file) => read_chain(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        ensure!(!roots.is_empty(), "no certificate authority is trusted; set `tls.ca`");
        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let offering = |protocol: &str| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            TlsConnector::from(Arc::new(config))
        };
        Ok(Self(Some(Tls { authorities, http1: offering("http/1.1"), http2: offering("h2") })))
    }

    pub fn trusts_the_same(&self, other: &Self) -> bool {
        self.0.as_ref().map(|tls| &tls.authorities) == other.0.as_ref().map(|tls| &tls.authorities)
    }
}

impl Upstream {
    pub(super) async fn dial(&self, server: &Server, protocol: Protocol) -> io::Result<Channel> {
        let connect = async {
            let transport =
                self.secure(TcpStream::connect(server.address).await?, server, protocol);
            match (transport.await?, protocol) {
                (transport, Protocol::Http1) => Ok(Channel::Http1(Link::new(transport))),
                (transport, Protocol::Http2) => {
                    multiplex(transport).await.map_err(io::Error::other)
                }
            }
        };
        tokio::time::timeout(*self.settings.connect_timeout, connect).await?
    }

    async fn secure(
        &self,
        stream: TcpStream,
        server: &Server,
        protocol: Protocol,
    ) -> io::Result<Transport> {
        stream.set_nodelay(true)?;
        // A stream that times out leaves its connection in use, even if the server has vanished.
        #[cfg(target_os = "linux")]
        if protocol == Protocol::Http2 {
            socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(*self.settings.timeout))?;
        }
        let Some((tls, name)) =
            self.dialler.0.as_ref().zip(self.settings.tls_name(&server.settings))
        else {
            return Ok(Box::pin(stream));
        };
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        let connector = if protocol == Protocol::Http2 { &tls.http2 } else { &tls.http1 };
        Ok(Box::pin(connector.connect(name, stream).await?))
    }
}

async fn multiplex(transport: Transport) -> Result<Channel, h2::Error> {
    let (sender, connection) = h2::client::Builder::new()
        .enable_push(false)
        .initial_max_send_streams(STREAMS_PER_CONNECTION as usize)
        .initial_window_size(STREAM_WINDOW)
        // Room for every stream's window, so that one slow client cannot stall the others.
        .initial_connection_window_size(STREAM_WINDOW * STREAMS_PER_CONNECTION)
        .max_header_list_size(1 << 20)
        .handshake(transport)
        .await?;
    tokio::spawn(connection);
    Ok(Channel::Http2(Arc::new(Multiplex(sender))))
}
