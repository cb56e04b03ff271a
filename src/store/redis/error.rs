//! What can go wrong with Redis, in words for the operator. None of it holds a password.

use std::fmt::Display;

use redis::ServerError;

use crate::config::settings::Address;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The `[redis]` table cannot work as it stands.
    #[error("{0}")]
    Settings(String),
    #[error("cannot use Redis at {address}: {cause}")]
    Unusable { address: Address, cause: String },
    #[error("Redis at {address} answered: {} {}", .error.code(), .error.details().unwrap_or_default())]
    Refused { address: Address, error: ServerError },
    #[error("no node of the Redis cluster serves slot {0}")]
    Unserved(u16),
    #[error("Redis gave an unexpected answer: {0}")]
    Unexpected(#[from] redis::ParsingError),
}

impl Error {
    pub(super) fn unusable(address: &Address, cause: impl Display) -> Self {
        Self::Unusable { address: address.clone(), cause: cause.to_string() }
    }
}

/// What an error reply to a command with keys means for that command.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The key's slot is at another node: for good, or if `asking`, for this command alone.
    Redirect { to: Address, asking: bool },
    /// The server has forgotten the script.
    NoScript,
    /// The slot is being moved, and only some of the keys have gone.
    Migrating,
    /// The server is no longer a primary.
    Demoted,
    /// The server is in no state to write, and changed nothing.
    Unable,
    /// The script failed, perhaps after some of its writes.
    Broken,
}

impl Refusal {
    pub fn of(error: &ServerError, from: &Address) -> Self {
        match error.code() {
            code @ ("MOVED" | "ASK") => match redirect_target(error, from) {
                Some(to) => Self::Redirect { to, asking: code == "ASK" },
                None => Self::Unable,
            },
            "NOSCRIPT" => Self::NoScript,
            "TRYAGAIN" => Self::Migrating,
            "READONLY" | "MASTERDOWN" => Self::Demoted,
            // Once a script has written, Redis lets it write on whatever the memory or the disk.
            "OOM" | "MISCONF" | "NOREPLICAS" => Self::Unable,
            "LOADING" | "BUSY" | "CLUSTERDOWN" | "NOAUTH" | "NOPERM" => Self::Unable,
            _ => Self::Broken,
        }
    }
}

/// Reads `SLOT HOST:PORT`.
fn redirect_target(error: &ServerError, from: &Address) -> Option<Address> {
    let (_slot, endpoint) = error.details()?.split_once(' ')?;
    let (host, port) = endpoint.rsplit_once(':')?;
    super::layout::announced(host, port.parse().ok()?, from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(line: &str) -> Refusal {
        let Ok(redis::Value::ServerError(error)) = redis::parse_redis_value(line.as_bytes()) else {
            panic!("not an error: {line}");
        };
        Refusal::of(&error, &Address { host: "asked".into(), port: 1 })
    }

    #[test]
    fn a_redirect_names_any_kind_of_host_or_none() {
        let to = |host: &str, asking| Refusal::Redirect {
            to: Address { host: host.into(), port: 7002 },
            asking,
        };
        assert_eq!(refusal("-MOVED 12 10.0.0.2:7002\r\n"), to("10.0.0.2", false));
        assert_eq!(refusal("-ASK 12 fd00::2:7002\r\n"), to("fd00::2", true));
        assert_eq!(refusal("-MOVED 12 :7002\r\n"), to("asked", false));
        assert_eq!(refusal("-MOVED 12 ?:7002\r\n"), Refusal::Unable);
        assert_eq!(refusal("-MOVED\r\n"), Refusal::Unable);
    }
}
