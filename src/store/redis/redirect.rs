//! Following a cluster's MOVED and ASK replies, for shards and the pool alike.

use redis::{Cmd, ServerError};

use super::topology::announced_address;
use crate::config::settings::Address;

/// Enough for a stale topology and a migrating slot together. Without a bound, two nodes that
/// disagree would pass a command back and forth for ever.
const MAX_REDIRECTS: u8 = 3;

/// A node's reply that a key's slot is at another node.
#[derive(Debug, PartialEq, Eq)]
pub struct Redirect {
    pub to: Address,
    /// MOVED: the topology has changed. Otherwise ASK, which holds for one command.
    pub is_permanent: bool,
}

impl Redirect {
    /// Reads `MOVED SLOT HOST:PORT` or `ASK SLOT HOST:PORT`, as the node at `from` sent it.
    pub fn parse(error: &ServerError, from: &Address) -> Option<Self> {
        let (_slot, endpoint) = error.details()?.split_once(' ')?;
        let (host, port) = endpoint.rsplit_once(':')?;
        let to = announced_address(host, port.parse().ok()?, from)?;
        Some(Self { to, is_permanent: error.code() == "MOVED" })
    }
}

/// The redirects that one command has followed.
#[derive(Clone, Copy, Default)]
pub struct RedirectTrail {
    followed: u8,
    last_was_ask: bool,
}

impl RedirectTrail {
    /// For a command that is meant for one node, and so follows no redirect.
    pub const EXHAUSTED: Self = Self { followed: MAX_REDIRECTS, last_was_ask: false };

    /// Where to send the command next. `None` once it has been redirected too often.
    pub fn follow(&mut self, redirect: &Redirect) -> Option<Address> {
        (self.followed < MAX_REDIRECTS).then(|| {
            *self = Self { followed: self.followed + 1, last_was_ask: !redirect.is_permanent };
            redirect.to.clone()
        })
    }

    pub fn needs_asking(self) -> bool {
        self.last_was_ask
    }

    /// What must be sent just before the command: a node that is importing a slot serves it only
    /// after ASKING.
    pub fn preamble(self) -> Option<Cmd> {
        self.last_was_ask.then(|| redis::cmd("ASKING"))
    }
}
