//! Commands off the request path, on connections of their own.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue};

use super::connection::Connection;
use super::connector::generously;
use super::directory::Directory;
use super::error::{Error, Refusal};
use super::job::MAX_REDIRECTS;
use super::layout;
use crate::config::settings::Address;

const MAX_IDLE: usize = 16;

/// Each command has a connection to itself, and one that is given up on takes it along.
#[derive(Default)]
pub struct Control {
    /// The least recently used first.
    idle: Mutex<Vec<Connection>>,
    /// The last command found that the directory may be wrong.
    doubtful: AtomicBool,
}

impl Control {
    pub async fn query<T: FromRedisValue>(
        &self,
        directory: &Directory,
        key: &str,
        command: &Cmd,
    ) -> Result<T, Error> {
        let layout = match directory.latest() {
            Some(layout) if !self.doubtful.swap(false, Relaxed) => layout,
            Some(layout) => directory.refresh().await.unwrap_or(layout),
            None => directory.refresh().await?,
        };
        let slot = layout::slot(key.as_bytes());
        let owner = layout.owner(slot).ok_or(Error::Unserved(slot));
        let mut address = layout.primaries[owner.inspect_err(|_| self.doubt())?].clone();
        let (mut asking, mut redirects) = (false, 0);
        loop {
            let exchange = self.exchange(directory, &address, command, asking);
            let error = match generously(&address, exchange).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let Error::Refused { error: reply, .. } = &error else {
                self.doubt();
                return Err(error);
            };
            match Refusal::of(reply, &address) {
                Refusal::Redirect { to, asking: ask } if redirects < MAX_REDIRECTS => {
                    self.doubt();
                    (address, asking, redirects) = (to, ask, redirects + 1);
                }
                Refusal::Demoted => {
                    self.doubt();
                    return Err(error);
                }
                _ => return Err(error),
            }
        }
    }

    fn doubt(&self) {
        self.doubtful.store(true, Relaxed);
    }

    async fn exchange<T: FromRedisValue>(
        &self,
        directory: &Directory,
        address: &Address,
        command: &Cmd,
        asking: bool,
    ) -> Result<T, Error> {
        let mut connection = match self.reuse(address).await {
            Some(connection) => connection,
            None => directory.connector.connect(address).await?,
        };
        if asking {
            connection.call::<()>(&redis::cmd("ASKING")).await?;
        }
        let reply = connection.call(command).await?;
        let mut idle = self.idle.lock();
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push(connection);
        Ok(reply)
    }

    /// An idle connection that the server has not closed meanwhile.
    async fn reuse(&self, address: &Address) -> Option<Connection> {
        let mut connection = {
            let mut idle = self.idle.lock();
            let index = idle.iter().rposition(|connection| connection.address == *address)?;
            idle.remove(index)
        };
        connection.receive_arrived().await.ok().map(|()| connection)
    }
}
