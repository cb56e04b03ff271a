//! Opens connections: the name, TCP, TLS, the login and the database.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::connection::{CLOSED, MaybeTls, RedisConnection};
use super::socket::RedisSocket;
use super::{Obstacle, RedisError, tls};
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
    /// For the servers that hold the counts. Fails if the TLS files or the password file are of no use.
    pub fn to_servers(settings: &RedisSettings) -> Result<Self, RedisError> {
        let connector = Self::new(settings, settings.login.clone(), settings.urls.database);
        connector.tls.as_ref().map(tls::client_config).transpose()?;
        connector
            .login
            .password_file
            .as_deref()
            .map(read_password)
            .transpose()
            .map_err(RedisError::Settings)?;
        Ok(connector)
    }

    pub fn to_sentinels(settings: &RedisSettings) -> Self {
        Self::new(settings, settings.urls.login.clone(), 0)
    }

    fn new(settings: &RedisSettings, login: Login, database: i64) -> Self {
        let tls = settings.tls.clone();
        Self {
            login,
            database,
            tls,
            accept_timeout: ACCEPT_TIMEOUT.max(settings.timeout.unwrap_or_default()),
        }
    }

    /// Waits without limit on a server that accepts and then says nothing: see [`with_command_timeout`].
    pub async fn connect(&self, address: &Address) -> Result<RedisConnection, RedisError> {
        let stream =
            self.stream(address).await.map_err(|cause| RedisError::unusable(address, cause))?;
        let mut connection = RedisConnection::new(address.clone(), stream);
        if self.login != Login::default() {
            self.log_in(&mut connection).await?;
        }
        if self.database != 0 {
            let selected = connection.call(redis::cmd("SELECT").arg(self.database)).await;
            let () = selected
                .map_err(|error| hint(error, "SELECT; a proxy takes no database in the URL"))?;
        }
        Ok(connection)
    }

    async fn log_in(&self, connection: &mut RedisConnection) -> Result<(), RedisError> {
        let Login { username, password, password_file } = self.login.clone();
        let address = connection.address.clone();
        let failed = |cause| RedisError::blocked(&address, Obstacle::Login, cause);
        let password = match password_file {
            Some(path) => (tokio::task::spawn_blocking(move || read_password(&path)).await)
                .unwrap_or_else(|cancelled| Err(cancelled.to_string()))
                .map_err(failed)?,
            None => password.unwrap_or_default(),
        };
        match connection.call(redis::cmd("AUTH").arg(&username).arg(password)).await {
            // The reply's text is left out, because it can repeat the command.
            Err(RedisError::Refused { error, .. }) if error.code() != "DENIED" => {
                Err(failed(format!("it refused the user name or password ({})", error.code())))
            }
            Err(error) if username.is_some() => {
                Err(hint(error, "AUTH; twemproxy takes a password, but no user name"))
            }
            outcome => outcome,
        }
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

/// Blocks on the file.
fn read_password(path: &Path) -> Result<String, String> {
    let unusable = |cause: &dyn std::fmt::Display| {
        format!("cannot use {} as the `password_file` for Redis: {cause}", path.display())
    };
    let text = std::fs::read_to_string(path).map_err(|cause| unusable(&cause))?;
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err(unusable(&"it is empty")),
        password => Ok(password.into()),
    }
}

/// Names the command at which a server closed the connection, as a proxy does at any it lacks.
fn hint(error: RedisError, command_and_hint: &str) -> RedisError {
    match error {
        RedisError::Unusable { address, cause, .. } if cause == CLOSED => {
            RedisError::unusable(&address, format!("{CLOSED} at {command_and_hint}"))
        }
        other => other,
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
