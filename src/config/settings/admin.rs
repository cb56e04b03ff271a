//! `[admin]`: the operator's listener.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// The listener for health checks, metrics, the admin API and the status page.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "AdminTable")]
#[schemars(with = "AdminTable")]
pub struct AdminSettings {
    pub address: SocketAddr,
    pub token: Option<Token>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Table")]
struct AdminTable {
    /// The address to listen on. Any but loopback needs `token`.
    #[serde(default = "default_address")]
    address: SocketAddr,
    /// Required on every request but those for health and metrics.
    token: Option<String>,
}

fn default_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 9090).into()
}

impl Default for AdminSettings {
    fn default() -> Self {
        Self { address: default_address(), token: None }
    }
}

impl TryFrom<AdminTable> for AdminSettings {
    type Error = String;

    fn try_from(table: AdminTable) -> Result<Self, String> {
        Self::new(table.address, table.token.as_deref())
    }
}

impl AdminSettings {
    /// Refuses to leave the admin API open to a network.
    pub fn new(address: SocketAddr, token: Option<&str>) -> Result<Self, String> {
        // A token read from a file or a Kubernetes Secret often ends in a newline.
        let token = token.map(str::trim);
        match token {
            Some("") => {
                Err("the admin token is empty; make one with `openssl rand -hex 32`".into())
            }
            Some(token) if !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err("the admin token must be ASCII with no spaces, to fit in a header".into())
            }
            None if !address.ip().to_canonical().is_loopback() => Err(format!(
                "the admin address {address} is not loopback, so it needs a token: \
                 set `token` under [admin], or listen on 127.0.0.1"
            )),
            _ => Ok(Self { address, token: token.map(|token| Token(token.into())) }),
        }
    }
}

/// A secret that stays out of `Debug` output.
#[derive(Clone, PartialEq)]
pub struct Token(String);

impl Token {
    /// Compares in constant time, whatever the content or the length.
    pub fn matches(&self, offered: &[u8]) -> bool {
        Sha256::digest(&self.0).as_slice().ct_eq(Sha256::digest(offered).as_slice()).into()
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<AdminSettings, String> {
        toml::from_str(text).map_err(|error| error.message().to_owned())
    }

    #[test]
    fn only_loopback_goes_without_a_token() {
        assert_eq!(parse(""), Ok(AdminSettings::default()));
        assert!(parse("address = '[::1]:9090'").is_ok());
        for address in ["0.0.0.0:9090", "[::]:9090", "192.0.2.1:9090"] {
            let open = format!("address = '{address}'\n");
            assert!(parse(&open).unwrap_err().contains("needs a token"));
            assert!(parse(&format!("{open}token = ' '")).unwrap_err().contains("is empty"));
            assert!(parse(&format!("{open}token = 'sesame'")).is_ok());
        }
    }

    #[test]
    fn a_token_is_trimmed_and_never_shown() {
        let settings = parse(r#"token = "sesame\n""#).unwrap();
        assert!(!format!("{settings:?}").contains("sesame"));
        let token = settings.token.unwrap();
        assert!(token.matches(b"sesame") && !token.matches(b"sesam") && !token.matches(b""));
    }
}
