//! The rest of a long body of known length, read past Pingora.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use tokio::io::AsyncReadExt;

use super::{Link, Piece, closed};

/// Bytes asked for in one read, at the most and, unless fewer are left, at the least.
const MOST: u64 = 192 << 10;
const LEAST: u64 = 16 << 10;

/// Pingora reads 64 KiB at a time and then copies it. Such a body needs no parsing, only a count.
pub struct Rest {
    left: u64,
    buffer: BytesMut,
}

impl Rest {
    pub fn new(left: u64) -> Self {
        Self { left, buffer: BytesMut::new() }
    }

    pub fn is_read(&self) -> bool {
        self.left == 0
    }

    pub fn poll_read(&mut self, cx: &mut Context, link: &Link) -> Poll<io::Result<Piece>> {
        if (self.buffer.capacity() as u64) < self.left.min(LEAST) {
            self.buffer.reserve(self.left.min(MOST) as usize);
        }
        let mut reader = link.reader().take(self.left);
        let size = ready!(pin!(reader.read_buf(&mut self.buffer)).poll(cx));
        self.left -= size.ok().filter(|size| *size > 0).ok_or_else(closed)? as u64;
        Poll::Ready(Ok(Piece::new(Some(self.buffer.split().freeze()), self.is_read())))
    }
}
