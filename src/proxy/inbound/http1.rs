//! An HTTP/1 connection: one request after another.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use http::{StatusCode, Version, header};
use pingora_core::protocols::http::v1::server::HttpSession;
use pingora_http::{RequestHeader, ResponseHeader};

use super::{Connection, Downstream, LINGER, MOST_DISCARDED, ResponseHead};
use crate::clock;
use crate::http::{Alarm, End, Fields, Framing, Length, Link, Piece, Transport, poll_session};
use crate::proxy::exchange;
use crate::proxy::problem::Problem;
use crate::proxy::request::Request;

pub(super) async fn serve(connection: &Connection<'_>, transport: Transport) -> io::Result<()> {
    let (mut link, mut alarm, mut pipelined) = (Link::new(transport), Alarm::default(), None);
    loop {
        let mut session = HttpSession::new(link.reader());
        session.set_read_timeout(None);
        session.set_pipelining_enabled(true);
        let has_begun = pipelined.take().map(|bytes| session.set_pipelined_prefix(bytes)).is_some();
        match read_head(connection, &mut session, &link, &mut alarm, has_begun).await {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(problem) => {
                connection.proxy.metrics.answered(&problem);
                link.become_tunnel();
                link.write(Piece::Last(problem.as_last_words().into()))?;
                break;
            }
        }
        let head = take_head(&mut session);
        let (request, fault) = Request::read(&head, false, &connection.proxy.http);
        let mut client = Http1 {
            // After a request that is not understood, neither is where the next one starts.
            is_kept: session.will_keepalive() && fault.is_none(),
            is_body_withheld: request.expects_continue,
            is_aborted: false,
            session: &mut session,
            link: &mut link,
            request: &request,
            connection,
        };
        exchange::run(connection, &request, fault, &mut client, &mut alarm).await;
        if client.is_aborted && !request.is_websocket && client.link.ends_by_closing() {
            return link.reset();
        }
        if !(client.is_kept && session.is_body_done()) {
            break;
        }
        let Some(Ok(Some(rest))) = session.reuse().now_or_never() else { break };
        // Some clients end a body with a line break, which starts no request (RFC 9112, 2.2).
        pipelined = rest.into_parts().1.filter(|bytes| !bytes.trim_ascii().is_empty());
        link.rest();
    }
    Box::pin(tokio::time::timeout(LINGER, link.close())).await?
}

/// False if the client closed, or stayed idle for too long. The deadline is for the whole head,
/// so dripping it byte by byte gains nothing.
async fn read_head(
    connection: &Connection<'_>,
    session: &mut HttpSession,
    link: &Link,
    alarm: &mut Alarm,
    has_begun: bool,
) -> Result<bool, Problem> {
    let http = &connection.proxy.http;
    let (idle_since, received_before) = (clock::now(), link.received());
    let mut begun_at = has_begun.then_some(idle_since);
    let size = {
        let mut read = pin!(session.read_request());
        poll_fn(|cx| {
            let outcome = match read.as_mut().poll(cx) {
                Poll::Ready(Ok(size)) => return Poll::Ready(Ok(size)),
                outcome => outcome,
            };
            let received = link.received() - received_before;
            if outcome.is_ready() || received > http.max_header_size.0 {
                let is_large = received > http.max_header_size.0;
                return Poll::Ready(Err(if is_large {
                    Problem::HEAD_TOO_LARGE
                } else {
                    Problem::MALFORMED
                }));
            }
            if received == 0 && begun_at.is_none() {
                return alarm.poll(cx, connection.idle_deadline(idle_since)).map(|()| Ok(None));
            }
            let deadline = *begun_at.get_or_insert_with(clock::now) + *http.header_timeout;
            alarm.poll(cx, deadline).map(|()| Err(Problem::HEAD_TIMEOUT))
        })
        .await?
    };
    match size {
        None => Ok(false),
        Some(size) if size as u64 > http.max_header_size.0 => Err(Problem::HEAD_TOO_LARGE),
        Some(_) if has_two_lengths(session) => Err(Problem::AMBIGUOUS_LENGTH),
        Some(_) => Ok(true),
    }
}

