//! One connection to one server: commands out, replies in, in order.
//!
//! The `redis` crate's connections write from a task of their own, some time after they are asked
//! to. A deadline that measures Redis has to know when the write happened, and what has arrived.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use redis::{Cmd, FromRedisValue, Value};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio_rustls::client::TlsStream;

use super::RedisError;
use super::resp::RespDecoder;
use super::socket::RedisSocket;
use crate::config::settings::Address;

/// The cause given when a server ends the connection.
pub const CLOSED: &str = "it closed the connection";

/// The least room, in bytes, offered to a read.
const READ_SIZE: usize = 4096;

pub enum MaybeTls {
    Plain(RedisSocket),
    Tls(Box<TlsStream<RedisSocket>>),
}

trait ReadWrite: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> ReadWrite for T {}

impl MaybeTls {
    fn as_read_write(&mut self) -> &mut dyn ReadWrite {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(tls) => tls,
        }
    }

    fn socket(&mut self) -> &mut RedisSocket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(tls) => tls.get_mut().0,
        }
    }
}

pub struct RedisConnection {
    pub address: Address,
    stream: MaybeTls,
    outgoing: Vec<u8>,
    /// How much of `outgoing` the stream has taken.
    written: usize,
    incoming: RespDecoder,
}

impl RedisConnection {
    pub fn new(address: Address, stream: MaybeTls) -> Self {
        Self { address, stream, outgoing: Vec::new(), written: 0, incoming: RespDecoder::default() }
    }

    /// Adds a command to the next write.
    pub fn queue(&mut self, command: &Cmd) {
        command.write_packed_command(&mut self.outgoing);
    }

    /// Writes as much as the socket takes now. `receive` writes the rest.
    pub async fn write(&mut self) -> io::Result<()> {
        poll_fn(|cx| {
            let _ = self.poll_write(cx)?;
            Poll::Ready(Ok(()))
        })
        .await
    }

    /// Waits for more bytes from the server. Nothing is lost if the future is dropped.
    pub async fn receive(&mut self) -> io::Result<()> {
        poll_fn(|cx| {
            let _ = self.poll_write(cx)?;
            self.poll_read(cx)
        })
        .await
    }

    /// Takes all that the kernel holds for this connection, without waiting.
    pub async fn receive_now(&mut self) -> io::Result<()> {
        self.stream.socket().ignore_readiness = true;
        let received = poll_fn(|cx| {
            while self.poll_read(cx)?.is_ready() {}
            Poll::Ready(Ok(()))
        })
        .await;
        self.stream.socket().ignore_readiness = false;
        received
    }

    /// The next reply among the bytes received.
    pub fn next_reply(&mut self) -> io::Result<Option<Value>> {
        self.incoming.next_reply()
    }

    /// Sends a command on an idle connection and waits, without limit, for its reply.
    pub async fn call<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, RedisError> {
        self.queue(command);
        self.reply().await
    }

    /// Sends what is queued and waits, without limit, for the next reply.
    pub async fn reply<T: FromRedisValue>(&mut self) -> Result<T, RedisError> {
        let reply = async {
            loop {
                if let Some(reply) = self.next_reply()? {
                    return io::Result::Ok(reply);
                }
                if let Err(error) = self.receive().await {
                    // A server that turns a client away says why and closes, which can fail the write.
                    let _ = self.receive_now().await;
                    return self.next_reply()?.ok_or(error);
                }
            }
        };
        match reply.await.map_err(|cause| RedisError::unusable(&self.address, cause))? {
            Value::ServerError(error) => Err(RedisError::from_reply(&self.address, error)),
            reply => Ok(T::from_redis_value(reply)?),
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut stream = Pin::new(self.stream.as_read_write());
        while self.written < self.outgoing.len() {
            match ready!(stream.as_mut().poll_write(cx, &self.outgoing[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                length => self.written += length,
            }
        }
        self.outgoing.clear();
        self.written = 0;
        stream.poll_flush(cx)
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (mut stream, buffer) = (self.stream.as_read_write(), &mut self.incoming.buffer);
        buffer.reserve(READ_SIZE);
        Poll::Ready(match ready!(pin!(AsyncReadExt::read_buf(&mut stream, buffer)).poll(cx))? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, CLOSED)),
            _ => Ok(()),
        })
    }
}
