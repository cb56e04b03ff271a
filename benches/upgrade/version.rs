//! The two versions of Weir.

use std::fmt;
use std::path::PathBuf;
use std::sync::LazyLock;

use rig::{Gateway, Setup, Upstream, eventually};

/// The last release's source tree, with its binary at the top.
pub static RELEASE: LazyLock<PathBuf> = LazyLock::new(|| rig::script("last-release", &[]).into());

/// Which version writes, and which reads. An upgrade has both while it lasts, or if it is undone.
pub const DIRECTIONS: [(Version, Version); 2] =
    [(Version::Old, Version::New), (Version::New, Version::Old)];

#[derive(Clone, Copy)]
pub enum Version {
    Old,
    New,
}

impl Version {
    fn binary(self) -> PathBuf {
        match (self, std::env::var_os("WEIR_RELEASE_BIN").filter(|path| !path.is_empty())) {
            (Self::Old, Some(ready)) => std::path::absolute(ready).unwrap(),
            (Self::Old, None) => RELEASE.join("weir"),
            (Self::New, _) => rig::binary(),
        }
    }

    /// A gateway that waits long for Redis, so that a busy machine is not taken for an outage.
    pub fn setup(self, rules: &str, redis_url: &str, upstream: &Upstream) -> Setup {
        let redis = format!("redis = {{ urls = ['{redis_url}'], timeout = '10s' }}");
        Gateway::with_rules(rules).binary(&self.binary()).upstream(upstream).settings(&redis)
    }

    /// Returns once the gateway counts in Redis.
    pub fn start(self, rules: &str, redis_url: &str, upstream: &Upstream) -> Gateway {
        let gateway = self.setup(rules, redis_url, upstream).start();
        eventually("Redis is known", || gateway.metrics().count("weir_redis_shards", &[]) > 0);
        gateway
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Old => "the release",
            Self::New => "the current code",
        })
    }
}
