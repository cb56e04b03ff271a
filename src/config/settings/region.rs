//! `[region]`: the other data centre, with which budgets are shared.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::RedisSettings;
use super::redis::PeerRedis;
use crate::config::{Diagnostic, Document};

const LONGEST_NAME: usize = 63;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "RegionTable")]
#[schemars(with = "RegionTable")]
pub struct RegionSettings {
    pub name: String,
    pub peer_name: String,
    pub peer: RedisSettings,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RegionTable {
    /// This region's name, such as "eu".
    #[schemars(with = "String")]
    name: RegionName,
    /// The other region's Redis, under that region's name. There is exactly one. It takes the
    /// settings of [redis], but its `timeout` defaults to "1s", and no request waits for it.
    #[schemars(with = "BTreeMap<String, RedisSettings>")]
    peers: BTreeMap<RegionName, PeerRedis>,
}

impl TryFrom<RegionTable> for RegionSettings {
    type Error = String;

    fn try_from(
        RegionTable { name: RegionName(name), mut peers }: RegionTable,
    ) -> Result<Self, String> {
        let listed = peers.len();
        match peers.pop_first() {
            Some((RegionName(peer_name), PeerRedis(peer))) if listed == 1 => {
                Ok(Self { name, peer_name, peer })
            }
            _ => Err(format!(
                "budgets are shared between two regions, and {listed} peers are listed; list only \
                 the other region, as in `peers.us.urls = [\"redis://HOST:PORT\"]`"
            )),
        }
    }
}

impl RegionSettings {
    /// Rejects a peer that is this region, which would count its own usage twice. The running
    /// gateway also detects the same Redis under another address.
    pub(super) fn check(
        &self,
        home: Option<&RedisSettings>,
        document: &Document,
    ) -> Result<(), Diagnostic> {
        let Self { name, peer_name, peer } = self;
        let Some(home) = home else {
            let fault = Diagnostic::new("regions share budgets through Redis, but there is none")
                .help("add a [redis] table with the `urls` of this region's own");
            return Err(document.locate(&["region", "name"], fault));
        };
        if name.eq_ignore_ascii_case(peer_name) {
            let fault = Diagnostic::new(format!("the region `{name}` is listed as its own peer"))
                .help("`name` is this region, and `peers` holds the other");
            return Err(document.locate(&["region", "name"], fault));
        }
        let shares_a_server =
            peer.urls.addresses().iter().any(|address| home.urls.addresses().contains(address));
        if shares_a_server
            && (peer.urls.database, &peer.sentinel) == (home.urls.database, &home.sentinel)
        {
            let fault = Diagnostic::new(format!("the peer `{peer_name}` has this region's Redis"))
                .help("usage would be counted twice; give the `urls` of the other region's");
            return Err(document.locate(&["region", "peers", peer_name, "urls"], fault));
        }
        Ok(())
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct RegionName(String);

impl TryFrom<String> for RegionName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if is_plain && (1..=LONGEST_NAME).contains(&name.len()) {
            return Ok(Self(name));
        }
        Err(format!("a region's name is 1 to {LONGEST_NAME} letters, digits, `-`, `_` or `.`"))
    }
}
