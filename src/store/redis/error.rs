//! What can go wrong with Redis, in words for the operator. None of it holds a password.

use std::fmt::Display;
use std::time::Duration;

use redis::ServerError;

use super::redirect::Redirect;
use crate::config::settings::Address;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RedisError {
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

impl RedisError {
    pub(super) fn unusable(address: &Address, cause: impl Display) -> Self {
        Self::Unusable { address: address.clone(), cause: cause.to_string() }
    }

    pub(super) fn timed_out(address: &Address, waited: Duration) -> Self {
        Self::unusable(address, format!("no answer in {}", humantime::format_duration(waited)))
    }
}

/// What an error reply to a command with keys means for that command.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ErrorReply {
    Redirect(Redirect),
    /// The server has forgotten the script.
    NoScript,
    /// The slot is being moved, and only some of the keys have gone.
    SlotMigrating,
    /// The server is no longer a primary.
    Demoted,
    /// The server is in no state to write, and changed nothing.
    Rejected,
    /// The script failed, perhaps after some of its writes.
    ScriptFailed,
}

impl ErrorReply {
    pub fn of(error: &ServerError, from: &Address) -> Self {
        match error.code() {
            "MOVED" | "ASK" => Redirect::parse(error, from).map_or(Self::Rejected, Self::Redirect),
            "NOSCRIPT" => Self::NoScript,
            "TRYAGAIN" => Self::SlotMigrating,
            "READONLY" | "MASTERDOWN" => Self::Demoted,
            // Redis checks these at a script's first write only, so nothing has been written.
            "OOM" | "MISCONF" | "NOREPLICAS" => Self::Rejected,
            "LOADING" | "BUSY" | "CLUSTERDOWN" | "NOAUTH" | "NOPERM" => Self::Rejected,
            _ => Self::ScriptFailed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(line: &str) -> ErrorReply {
        let Ok(redis::Value::ServerError(error)) = redis::parse_redis_value(line.as_bytes()) else {
            panic!("not an error: {line}");
        };
        ErrorReply::of(&error, &Address { host: "asked".into(), port: 1 })
    }

    #[test]
    fn a_redirect_names_any_kind_of_host_or_none() {
        let to = |host: &str, is_ask: bool| {
            let to = Address { host: host.into(), port: 7002 };
            ErrorReply::Redirect(Redirect { to, is_permanent: !is_ask })
        };
        assert_eq!(refusal("-MOVED 12 10.0.0.2:7002\r\n"), to("10.0.0.2", false));
        assert_eq!(refusal("-ASK 12 fd00::2:7002\r\n"), to("fd00::2", true));
        assert_eq!(refusal("-MOVED 12 :7002\r\n"), to("asked", false));
        assert_eq!(refusal("-MOVED 12 ?:7002\r\n"), ErrorReply::Rejected);
        assert_eq!(refusal("-MOVED\r\n"), ErrorReply::Rejected);
    }
}
