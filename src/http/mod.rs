//! Bytes in and out, in the same terms for clients and upstreams, HTTP/1 and HTTP/2.
//!
//! Pingora reads HTTP/1: it parses heads, validates them and finds where bodies end. Writing needs
//! none of that, so heads go straight into a connection's buffer, without a second header map.

mod alarm;
mod fields;
mod http2;
mod link;
mod rest;
mod service;
mod socket;

use std::io;
use std::pin::pin;
use std::task::{Context, Poll};

pub use alarm::Alarm;
use bytes::Bytes;
pub use fields::{Fields, HopByHop, content_length, is_plainly_chunked, spelled, tokens};
use http::HeaderMap;
pub use http2::{Outflow, poll_inflow};
pub use link::{Framing, Link};
pub use rest::Rest;
pub use service::{HttpService, ServiceRequest, serve_connection};
pub use socket::Transport;

/// The size of a body, as its head declares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Absent,
    Exact(u64),
    Unknown,
}

impl Length {
    pub fn is_empty(self) -> bool {
        matches!(self, Self::Absent | Self::Exact(0))
    }
}

/// A part of a body.
#[derive(Clone, Debug)]
pub enum Piece {
    Data(Bytes),
    /// The end of the body, which may be empty.
    Last(Bytes),
    Trailers(Box<HeaderMap>),
}

impl Piece {
    pub fn new(data: Option<Bytes>, is_last: bool) -> Self {
        match data {
            Some(data) if !is_last => Self::Data(data),
            data => Self::Last(data.unwrap_or_default()),
        }
    }

    pub fn data(&self) -> &[u8] {
        match self {
            Self::Data(data) | Self::Last(data) => data,
            Self::Trailers(_) => &[],
        }
    }

    pub fn is_last(&self) -> bool {
        !matches!(self, Self::Data(_))
    }
}

/// One end of an exchange: a body to read from it, and a body to write to it.
///
/// No call blocks the other direction, so a peer may answer while it is still being sent to.
pub trait End {
    fn poll_read(&mut self, cx: &mut Context) -> Poll<io::Result<Piece>>;

    /// Ready when the peer has taken enough of what was written. This is what bounds memory.
    fn poll_room(&mut self, cx: &mut Context) -> Poll<io::Result<()>>;

    fn write(&mut self, piece: Piece) -> io::Result<()>;

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>>;
}

/// Polls one of Pingora's reads once. Only for those that keep their progress in the session:
/// bodies, the response head, and the watch on an idle client.
pub fn poll_session<T>(
    read: impl Future<Output = pingora_core::Result<T>>,
    cx: &mut Context,
) -> Poll<io::Result<T>> {
    pin!(read).poll(cx).map_err(|error| session_error(&error))
}

/// Keeps the kind of a Pingora error, and drops its text, which can quote headers.
pub fn session_error(error: &pingora_core::Error) -> io::Error {
    use pingora_core::ErrorType::{ConnectionClosed, ReadError};
    match error.etype() {
        ConnectionClosed | ReadError => closed(),
        _ => malformed(),
    }
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the connection was closed")
}

pub fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the message is not valid HTTP")
}

/// Appends `parts` to a header's value or a body, with none of the cost of `format!`.
#[inline]
pub fn push<const N: usize>(text: &mut Vec<u8>, parts: [&str; N]) {
    for part in parts {
        text.extend_from_slice(part.as_bytes());
    }
}
