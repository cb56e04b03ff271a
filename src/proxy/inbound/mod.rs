//! The clients' side: from a listening socket to a request's head.

mod census;
mod drain;
mod http1;
mod http2;
mod listener;
mod proxy_protocol;

use std::io;
use std::net::IpAddr;
use std::task::{Context, Poll};
use std::time::Duration;

pub use census::Census;
pub use drain::Drain;
use http::StatusCode;
pub use listener::Listener;

use super::Proxy;
use crate::clock::Time;
use crate::http::{End, Fields, Length};

/// A refused request's body is read and dropped, up to this size, to keep its connection open.
pub const MOST_DISCARDED: u64 = 1 << 20;
/// How long a closing connection waits for its client to close too.
const LINGER: Duration = Duration::from_secs(2);

/// What the requests on one connection share.
pub struct Connection<'a> {
    pub proxy: &'a Proxy,
    pub listener: &'a Listener,
    pub worker: usize,
    /// The socket's peer, or the one that a PROXY protocol header names.
    pub peer: IpAddr,
    pub peer_text: String,
    pub is_trusted: bool,
}

/// The client's end of one exchange.
pub trait Downstream: End {
    /// Ready when the client has left. Only for when the request's body has been read.
    fn poll_gone(&mut self, cx: &mut Context) -> Poll<()>;

    /// Sends `100 Continue`.
    fn invite_body(&mut self);

    fn respond(&mut self, head: ResponseHead, add: impl FnOnce(&mut Fields)) -> io::Result<()>;

    /// Whether the rest of the request is worth reading, so that the client can end it cleanly.
    fn is_kept(&self) -> bool;

    /// Gives up on the rest of the request, and over HTTP/1 on the connection.
    fn close_afterwards(&mut self);

    /// Ends the exchange so that the client cannot take a part of a response for the whole.
    fn abort(&mut self);
}

#[derive(Clone, Copy)]
pub struct ResponseHead {
    pub status: StatusCode,
    /// What `Content-Length` says. The answer to a HEAD has a length and no body.
    pub length: Length,
    pub has_body: bool,
}

impl Connection<'_> {
    /// When to close a connection that has carried nothing since `since`.
    fn idle_deadline(&self, since: Time) -> Time {
        since + self.proxy.drain.idle_timeout(*self.proxy.http.idle_timeout)
    }
}
