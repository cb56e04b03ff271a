//! A shard's connection, or its attempts to have one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::Value;

use crate::classify::Subject;
use crate::clock::Time;
use crate::config::settings::Address;
use crate::store::redis::connection::Connection;
use crate::store::redis::connector::generously;
use crate::store::redis::directory::Directory;
use crate::store::redis::job::Job;
use crate::store::redis::script::{self, Load};
use crate::store::redis::{Breaker, Error};

pub enum Link {
    Up {
        connection: Connection,
        since: Time,
    },
    /// Calls wait for the attempt as they would for a reply to a command written at `since`.
    Connecting {
        attempt: BoxFuture<'static, Result<Connection, Error>>,
        since: Time,
    },
    /// Calls fail at once.
    Down {
        until: Time,
    },
}

pub enum Event {
    Connected(Result<Connection, Error>),
    Received(io::Result<()>),
}

impl Link {
    /// Connects, and loads the script by running it, so that no request waits for that.
    pub fn connect(
        directory: Arc<Directory>,
        address: Address,
        probe: Subject,
        since: Time,
    ) -> Self {
        let attempt = async move {
            let command = script::command(&[Job::probe(probe).call], Load::WithSource);
            generously(&address, async {
                let mut connection = directory.connector.connect(&address).await?;
                match connection.call::<Value>(&command).await {
                    // A refusal is met again, and dealt with, by the next call.
                    Ok(_) | Err(Error::Refused { .. }) => Ok(connection),
                    Err(error) => Err(error),
                }
            })
            .await
        };
        Self::Connecting { attempt: Box::pin(attempt), since }
    }

    /// Waits before the next attempt, for a time that differs between gateways.
    pub fn down(now: Time) -> Self {
        Self::Down { until: now + Breaker::PROBE_INTERVAL.mul_f64(0.5 + fastrand::f64() / 2.0) }
    }

    /// Closes the connection. One that has lasted a while is replaced at once.
    pub fn close(&mut self, now: Time) {
        *self = match self {
            Self::Up { since, .. } if now.since(*since) > Duration::from_secs(1) => {
                Self::Down { until: now }
            }
            _ => Self::down(now),
        };
    }

    /// Nothing is lost if the future is dropped.
    pub async fn next_event(&mut self) -> Event {
        match self {
            Self::Up { connection, .. } => Event::Received(connection.receive().await),
            Self::Connecting { attempt, .. } => Event::Connected(attempt.await),
            Self::Down { .. } => std::future::pending().await,
        }
    }

    pub fn connection(&mut self) -> Option<&mut Connection> {
        match self {
            Self::Up { connection, .. } => Some(connection),
            _ => None,
        }
    }
}
