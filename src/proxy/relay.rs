//! Moves the two bodies of an exchange, at once and in constant memory.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::inbound::{Downstream, MOST_DISCARDED};
use super::upstream::Origin;
use crate::clock::{self, Time};
use crate::config::settings::HttpSettings;
use crate::http::{Alarm, End, Length, Piece};

/// How much of a request's body is kept, so that the request can be sent again.
const MOST_HELD: u64 = 64 << 10;
const MOST_HELD_PIECES: usize = 64;

#[derive(Debug)]
pub enum Fault {
    ClientGone,
    ClientStalled,
    BodyMalformed,
    BodyTooLarge,
    Upstream(io::Error),
    UpstreamSilent,
}

/// How long an upstream may be silent.
#[derive(Clone, Copy)]
pub enum Patience {
    Response(Duration),
    /// Silence is natural, from the client too.
    Stream(Duration),
}

#[derive(Default)]
pub struct Flow {
    pub bytes: u64,
    /// Its last piece has been read.
    is_read: bool,
    /// Its receiver is not taking what it was sent.
    is_blocked: bool,
}

pub struct Relay<'a, D> {
    pub client: &'a mut D,
    pub upload: Flow,
    pub download: Flow,
    /// When a piece last moved, as of the last wait.
    pub moved_at: Time,
    has_moved: bool,
    /// Every piece of the upload so far; `None` once that is too much, or of no more use.
    held: Option<Vec<Piece>>,
    /// How many of those the present attempt has sent.
    held_sent: usize,
    /// The upstream has stopped reading. It may still answer.
    is_upload_abandoned: bool,
    most_uploaded: u64,
    http: &'a HttpSettings,
    alarm: &'a mut Alarm,
}

impl<'a, D: Downstream> Relay<'a, D> {
    pub fn new(
        client: &'a mut D,
        length: Length,
        http: &'a HttpSettings,
        alarm: &'a mut Alarm,
    ) -> Self {
        Self {
            client,
            upload: Flow { is_read: length.is_empty(), ..Flow::default() },
            download: Flow::default(),
            moved_at: Time::EPOCH,
            has_moved: false,
            held: Some(Vec::new()),
            held_sent: 0,
            is_upload_abandoned: false,
            most_uploaded: http.max_body_size.0,
            http,
            alarm,
        }
    }

    pub fn can_replay(&self) -> bool {
        self.held.is_some()
    }

    /// Waits, unless the client leaves first. Its body is read ahead, as far as it can be held,
    /// since the end of the connection lies behind it.
    pub async fn wait_until(&mut self, deadline: Time) -> Result<(), Fault> {
        poll_fn(|cx| {
            let has_room = |held: &Vec<Piece>| held.len() < MOST_HELD_PIECES;
            while !self.upload.is_read
                && self.upload.bytes < MOST_HELD
                && self.held.as_ref().is_some_and(has_room)
                && let Poll::Ready(piece) = self.poll_client(cx)?
            {
                self.held.get_or_insert_default().push(piece);
            }
            self.watch_client(cx)?;
            self.alarm.poll(cx, deadline).map(Ok)
        })
        .await
    }

    /// Sends the request's body from its start, until the head of a response comes.
    pub async fn until_head(
        &mut self,
        origin: &mut Origin,
        patience: Patience,
        now: Time,
    ) -> Result<(), Fault> {
        (self.held_sent, self.is_upload_abandoned, self.moved_at) = (0, false, now);
        poll_fn(|cx| {
            self.drive_upload(cx, origin)?;
            if let Poll::Ready(head) = origin.poll_head(cx) {
                return Poll::Ready(head.map_err(Fault::Upstream));
            }
            // This carries a `100 Continue`.
            let _ = self.client.poll_flush(cx).map_err(|_| Fault::ClientGone)?;
            let awaits_client =
                !(self.upload.is_read || self.upload.is_blocked || self.is_upload_abandoned);
            self.poll_silence(cx, patience, awaits_client).map(Err)
        })
        .await
    }

    /// From here on, whatever the client sends is one body without a bound.
    pub fn become_tunnel(&mut self) {
        (self.upload.is_read, self.most_uploaded) = (false, u64::MAX);
    }

    /// Passes the response's body on, up to its last piece. The end may not have left yet.
    pub async fn until_end(
        &mut self,
        origin: &mut Origin,
        patience: Patience,
    ) -> Result<(), Fault> {
        self.has_moved = true;
        poll_fn(|cx| {
            if let Poll::Ready(ended) = self.poll_download(cx, origin) {
                return Poll::Ready(ended);
            }
            self.drive_upload(cx, origin)?;
            self.poll_silence(cx, patience, false).map(Err)
        })
        .await
    }

    /// Whether the upstream was sent the whole request, so that its connection can be used again.
    pub fn was_delivered(&self) -> bool {
        self.upload.is_read && !self.upload.is_blocked && !self.is_upload_abandoned
    }

    /// Writes a whole body of the gateway's own.
    pub fn send(&mut self, body: Vec<u8>) -> io::Result<()> {
        self.download.bytes = body.len() as u64;
        self.client.write(Piece::Last(body.into()))
    }

