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
use http::{StatusCode, header};
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_http::ResponseHeader;

use super::Server;
use super::channel::{Channel, Multiplex};
use crate::clock::Time;
use crate::http::{
    End, Link, Outflow, Piece, Rest, content_length, is_plainly_chunked, malformed, poll_inflow,
    poll_session,
};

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
