//! The upstream's end of one exchange.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{io, iter};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::RecvStream;
use h2::client::ResponseFuture;
use http::{HeaderMap, Method, StatusCode, Uri, header};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::v1::client::HttpSession;

use super::channel::{Channel, Multiplex, Protocol};
use super::{Server, Upstream};
use crate::clock::Time;
use crate::proxy::wire::{
    End, Fields, Framing, Length, Link, Outflow, Piece, Rest, content_length, is_plainly_chunked,
    malformed, poll_inflow, poll_session, session_error,
};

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

#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation per request")]
pub enum Origin {
    Http1 {
        session: HttpSession,
        link: Link,
        /// Once there is one, it reads the body in the session's place.
        rest: Option<Rest>,
    },
    Http2 {
        response: ResponseFuture,
        answer: Option<(ResponseHeader, RecvStream)>,
        outflow: Outflow,
        connection: Arc<Multiplex>,
    },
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
    fn forewarn(&self, session: &mut HttpSession) -> pingora::Result<()> {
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

impl Origin {
    /// Ready when the final response's head has come. Interim responses are dropped.
    pub fn poll_head(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Http1 { session, .. } => loop {
                ready!(poll_session(session.read_response(), cx))?;
                let head = session.resp_header().ok_or_else(malformed)?;
                let is_switch = head.status == StatusCode::SWITCHING_PROTOCOLS;
                let is_coded = head.headers.contains_key(header::TRANSFER_ENCODING);
                if is_switch && !session.was_upgraded()
                    || is_coded && !is_plainly_chunked(&head.headers)
                {
                    return Poll::Ready(Err(malformed()));
                }
                if is_switch || !head.status.is_informational() {
                    return Poll::Ready(Ok(()));
                }
            },
            Self::Http2 { response, answer, .. } => {
                let response = ready!(Pin::new(response).poll(cx)).map_err(io::Error::other)?;
                let (head, body) = response.into_parts();
                *answer = Some((head.into(), body));
                Poll::Ready(Ok(()))
            }
        }
    }

    /// The response's head, and whether that is all of it.
    pub fn response(&mut self) -> Option<(&ResponseHeader, bool)> {
        match self {
            Self::Http1 { session, .. } => {
                let is_whole = session.resp_header().is_some() && session.is_body_done();
                session.resp_header().map(|head| (head, is_whole))
            }
            Self::Http2 { answer, .. } => {
                answer.as_ref().map(|(head, body)| (head, body.is_end_stream()))
            }
        }
    }

    /// Drops a short body that came with its head. False if there is more of it.
    pub fn skip_body(&mut self) -> bool {
        let arrived = iter::from_fn(|| poll_fn(|cx| self.poll_read(cx)).now_or_never()?.ok());
        arrived.take(4).any(|piece| piece.is_last())
    }

    pub fn become_tunnel(&mut self) {
        if let Self::Http1 { link, .. } = self {
            link.become_tunnel();
        }
    }

    /// Lets other requests use an HTTP/2 connection while this one does.
    pub fn share(&self, server: &Server, worker: usize, now: Time) {
        if let Self::Http2 { connection, .. } = self {
            server.keep(worker, Channel::Http2(connection.clone()), now);
        }
    }

    /// After a whole exchange, keeps the connection if the server will.
    pub fn recycle(self, server: &Server, worker: usize, now: Time) {
        self.share(server, worker, now);
        if let Self::Http1 { mut session, mut link, rest } = self {
            session.respect_keepalive();
            let is_kept = match rest {
                Some(rest) => rest.is_read() && session.will_keepalive(),
                None => session.reuse().now_or_never().flatten().is_some(),
            };
            if is_kept {
                link.rest();
                server.keep(worker, Channel::Http1(link), now);
            }
        }
    }
}

/// If the body has a declared length and more is due. After a read, the session holds none of it.
fn bytes_to_come(session: &mut HttpSession) -> Option<u64> {
    let is_counted = !(session.is_body_done() || session.was_upgraded());
    let headers = &session.resp_header().filter(|_| is_counted)?.headers;
    let length = content_length(headers).ok()??;
    let left = length.checked_sub(session.body_bytes_received() as u64)?;
    (left > 0 && !headers.contains_key(header::TRANSFER_ENCODING)).then_some(left)
}

impl End for Origin {
    fn poll_read(&mut self, cx: &mut Context) -> Poll<io::Result<Piece>> {
        match self {
            Self::Http1 { rest: Some(rest), .. } => rest.poll_read(cx),
            Self::Http1 { session, link, rest } => {
                let data = ready!(poll_session(session.read_body_bytes(), cx))?;
                *rest = bytes_to_come(session).map(|length| Rest::new(link, length));
                Poll::Ready(Ok(Piece::new(data, session.is_body_done())))
            }
            Self::Http2 { answer: Some((_, body)), .. } => poll_inflow(body, cx),
            Self::Http2 { answer: None, .. } => Poll::Ready(Ok(Piece::Last(Bytes::new()))),
        }
    }

    fn poll_room(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Http1 { link, .. } => link.poll_room(cx),
            Self::Http2 { outflow, .. } => outflow.poll_room(cx),
        }
    }

    fn write(&mut self, piece: Piece) -> io::Result<()> {
        // A client's trailers could pass for headers that only the gateway may set.
        let piece = if let Piece::Trailers(_) = piece { Piece::Last(Bytes::new()) } else { piece };
        match self {
            Self::Http1 { link, .. } => link.write(piece),
            Self::Http2 { outflow, .. } => outflow.write(piece),
        }
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Http1 { link, .. } => link.poll_flush(cx),
            Self::Http2 { .. } => Poll::Ready(Ok(())),
        }
    }
}