/// Given both headers, Pingora drops `Content-Length` and marks the connection for closing. A
/// proxy in front may have believed the other, so such a request is not forwarded at all.
fn has_two_lengths(session: &HttpSession) -> bool {
    const NAME: &[u8] = b"content-length:";
    let is_length =
        |line: &[u8]| line.get(..NAME.len()).is_some_and(|it| it.eq_ignore_ascii_case(NAME));
    !session.will_keepalive()
        && session.get_header(header::TRANSFER_ENCODING).is_some()
        && session.get_headers_raw_bytes().split(|byte| *byte == b'\n').any(is_length)
}

/// Moves the head out, so that it can be read while the session reads the body.
fn take_head(session: &mut HttpSession) -> RequestHeader {
    // This settles the body's framing, after which only an upgrade needs the session's head.
    session.is_body_done();
    if session.is_upgrade_req() {
        return session.req_header().clone();
    }
    std::mem::replace(session.req_header_mut(), http::Request::new(()).into_parts().0.into())
}

struct Http1<'a> {
    session: &'a mut HttpSession,
    link: &'a mut Link,
    request: &'a Request<'a>,
    connection: &'a Connection<'a>,
    /// The connection can carry another request.
    is_kept: bool,
    /// The client waits for `100 Continue`.
    is_body_withheld: bool,
    is_aborted: bool,
}

impl Http1<'_> {
    fn can_finish_body(&mut self) -> bool {
        let is_large = matches!(self.request.length, Length::Exact(size) if size > MOST_DISCARDED);
        self.session.is_body_done() || !(is_large || self.is_body_withheld)
    }

    /// Has the session read whatever follows as one endless body.
    fn become_tunnel(&mut self) {
        if let Ok(switch) = ResponseHeader::build_no_case(StatusCode::SWITCHING_PROTOCOLS, None) {
            self.session.write_response_header(switch.into()).now_or_never();
        }
    }
}

impl Downstream for Http1<'_> {
    fn poll_gone(&mut self, cx: &mut Context) -> Poll<()> {
        poll_session(self.session.read_body_or_idle(true), cx).map(drop)
    }

    fn invite_body(&mut self) {
        self.is_body_withheld = false;
        self.link.write_head(["HTTP/1.1", "100", "Continue"], Framing::Counted(0), |_| {});
    }

    fn respond(&mut self, head: ResponseHead, add: impl FnOnce(&mut Fields)) -> io::Result<()> {
        let is_switch = head.status == StatusCode::SWITCHING_PROTOCOLS;
        let is_old = self.request.head.version != Version::HTTP_11;
        let framing = match head.length {
            _ if is_switch => Framing::UntilClose,
            _ if !head.has_body => Framing::Counted(0),
            Length::Exact(length) => Framing::Counted(length),
            _ if is_old => Framing::UntilClose,
            _ => Framing::Chunked,
        };
        self.is_kept &= framing != Framing::UntilClose
            && self.can_finish_body()
            && !self.connection.proxy.drain.has_begun();
        let reason = head.status.canonical_reason().unwrap_or_default();
        self.link.write_head(["HTTP/1.1", head.status.as_str(), reason], framing, |fields| {
            add(fields);
            if let Length::Exact(length) = head.length {
                fields.add_number("Content-Length", length);
            }
            if is_switch {
                fields.add("Connection", "Upgrade");
                fields.add("Upgrade", "websocket");
            } else if !self.is_kept {
                fields.add("Connection", "close");
            } else if is_old {
                fields.add("Connection", "keep-alive");
            }
        });
        if is_switch {
            self.become_tunnel();
        }
        Ok(())
    }

    fn is_kept(&self) -> bool {
        self.is_kept
    }

    fn close_afterwards(&mut self) {
        self.is_kept = false;
    }

    fn abort(&mut self) {
        (self.is_kept, self.is_aborted) = (false, true);
    }
}

impl End for Http1<'_> {
    fn poll_read(&mut self, cx: &mut Context) -> Poll<io::Result<Piece>> {
        let data = ready!(poll_session(self.session.read_body_bytes(), cx));
        // After a fault Pingora calls the body done, though its end was never found.
        self.is_kept &= data.is_ok();
        Poll::Ready(Ok(Piece::new(data?, self.session.is_body_done())))
    }

    fn poll_room(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.link.poll_room(cx)
    }

    fn write(&mut self, piece: Piece) -> io::Result<()> {
        self.link.write(piece)
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.link.poll_flush(cx)
    }
}
