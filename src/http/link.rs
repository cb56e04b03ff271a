//! An HTTP/1 connection's way out.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice, Write};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::io::ReadBuf;

use super::socket::{Reader, Socket};
use super::{Fields, Piece, Transport, malformed};

/// A piece smaller than this is copied in beside its neighbours, and a larger one is not.
const LARGE: usize = 16 << 10;
/// Bytes gathered, while more are at hand, before a write. Fewer and larger writes cost less.
const BACKLOG: usize = 192 << 10;

/// How the reader of a body will know where it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// This many bytes are still to come.
    Counted(u64),
    Chunked,
    UntilClose,
}

pub struct Link {
    socket: Arc<Mutex<Socket>>,
    /// Large pieces, and what came before each. They leave before `out`.
    bulk: VecDeque<Bytes>,
    out: Vec<u8>,
    /// Something was written since the last flush. TLS can hold bytes that `out` no longer does.
    is_dirty: bool,
    framing: Framing,
}

impl Link {
    pub fn new(transport: Transport) -> Self {
        let socket = Arc::new(Mutex::new(Socket { transport, received: 0 }));
        Self {
            socket,
            bulk: VecDeque::new(),
            out: Vec::new(),
            is_dirty: false,
            framing: Framing::Counted(0),
        }
    }

    /// The stream for a Pingora session to read the next message from.
    pub fn reader(&self) -> pingora_core::protocols::Stream {
        Box::new(Reader(self.socket.clone()))
    }

    /// Bytes read from this connection so far.
    pub fn received(&self) -> u64 {
        self.socket.lock().received
    }

    /// Queues a head whose start line is these three words.
    pub fn write_head(
        &mut self,
        start: [&str; 3],
        framing: Framing,
        add: impl FnOnce(&mut Fields),
    ) {
        for part in [start[0], " ", start[1], " ", start[2], "\r\n"] {
            self.out.extend_from_slice(part.as_bytes());
        }
        let mut fields = Fields::Lines(&mut self.out);
        add(&mut fields);
        if framing == Framing::Chunked {
            fields.add("Transfer-Encoding", "chunked");
        }
        self.out.extend_from_slice(b"\r\n");
        (self.framing, self.is_dirty) = (framing, true);
    }

    /// From here on, bytes pass as they are.
    pub fn become_tunnel(&mut self) {
        self.framing = Framing::UntilClose;
    }

    /// Fails rather than send a body that disagrees with its declared length.
    pub fn write(&mut self, piece: Piece) -> io::Result<()> {
        let is_last = piece.is_last();
        let (data, trailers) = match piece {
            Piece::Data(data) | Piece::Last(data) => (data, None),
            Piece::Trailers(trailers) => (Bytes::new(), Some(trailers)),
        };
        self.is_dirty = true;
        match &mut self.framing {
            Framing::Counted(left) => {
                let after = left.checked_sub(data.len() as u64);
                *left = after.filter(|left| *left == 0 || !is_last).ok_or_else(malformed)?;
                self.queue(data);
            }
            Framing::UntilClose => self.queue(data),
            Framing::Chunked => {
                if !data.is_empty() {
                    write!(self.out, "{:x}\r\n", data.len())?;
                    self.queue(data);
                    self.out.extend_from_slice(b"\r\n");
                }
                if is_last {
                    self.out.extend_from_slice(b"0\r\n");
                    let mut fields = Fields::Lines(&mut self.out);
                    trailers
                        .iter()
                        .flat_map(|all| all.iter())
                        .for_each(|(name, value)| fields.add(name, value));
                    self.out.extend_from_slice(b"\r\n");
                }
            }
        }
        Ok(())
    }

    fn queue(&mut self, data: Bytes) {
        if data.len() < LARGE {
            return self.out.extend_from_slice(&data);
        }
        if !self.out.is_empty() {
            self.bulk.push_back(std::mem::take(&mut self.out).into());
        }
        self.bulk.push_back(data);
    }

    pub fn poll_room(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let waiting = self.out.len() + self.bulk.iter().map(Bytes::len).sum::<usize>();
        if waiting < BACKLOG { Poll::Ready(Ok(())) } else { self.poll_flush(cx) }
    }

    pub fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        if !self.is_dirty {
            return Poll::Ready(Ok(()));
        }
        let transport = &mut self.socket.lock().transport;
        while !(self.bulk.is_empty() && self.out.is_empty()) {
            let mut written = if self.bulk.is_empty() {
                ready!(transport.as_mut().poll_write(cx, &self.out))?
            } else {
                let all = self.bulk.iter().map(|piece| &**piece).chain([&*self.out]);
                let slices: SmallVec<[IoSlice; 16]> = all.map(IoSlice::new).collect();
                ready!(transport.as_mut().poll_write_vectored(cx, &slices))?
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.bulk.retain_mut(|piece| {
                let taken = written.min(piece.len());
                piece.advance(taken);
                written -= taken;
                !piece.is_empty()
            });
            self.out.drain(..written);
        }
        ready!(transport.as_mut().poll_flush(cx))?;
        self.is_dirty = false;
        Poll::Ready(Ok(()))
    }

    /// Gives back the memory that a large message took.
    pub fn rest(&mut self) {
        self.out.shrink_to(LARGE);
    }

    /// Whether an idle connection has neither closed nor spoken. It takes no system call to say yes.
    pub fn is_quiet(&self) -> bool {
        self.poll_discard(&mut Context::from_waker(Waker::noop()), &mut [0]).is_pending()
    }

    /// Whether the reader of the present body would take a clean close for its end.
    pub fn ends_by_closing(&self) -> bool {
        self.framing == Framing::UntilClose
    }

    /// Has the connection reset when it is dropped.
    pub fn reset(&self) -> io::Result<()> {
        socket2::SockRef::from(self.socket.lock().transport.tcp()).set_linger(Some(Duration::ZERO))
    }

    /// Says goodbye and reads until the peer does. Closing with bytes unread would reset the
    /// connection, and the peer could lose the response that explains why.
    pub async fn close(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await?;
        poll_fn(|cx| self.socket.lock().transport.as_mut().poll_shutdown(cx)).await?;
        while poll_fn(|cx| self.poll_discard(cx, &mut [0; 4096])).await? > 0 {}
        Ok(())
    }

    fn poll_discard(&self, cx: &mut Context, scratch: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut scratch = ReadBuf::new(scratch);
        ready!(self.socket.lock().transport.as_mut().poll_read(cx, &mut scratch))?;
        Poll::Ready(Ok(scratch.filled().len()))
    }
}
