//! The rest of a long body of known length, read past Pingora.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use pingora_core::protocols::Stream;
use tokio::io::{AsyncReadExt, Take};

use super::{Link, Piece, closed};

/// Bytes asked for in one read, at the most and, unless fewer are left, at the least.
const MOST: u64 = 192 << 10;
const LEAST: u64 = 16 << 10;

/// Pingora reads 64 KiB at a time and then copies it. Such a body needs no parsing, only a count.
pub struct Rest {
    reader: Take<Stream>,
    buffer: BytesMut,
}

impl Rest {
    pub fn new(link: &Link, length: u64) -> Self {
        Self { reader: link.reader().take(length), buffer: BytesMut::new() }
    }

    pub fn is_read(&self) -> bool {
        self.reader.limit() == 0
    }

    pub fn poll_read(&mut self, cx: &mut Context) -> Poll<io::Result<Piece>> {
        let left = self.reader.limit();
        if (self.buffer.capacity() as u64) < left.min(LEAST) {
            self.buffer.reserve(left.min(MOST) as usize);
        }
        Poll::Ready(match ready!(pin!(self.reader.read_buf(&mut self.buffer)).poll(cx)) {
            Ok(1..) => Ok(Piece::new(Some(self.buffer.split().freeze()), self.is_read())),
            _ => Err(closed()),
        })
    }
}