    /// Gets the end of the response out, and the rest of the request out of the way.
    pub async fn conclude(&mut self, discards_body: bool) {
        let mut deadline = None;
        let most = self.upload.bytes + MOST_DISCARDED;
        let concluded = poll_fn(|cx| {
            let is_flushed = self.client.poll_flush(cx).map_err(drop)?.is_ready();
            let is_read =
                |relay: &Self| relay.upload.is_read || !discards_body || !relay.client.is_kept();
            while !is_read(self) && self.poll_client(cx).map_err(drop)?.is_ready() {
                if self.upload.bytes > most {
                    self.client.close_afterwards();
                }
            }
            if is_flushed && is_read(self) {
                return Poll::Ready(Ok(()));
            }
            let deadline = deadline.get_or_insert_with(|| clock::now() + *self.http.body_timeout);
            self.alarm.poll(cx, *deadline).map(Err)
        });
        if concluded.await.is_err() {
            self.client.close_afterwards();
        }
    }

    fn poll_client(&mut self, cx: &mut Context) -> Poll<Result<Piece, Fault>> {
        let piece = ready!(self.client.poll_read(cx)).map_err(blame_client)?;
        self.has_moved = true;
        self.upload.add(&piece);
        Poll::Ready(if self.upload.bytes > self.most_uploaded {
            Err(Fault::BodyTooLarge)
        } else {
            Ok(piece)
        })
    }

    fn watch_client(&mut self, cx: &mut Context) -> Result<(), Fault> {
        let is_gone = self.upload.is_read && self.client.poll_gone(cx).is_ready();
        if is_gone { Err(Fault::ClientGone) } else { Ok(()) }
    }

    fn drive_upload(&mut self, cx: &mut Context, origin: &mut Origin) -> Result<(), Fault> {
        if !self.is_upload_abandoned {
            match self.poll_upload(cx, origin) {
                Poll::Ready(Err(Fault::Upstream(_))) => self.is_upload_abandoned = true,
                Poll::Ready(Err(fault)) => return Err(fault),
                Poll::Ready(Ok(())) | Poll::Pending => {}
            }
        }
        self.watch_client(cx)
    }

    fn poll_upload(&mut self, cx: &mut Context, origin: &mut Origin) -> Poll<Result<(), Fault>> {
        let refused = |error: io::Error| match error.kind() {
            io::ErrorKind::InvalidData => Fault::BodyMalformed,
            _ => Fault::Upstream(error),
        };
        for piece in self.held.iter().flatten().skip(self.held_sent) {
            self.held_sent += 1;
            origin.write(piece.clone()).map_err(refused)?;
        }
        self.upload.is_blocked = true;
        while !self.upload.is_read {
            ready!(origin.poll_room(cx)).map_err(Fault::Upstream)?;
            let Poll::Ready(piece) = self.poll_client(cx)? else { break };
            let fits = self.upload.bytes <= MOST_HELD && self.held_sent < MOST_HELD_PIECES;
            self.held = self.held.take().filter(|_| fits);
            if let Some(held) = &mut self.held {
                held.push(piece.clone());
                self.held_sent += 1;
            }
            origin.write(piece).map_err(refused)?;
        }
        ready!(origin.poll_flush(cx)).map_err(Fault::Upstream)?;
        self.upload.is_blocked = false;
        Poll::Ready(Ok(()))
    }

    /// Flushes only when the upstream has no more for now, so what came together leaves together.
    fn poll_download(&mut self, cx: &mut Context, origin: &mut Origin) -> Poll<Result<(), Fault>> {
        self.download.is_blocked = true;
        while !self.download.is_read {
            ready!(self.client.poll_room(cx)).map_err(|_| Fault::ClientGone)?;
            let Poll::Ready(piece) = origin.poll_read(cx).map_err(Fault::Upstream)? else {
                ready!(self.client.poll_flush(cx)).map_err(|_| Fault::ClientGone)?;
                self.download.is_blocked = false;
                return Poll::Pending;
            };
            self.has_moved = true;
            self.download.add(&piece);
            self.client.write(piece).map_err(|_| Fault::ClientGone)?;
        }
        Poll::Ready(Ok(()))
    }

    /// Ready, with whose fault it is, when nothing has moved for too long.
    fn poll_silence(
        &mut self,
        cx: &mut Context,
        patience: Patience,
        awaits_client: bool,
    ) -> Poll<Fault> {
        if std::mem::take(&mut self.has_moved) {
            self.moved_at = clock::now();
        }
        let stalled = (*self.http.body_timeout, Fault::ClientStalled);
        let (longest, fault) = match patience {
            _ if self.download.is_blocked => stalled,
            Patience::Response(_) if awaits_client => stalled,
            Patience::Response(longest) | Patience::Stream(longest) => {
                (longest, Fault::UpstreamSilent)
            }
        };
        self.alarm.poll(cx, self.moved_at + longest).map(|()| fault)
    }
}

impl Flow {
    fn add(&mut self, piece: &Piece) {
        self.bytes += piece.data().len() as u64;
        self.is_read = piece.is_last();
    }
}

fn blame_client(error: io::Error) -> Fault {
    if error.kind() == io::ErrorKind::InvalidData {
        Fault::BodyMalformed
    } else {
        Fault::ClientGone
    }
}
