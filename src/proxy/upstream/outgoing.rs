//! Starts a request on a connection to an upstream.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use http::{HeaderMap, Method, Uri, header};
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_http::RequestHeader;

use super::channel::{Channel, Multiplex, Protocol};
use super::{Origin, Server, Upstream};
use crate::clock::Time;
use crate::http::{Fields, Framing, Length, Link, Outflow, session_error};

/// The head of a request to an upstream.
pub struct Outgoing<'a, F> {
    pub method: &'a Method,
    pub target: &'a str,
    /// If the client named none, the server's is used.
    pub host: Option<&'a str>,
    pub length: Length,
    pub protocol: Protocol,
    pub is_websocket: bool,
    /// Adds every header but those that follow from the above.
    pub add_fields: F,
}

impl Upstream {
    /// Starts `request` on one of this worker's open connections to `server`, if there is one.
    pub fn reuse(
        &self,
        server: &Server,
        worker: usize,
        request: &Outgoing<impl Fn(&mut Fields)>,
        now: Time,
    ) -> Option<io::Result<Origin>> {
        let channel = server.reuse(worker, request.protocol, now - *self.settings.idle_timeout)?;
        Some(self.start(server, channel, request))
    }

    /// Starts `request` on a new connection.
    pub async fn connect(
        &self,
        server: &Server,
        request: &Outgoing<'_, impl Fn(&mut Fields)>,
    ) -> io::Result<Origin> {
        // Boxed, so that a handshake's size is not part of every request's.
        let channel = Box::pin(self.dial(server, request.protocol)).await?;
        self.start(server, channel, request)
    }

    fn start(
        &self,
        server: &Server,
        channel: Channel,
        request: &Outgoing<impl Fn(&mut Fields)>,
    ) -> io::Result<Origin> {
        let chosen = self.settings.host.as_ref().map(|host| host.as_str());
        let host = chosen.or(request.host).unwrap_or(server.settings.address.authority.as_str());
        match channel {
            Channel::Http1(link) => request.over_http1(link, host),
            Channel::Http2(connection) => {
                let is_tls = self.settings.tls_name(&server.settings).is_some();
                request.over_http2(connection, if is_tls { "https" } else { "http" }, host)
            }
        }
    }
}

impl<F: Fn(&mut Fields)> Outgoing<'_, F> {
    fn add_all_fields(&self, fields: &mut Fields) {
        (self.add_fields)(fields);
        if let Length::Exact(length) = self.length {
            fields.add_number("Content-Length", length);
        }
    }

    fn over_http1(&self, mut link: Link, host: &str) -> io::Result<Origin> {
        let framing = match self.length {
            Length::Absent => Framing::Counted(0),
            Length::Exact(length) => Framing::Counted(length),
            Length::Unknown => Framing::Chunked,
        };
        link.write_head([self.method.as_str(), self.target, "HTTP/1.1"], framing, |fields| {
            fields.add("Host", host);
            self.add_all_fields(fields);
            if self.is_websocket {
                fields.add("Connection", "Upgrade");
                fields.add("Upgrade", "websocket");
            }
        });
        let mut session = HttpSession::new(link.reader());
        if self.method == Method::HEAD || self.is_websocket {
            self.forewarn(&mut session).map_err(|error| session_error(&error))?;
        }
        Ok(Origin::Http1 { session, link, rest: None })
    }

    /// The response to a HEAD or an upgrade is framed differently, so its reader has to know.
    fn forewarn(&self, session: &mut HttpSession) -> pingora_core::Result<()> {
        let mut outline = RequestHeader::build_no_case(self.method, b"/", Some(1))?;
        if self.is_websocket {
            outline.insert_header(header::UPGRADE, "websocket")?;
        }
        session.write_request_header(outline.into()).now_or_never().transpose().map(drop)
    }

    fn over_http2(
        &self,
        connection: Arc<Multiplex>,
        scheme: &str,
        host: &str,
    ) -> io::Result<Origin> {
        let mut request = http::Request::new(());
        let uri = Uri::builder().scheme(scheme).authority(host).path_and_query(self.target).build();
        *request.uri_mut() = uri.map_err(io::Error::other)?;
        *request.method_mut() = self.method.clone();
        *request.headers_mut() = HeaderMap::with_capacity(16);
        let mut fields = Fields::Map(request.headers_mut());
        self.add_all_fields(&mut fields);
        fields.add("te", "trailers");
        let sent = connection.0.clone().send_request(request, self.length.is_empty());
        let (response, stream) = sent.map_err(io::Error::other)?;
        Ok(Origin::Http2 { response, answer: None, outflow: Outflow::new(stream), connection })
    }
}
