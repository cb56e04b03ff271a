//! `[redis]`: where the fleet keeps its counts.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionAddr, IntoConnectionInfo};
use schemars::JsonSchema;
use serde::Deserialize;

/// Where the fleet keeps its counts. Without it, one gateway counts in its own memory.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "RedisTable")]
#[schemars(with = "RedisTable")]
pub struct RedisSettings {
    pub urls: RedisUrls,
    /// `None` to follow each shard's round trip.
    pub timeout: Option<Duration>,
    pub sentinel: Option<String>,
    /// For the data servers. Sentinels get the login in `urls`.
    pub login: Login,
    /// `None` for `redis://`.
    pub tls: Option<RedisTls>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RedisTable {
    /// One server, any nodes of a cluster, or the Sentinels:
    /// `redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE]`, or `rediss://` for TLS.
    #[schemars(with = "Vec<String>")]
    urls: RedisUrls,
    /// How long a request waits for Redis before `on_store_failure` decides. Default: three
    /// times each shard's round trip, from "5ms" to "100ms".
    #[schemars(with = "Option<String>")]
    timeout: Option<RedisTimeout>,
    /// The name by which the Sentinels at `urls` know the primary.
    sentinel: Option<String>,
    /// The ACL user, in place of the one in `urls`. Not sent to Sentinels.
    username: Option<String>,
    /// The password, in place of the one in `urls`. Not sent to Sentinels.
    password: Option<String>,
    /// A file that holds the password, in place of `password`. It is read for each new connection.
    password_file: Option<PathBuf>,
    tls: Option<RedisTls>,
}

impl RedisSettings {
    /// With every other setting at its default.
    pub fn new(urls: RedisUrls) -> Self {
        Self {
            timeout: None,
            sentinel: None,
            login: urls.login.clone(),
            tls: urls.tls.then(RedisTls::default),
            urls,
        }
    }

    /// Makes the paths of files relative to `directory`.
    pub fn resolve_paths(&mut self, directory: &Path) {
        let files = self.tls.iter_mut().flat_map(|tls| [&mut tls.ca, &mut tls.cert, &mut tls.key]);
        let files = files.chain([&mut self.login.password_file]);
        files.flatten().for_each(|path| *path = directory.join(&path));
    }
}

impl TryFrom<RedisTable> for RedisSettings {
    type Error = &'static str;

    fn try_from(table: RedisTable) -> Result<Self, Self::Error> {
        let defaults = Self::new(table.urls);
        match &table.tls {
            Some(_) if defaults.tls.is_none() => {
                return Err("`tls` is set, but redis:// is not encrypted; write rediss://");
            }
            Some(tls) if tls.cert.is_some() != tls.key.is_some() => {
                return Err("a client certificate needs both `cert` and `key`");
            }
            _ => {}
        }
        // A password read from a file or a Kubernetes Secret often ends in a newline.
        let password = table.password.map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let password = given(password);
        if password.is_some() && table.password_file.is_some() {
            return Err("`password` and `password_file` are both set; keep one");
        }
        Ok(Self {
            timeout: table.timeout.map(|timeout| timeout.0),
            sentinel: table.sentinel,
            login: Login {
                username: given(table.username).or(defaults.login.username),
                password: password.or(defaults.login.password),
                password_file: table.password_file,
            },
            tls: table.tls.or(defaults.tls),
            urls: defaults.urls,
        })
    }
}

/// The other region's Redis. No request waits for it, so its default timeout is longer.
#[derive(Deserialize)]
#[serde(try_from = "RedisTable")]
pub(super) struct PeerRedis(pub RedisSettings);

impl TryFrom<RedisTable> for PeerRedis {
    type Error = &'static str;

    fn try_from(mut table: RedisTable) -> Result<Self, Self::Error> {
        table.timeout.get_or_insert(RedisTimeout(Duration::from_secs(1)));
        table.try_into().map(Self)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct RedisTimeout(Duration);

impl TryFrom<String> for RedisTimeout {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let allowed = Duration::from_millis(1)..=Duration::from_secs(60);
        let timeout = humantime::parse_duration(&text).ok().filter(|time| allowed.contains(time));
        timeout
            .map(Self)
            .ok_or("expected a time from 1ms to 60s; write it with its unit, as \"5ms\"")
    }
}

/// How to verify a `rediss://` server, and the client certificate to present to it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RedisTls {
    /// A PEM file of the authorities to trust. Default: the system's.
    pub ca: Option<PathBuf>,
    /// A PEM file with the client certificate and its chain.
    pub cert: Option<PathBuf>,
    /// A PEM file with that certificate's private key.
    pub key: Option<PathBuf>,
    /// The name that every server's certificate must hold. Default: the host that is dialled.
    pub server_name: Option<String>,
}

/// One or more URLs that differ only in host and port.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct RedisUrls {
    addresses: Vec<Address>,
    pub login: Login,
    pub database: i64,
    tls: bool,
}

