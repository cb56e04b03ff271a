//! An HTTP/2 connection: many requests at once, all on the connection's task.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{HeaderMap, StatusCode};
use pingora_core::protocols::http::authority::validate_request_authority;
use pingora_core::protocols::http::v2::server::default_h2_options;
use pingora_http::RequestHeader;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::{Connection, Downstream, LINGER, ResponseHead};
use crate::clock::{self, Time};
use crate::http::{Alarm, End, Fields, Length, Outflow, Piece, Transport, poll_inflow};
use crate::proxy::exchange;
use crate::proxy::problem::Problem;
use crate::proxy::request::Request;

/// Bytes that a client may send ahead, on one stream and on all of them.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 2 << 20;
/// `h2` bounds the streams that are open. This also bounds those that a client has reset and whose
/// work has not yet noticed.
const MOST_EXCHANGES: usize = 1000;
/// The longest that a client who is still reading is expected to go without a window update.
const READERS_PAUSE: Duration = Duration::from_secs(10);

pub(super) async fn serve(connection: &Connection<'_>, mut transport: Transport) -> io::Result<()> {
    let http = &connection.proxy.http;
    let handshake = default_h2_options()
        .max_header_list_size(http.max_header_size.0.try_into().unwrap_or(u32::MAX))
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .handshake::<_, Bytes>(&mut transport);
    let mut h2 = timeout(*http.header_timeout, handshake).await?.map_err(io::Error::other)?;

    let mut exchanges = FuturesUnordered::new();
    let (mut alarm, mut idle_since, mut has_said_goodbye) = (Alarm::default(), None, false);
    let mut last_busy = Time::EPOCH;
    poll_fn(|cx| {
        loop {
            // Exchanges go first, so that all that they wrote leaves in one system call.
            let was_busy = !exchanges.is_empty();
            while let Poll::Ready(Some(())) = exchanges.poll_next_unpin(cx) {}
            let has_timed_out = exchanges.is_empty() && {
                let since = *idle_since.get_or_insert_with(clock::now);
                last_busy = if was_busy { since } else { last_busy };
                let deadline = match has_said_goodbye {
                    false => connection.idle_deadline(since),
                    // The end of a response may still be on its way.
                    true if h2.has_streams() => since + *http.body_timeout,
                    true => since + LINGER,
                };
                alarm.poll(cx, deadline).is_ready()
            };
            if has_timed_out && has_said_goodbye {
                return Poll::Ready(());
            }
            if !has_said_goodbye && (has_timed_out || connection.proxy.drain.has_begun()) {
                h2.graceful_shutdown();
                (idle_since, has_said_goodbye) = (None, true);
                continue;
            }
            let before = exchanges.len();
            while let Poll::Ready(accepted) = h2.poll_accept(cx) {
                let Some(Ok((request, mut respond))) = accepted else { return Poll::Ready(()) };
                if exchanges.len() < MOST_EXCHANGES {
                    exchanges.push(run(connection, request, respond));
                } else {
                    respond.send_reset(Reason::REFUSED_STREAM);
                }
            }
            if exchanges.len() == before {
                return Poll::Pending;
            }
            idle_since = None;
        }
    })
    .await;
    // This fails their streams, so each exchange now ends as one whose client has left.
    drop(h2);
    while exchanges.next().await.is_some() {}
    if has_said_goodbye {
        timeout(*http.body_timeout, linger(transport, last_busy)).await??;
    }
    Ok(())
}

/// The end of a response may still be in the kernel. A client that is reading it sends window
/// updates, and on a closed socket those would draw a reset that discards the rest.
async fn linger(mut transport: Transport, last_busy: Time) -> io::Result<()> {
    transport.shutdown().await?;
    let mut patience = (last_busy + READERS_PAUSE).since(clock::now());
    while timeout(patience, transport.read(&mut [0; 1024])).await?? > 0 {
        patience = READERS_PAUSE;
    }
    Ok(())
}

async fn run(
    connection: &Connection<'_>,
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
) {
    let (head, body) = request.into_parts();
    let head = RequestHeader::from(head);
    let (request, fault) = Request::read(&head, !body.is_end_stream(), &connection.proxy.http);
    let fault =
        fault.or_else(|| validate_request_authority(&head).err().map(|_| Problem::BAD_HOST));
    let mut client = Http2 { body, respond, outflow: None, is_kept: true };
    exchange::run(connection, &request, fault, &mut client, &mut Alarm::default()).await;
}

struct Http2 {
    body: RecvStream,
    respond: SendResponse<Bytes>,
    outflow: Option<Outflow>,
    is_kept: bool,
}

impl Downstream for Http2 {
    fn poll_gone(&mut self, cx: &mut Context) -> Poll<()> {
        match &mut self.outflow {
            Some(outflow) => outflow.stream.poll_reset(cx).map(drop),
            None => self.respond.poll_reset(cx).map(drop),
        }
    }

    fn invite_body(&mut self) {
        let mut interim = http::Response::new(());
        *interim.status_mut() = StatusCode::CONTINUE;
        // If the stream has failed, reading its body says so.
        let _ = self.respond.send_informational(interim);
    }

    fn respond(&mut self, head: ResponseHead, add: impl FnOnce(&mut Fields)) -> io::Result<()> {
        let mut response = http::Response::new(());
        *response.status_mut() = head.status;
        *response.headers_mut() = HeaderMap::with_capacity(16);
        let mut fields = Fields::Map(response.headers_mut());
        add(&mut fields);
        if let Length::Exact(length) = head.length {
            fields.add_number("content-length", length);
        }
        let stream = self.respond.send_response(response, !head.has_body);
        self.outflow = Some(Outflow::new(stream.map_err(io::Error::other)?));
        Ok(())
    }

    fn is_kept(&self) -> bool {
        self.is_kept
    }

    fn close_afterwards(&mut self) {
        self.is_kept = false;
    }

    fn abort(&mut self) {
        self.is_kept = false;
        self.respond.send_reset(Reason::INTERNAL_ERROR);
    }
}

impl End for Http2 {
    fn poll_read(&mut self, cx: &mut Context) -> Poll<io::Result<Piece>> {
        poll_inflow(&mut self.body, cx)
    }

    fn poll_room(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.outflow.as_mut().map_or(Poll::Ready(Ok(())), |outflow| outflow.poll_room(cx))
    }

    fn write(&mut self, piece: Piece) -> io::Result<()> {
        self.outflow.as_mut().ok_or(io::ErrorKind::NotConnected)?.write(piece)
    }

    fn poll_flush(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
