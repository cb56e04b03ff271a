//! The two bodies of an HTTP/2 stream, under flow control.

use std::io;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{RecvStream, SendStream};

use super::Piece;

pub fn poll_inflow(body: &mut RecvStream, cx: &mut Context) -> Poll<io::Result<Piece>> {
    let piece = match ready!(body.poll_data(cx)).transpose().map_err(io::Error::other)? {
        Some(data) => {
            body.flow_control().release_capacity(data.len()).map_err(io::Error::other)?;
            Piece::new(Some(data), body.is_end_stream())
        }
        None => match ready!(body.poll_trailers(cx)).map_err(io::Error::other)? {
            Some(trailers) => Piece::Trailers(trailers.into()),
            None => Piece::Last(Bytes::new()),
        },
    };
    Poll::Ready(Ok(piece))
}

pub struct Outflow {
    pub stream: SendStream<Bytes>,
    /// `h2` buffers whatever it is given, so each piece must leave before the next is taken.
    is_sending: bool,
}

impl Outflow {
    pub fn new(stream: SendStream<Bytes>) -> Self {
        Self { stream, is_sending: false }
    }

    pub fn poll_room(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.is_sending {
            // Capacity is counted beyond what is buffered.
            self.stream.reserve_capacity(1);
            while self.stream.capacity() == 0 {
                let granted = ready!(self.stream.poll_capacity(cx));
                granted.ok_or(io::ErrorKind::BrokenPipe)?.map_err(io::Error::other)?;
            }
            self.is_sending = false;
        }
        Poll::Ready(Ok(()))
    }

    pub fn write(&mut self, piece: Piece) -> io::Result<()> {
        self.is_sending = !piece.is_last();
        match piece {
            Piece::Data(data) => self.stream.send_data(data, false),
            Piece::Last(data) => self.stream.send_data(data, true),
            Piece::Trailers(trailers) => self.stream.send_trailers(*trailers),
        }
        .map_err(io::Error::other)
    }
}