impl RedisUrls {
    /// At least one.
    pub fn addresses(&self) -> &[Address] {
        &self.addresses
    }
}

impl std::str::FromStr for RedisUrls {
    type Err = &'static str;

    /// No error repeats the URL, which may hold a password.
    fn from_str(url: &str) -> Result<Self, Self::Err> {
        const MALFORMED: &str = "expected redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], or \
            rediss:// for TLS; a password with punctuation is best set as `password`";
        let url = redis::parse_redis_url(url).ok_or(MALFORMED)?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err(MALFORMED);
        }
        let info = url.into_connection_info().map_err(|_| MALFORMED)?;
        let (host, port, tls) = match info.addr() {
            ConnectionAddr::Tcp(host, port) => (host, port, false),
            ConnectionAddr::TcpTls { host, port, .. } => (host, port, true),
            _ => return Err(MALFORMED),
        };
        let redis = info.redis_settings();
        Ok(Self {
            addresses: vec![Address { host: host.as_str().into(), port: *port }],
            login: Login {
                username: redis.username().map(Into::into),
                password: redis.password().map(Into::into),
                password_file: None,
            },
            database: redis.db(),
            tls,
        })
    }
}

impl TryFrom<Vec<String>> for RedisUrls {
    type Error = &'static str;

    fn try_from(urls: Vec<String>) -> Result<Self, Self::Error> {
        let empty = "`urls` is empty; list a server, as [\"redis://127.0.0.1:6379\"]";
        let (first, others) = urls.split_first().ok_or(empty)?;
        let mut all: Self = first.parse()?;
        for url in others {
            let other: Self = url.parse()?;
            if (&other.login, other.database, other.tls) != (&all.login, all.database, all.tls) {
                return Err(
                    "the URLs differ in scheme, user, password or database; they must all \
                            lead to one Redis",
                );
            }
            all.addresses.extend(other.addresses);
        }
        Ok(all)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: Arc<str>,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
    /// If set, `password` is not used.
    pub password_file: Option<PathBuf>,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("username", &self.username).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<RedisSettings, String> {
        toml::from_str(text).map_err(|error| error.message().to_owned())
    }

    #[test]
    fn a_url_gives_the_address_login_database_and_tls() {
        let settings = parse("urls = ['rediss://weir:s%40same@[::1]/2']").unwrap();
        assert_eq!(settings.urls.addresses()[0].to_string(), "[::1]:6379");
        assert_eq!(settings.login.password.as_deref(), Some("s@same"));
        assert_eq!((settings.urls.database, settings.timeout), (2, None));
        assert!(settings.tls.is_some() && !format!("{settings:?}").contains("same"));
    }

    #[test]
    fn the_password_setting_is_for_servers_and_the_urls_keep_their_own() {
        let settings = parse("urls = ['redis://:one@a']\npassword = \"t/w#o\\n\"").unwrap();
        assert_eq!(settings.login.password.as_deref(), Some("t/w#o"));
        assert_eq!(settings.urls.login.password.as_deref(), Some("one"));
    }

    #[test]
    fn each_mistake_is_named_and_no_password_is_repeated() {
        for (text, expected) in [
            ("urls = []", "is empty"),
            ("urls = ['localhost:6379']", "expected redis://"),
            ("urls = ['unix:///run/redis.sock']", "expected redis://"),
            ("urls = ['redis://:sesame/@host']", "best set as `password`"),
            ("urls = ['redis://weir:12#sesame@host']", "best set as `password`"),
            ("urls = ['redis://:sesame@a', 'redis://b']", "the URLs differ"),
            ("urls = ['redis://a']\ntimeout = '5'", "with its unit"),
            ("urls = ['redis://a']\ntimeout = '5m'", "from 1ms to 60s"),
            ("urls = ['redis://a']\npassword = 'sesame'\npassword_file = 'f'", "keep one"),
            ("urls = ['redis://a']\ntls.ca = 'ca.pem'", "write rediss://"),
            ("urls = ['rediss://a']\ntls.cert = 'c.pem'", "both `cert` and `key`"),
        ] {
            let message = parse(text).unwrap_err();
            assert!(message.contains(expected) && !message.contains("sesame"), "{text}: {message}");
        }
    }
}
