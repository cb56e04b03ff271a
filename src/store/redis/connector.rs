//! Opens connections: the name, TCP, TLS, the login and the database.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::connection::{MaybeTls, RedisConnection};
use super::socket::RedisSocket;
use super::{RedisError, tls};
use crate::config::settings::{Address, Login, RedisSettings, RedisTls};

/// How long one address has to accept. Shorter than TCP's first retransmission, at a second, so
/// that a server is found soon after it comes back.
const ACCEPT_TIMEOUT: Duration = Duration::from_millis(500);

/// How long Redis has for anything that no request waits on.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);

pub struct RedisConnector {
    login: Login,
    database: i64,
    tls: Option<RedisTls>,
    accept_timeout: Duration,
}

impl RedisConnector {
    /// For the servers that hold the counts. Fails if the TLS files are of no use.
    pub fn to_servers(settings: &RedisSettings) -> Result<Self, RedisError> {
        let connector = Self::new(settings, settings.login.clone(), settings.urls.database);
        connector.tls.as_ref().map(tls::client_config).transpose()?;
        Ok(connector)
    }

    pub fn to_sentinels(settings: &RedisSettings) -> Self {
        Self::new(settings, settings.urls.login.clone(), 0)
    }

    fn new(settings: &RedisSettings, login: Login, database: i64) -> Self {
        let tls = settings.tls.clone();
        Self { login, database, tls, accept_timeout: ACCEPT_TIMEOUT.max(settings.timeout) }
    }

    /// Waits without limit on a server that accepts and then says nothing: see [`with_command_timeout`].
    pub async fn connect(&self, address: &Address) -> Result<RedisConnection, RedisError> {
        let stream =
            self.stream(address).await.map_err(|cause| RedisError::unusable(address, cause))?;
        let mut connection = RedisConnection::new(address.clone(), stream);
        if self.login != Login::default() {
            let Login { username, password } = &self.login;
            let password = password.as_deref().unwrap_or_default();
            let logged_in = connection.call(redis::cmd("AUTH").arg(username).arg(password)).await;
            // The reply's text is left out, because it can repeat the command.
            if let Err(RedisError::Refused { error, .. }) = logged_in {
                let cause = format!("it refused the user name or password ({})", error.code());
                return Err(RedisError::unusable(address, cause));
            }
            let () = logged_in?;
        }
        if self.database != 0 {
            connection.call::<()>(redis::cmd("SELECT").arg(self.database)).await?;
        }
        Ok(connection)
    }

    async fn stream(&self, address: &Address) -> io::Result<MaybeTls> {
        let socket = RedisSocket::new(self.tcp(address).await?)?;
        let Some(tls) = self.tls.clone() else { return Ok(MaybeTls::Plain(socket)) };
        let name = tls.server_name.clone().unwrap_or_else(|| address.host.to_string());
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        let config = tokio::task::spawn_blocking(move || tls::client_config(&tls)).await?;
        let connector = TlsConnector::from(Arc::new(config.map_err(io::Error::other)?));
        Ok(MaybeTls::Tls(Box::new(connector.connect(name, socket).await?)))
    }

    async fn tcp(&self, address: &Address) -> io::Result<TcpStream> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for candidate in lookup_host((&*address.host, address.port)).await? {
            outcome = timeout(self.accept_timeout, TcpStream::connect(candidate))
                .await
                .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

/// Gives the server at `address` ten seconds, for work that no request waits on.
pub async fn with_command_timeout<T>(
    address: &Address,
    exchange: impl Future<Output = Result<T, RedisError>>,
) -> Result<T, RedisError> {
    timeout(COMMAND_TIMEOUT, exchange)
        .await
        .unwrap_or_else(|_| Err(RedisError::timed_out(address, COMMAND_TIMEOUT)))
}
