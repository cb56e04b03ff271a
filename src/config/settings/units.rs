//! Durations, sizes and addresses, as people write them.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;

use crate::config::written_as_text;

/// A duration such as `"250ms"` or `"1m 30s"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);
written_as_text!(Span, "30s");

/// A duration that is not zero, since a timeout or interval of zero could never be met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout(Duration);
written_as_text!(Timeout, "30s");

/// A number of bytes, such as `"32KiB"` or `"10MB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);
written_as_text!(Size, "64KiB" or a number);

/// Where to listen: `"127.0.0.1:8080"`, `"localhost:8080"`, or `":8080"` for every interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BindAddress(pub SocketAddr);
written_as_text!(BindAddress, "127.0.0.1:8080");

/// A CIDR block, or one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(pub IpNet);
written_as_text!(Network, "10.0.0.0/8");

impl Timeout {
    pub const fn secs(secs: u64) -> Self {
        Self(Duration::from_secs(secs))
    }
}

impl Deref for Timeout {
    type Target = Duration;

    fn deref(&self) -> &Duration {
        &self.0
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const YEAR: Duration = Duration::from_secs(366 * 86_400);
        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(span) if span <= YEAR => Ok(Self(span)),
            Ok(_) => Err("a duration is at most a year".into()),
            Err(_) => Err(r#"expected a duration with its unit, such as "500ms" or "30s""#.into()),
        }
    }
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse()? {
            Span(Duration::ZERO) => {
                Err(r#"must be above zero; for no real limit, write "30d""#.into())
            }
            Span(span) => Ok(Self(span)),
        }
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = match &text[number.len()..] {
            "" | "b" => Some(1),
            "kb" => Some(1_000),
            "mb" => Some(1_000_000),
            "gb" => Some(1_000_000_000),
            "tb" => Some(1_000_000_000_000),
            "k" | "kib" => Some(1 << 10),
            "m" | "mib" => Some(1 << 20),
            "g" | "gib" => Some(1 << 30),
            "t" | "tib" => Some(1 << 40),
            _ => None,
        };
        let number = number.trim().parse::<u64>().ok();
        let bytes = number.zip(unit).and_then(|(number, unit)| number.checked_mul(unit));
        let expected = r#"expected a whole size above zero, such as "32KiB" or "10MB""#;
        bytes.filter(|bytes| *bytes > 0).map(Self).ok_or(expected.into())
    }
}

impl FromStr for BindAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.into() };
        // `localhost` often has two addresses, and IPv4's is the one that every client tries.
        let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
        let expected = r#"expected an address and a port, such as "127.0.0.1:8080" or "[::]:8080""#;
        found.map(Self).ok_or(expected.into())
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const EXPECTED: &str = r#"expected an address or a block, such as "10.0.0.0/8""#;
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let network = network.or(Err(EXPECTED))?;
        // Clients at `::ffff:10.0.0.1` are matched as `10.0.0.1`.
        Ok(Self(match (network.addr().to_canonical(), network.prefix_len()) {
            (address @ IpAddr::V4(_), length @ 96..) => IpNet::new_assert(address, length - 96),
            _ => network,
        }))
    }
}
