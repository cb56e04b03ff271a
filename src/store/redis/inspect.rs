//! Asks one primary about itself, for the monitor and `weir doctor`. Nothing here is needed for
//! limiting, so each question copes with an ACL or a managed service that forbids it.

use std::time::Duration;

use redis::{Cmd, FromRedisValue, InfoDict, Value, cmd};

use super::queued_call::QueuedCall;
use super::topology::Topology;
use super::{Redis, RedisError, router};
use crate::classify::Subject;
use crate::clock;
use crate::config::settings::Address;

const FORBIDDEN: &str = include_str!("../../../lua/fleet/forbidden.lua");

/// What docs/redis.md allows and limiting needs, each as a call that the ACL can be asked about.
/// `K` stands for a key.
const COMMANDS: &str = "eval 1 1 K, evalsha 1 1 K, time, role, get K, mget K, set K 1, incrby K 1, \
    del K, unlink K, pexpire K 1, pttl K, hget K 1, hgetall K, hvals K, hset K 1 1, hdel K 1, \
    xadd K * 1 1, xrange K - +, xrevrange K + -, zadd K 1 1, zrem K 1, zcard K, zcount K 1 1, \
    zscore K 1, zrange K 1 1, zrangebyscore K 1 1, zremrangebyscore K 1 1";
const CLUSTER_COMMANDS: &str = "cluster|info, cluster|slots, asking";

/// One primary, as of the topology that it was found in.
pub struct Primary {
    pub address: Address,
    redis: Redis,
    /// A key and a subject in its slots, by which commands are routed to it.
    key: String,
    subject: Subject,
    is_in_cluster: bool,
}

/// Why a primary would not say something about itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Withheld {
    /// Holds the ACL rule that would allow it.
    #[error("the Redis user lacks `{0}`")]
    ByAcl(String),
    #[error("{0}")]
    Otherwise(String),
}

/// What INFO says. A managed service may leave out any of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServerInfo {
    pub eviction_policy: Option<String>,
    pub evicted_keys: Option<u64>,
    /// In bytes. Zero for no limit.
    pub max_memory: Option<u64>,
    pub used_memory: Option<u64>,
    pub append_only: Option<bool>,
    pub replicas: Option<u64>,
}

impl ServerInfo {
    /// Whether it deletes keys when it is full. Every key of Weir's has a TTL, so the `volatile-`
    /// policies spare none.
    pub fn may_evict(&self) -> bool {
        let evicts = self.eviction_policy.as_ref().is_some_and(|policy| policy != "noeviction");
        evicts && self.max_memory != Some(0)
    }
}

/// One reading of a primary's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockReading {
    pub round_trip: Duration,
    /// How far this machine's clock is ahead of the primary's, beyond what the round trip explains.
    pub skew_ms: i64,
}

/// How Redis is deployed, as it says itself.
pub struct Survey {
    pub primaries: Vec<Primary>,
    pub is_behind_proxy: bool,
    /// Of a cluster: the slots that no primary serves.
    pub unserved_slots: usize,
}

impl Redis {
    /// Finds the primaries anew, on a new connection.
    pub async fn survey(&self, timeout: Duration) -> Result<Survey, RedisError> {
        let topology = self.router.context.discovery.refresh_within(timeout).await?;
        Ok(Survey {
            primaries: self.primaries_in(&topology),
            is_behind_proxy: topology.is_proxy,
            unserved_slots: topology.unserved_slots(),
        })
    }

    pub(super) fn primaries_in(&self, topology: &Topology) -> Vec<Primary> {
        let primary = |(index, address): (usize, &Address)| Primary {
            address: address.clone(),
            redis: self.clone(),
            key: topology.key_on(index),
            subject: router::probe_subject(topology, index),
            is_in_cluster: topology.is_cluster(),
        };
        topology.primaries.iter().enumerate().map(primary).collect()
    }
}

impl Primary {
    /// Runs the limiter's script, with a real write.
    pub async fn probe(&self) -> Result<(), RedisError> {
        self.redis.perform(QueuedCall::probe(self.subject).call).await
    }

    pub async fn clock(&self) -> Result<ClockReading, RedisError> {
        let asked = clock::now();
        let theirs = self.redis.now(&self.key).await?;
        let answered = clock::now();
        let nearest = theirs.max(clock::wall_at(asked)).min(clock::wall_at(answered));
        let skew_ms = nearest.micros().saturating_sub(theirs.micros()) / 1000;
        Ok(ClockReading { round_trip: answered.since(asked), skew_ms })
    }

    /// The commands that limiting needs and the ACL forbids, as ACL rules such as `+zadd`.
    pub async fn missing_permissions(&self) -> Result<Vec<String>, RedisError> {
        let of_cluster = CLUSTER_COMMANDS.split(", ").filter(|_| self.is_in_cluster);
        let forbidden = self.forbidden(COMMANDS.split(", ").chain(of_cluster).collect()).await?;
        Ok(forbidden.iter().map(|call| acl_rule(call)).collect())
    }

    pub async fn info(&self) -> Result<ServerInfo, Withheld> {
        let info: InfoDict = self.ask_if_allowed("info", &cmd("INFO")).await?;
        Ok(ServerInfo {
            eviction_policy: info.get("maxmemory_policy"),
            evicted_keys: info.get("evicted_keys"),
            max_memory: info.get("maxmemory"),
            used_memory: info.get("used_memory"),
            append_only: info.get("aof_enabled"),
            replicas: info.get("connected_slaves"),
        })
    }

    /// By ROLE, which needs no more than limiting does.
    pub async fn replicas(&self) -> Result<u64, Withheld> {
        let (_role, _offset, replicas): (Value, Value, Vec<Value>) =
            self.ask_if_allowed("role", &cmd("ROLE")).await?;
        Ok(replicas.len() as u64)
    }

    /// Whether it stops serving when another shard is lost: `cluster-require-full-coverage`.
    pub async fn requires_full_coverage(&self) -> Result<bool, Withheld> {
        let mut command = cmd("CONFIG");
        command.arg("GET").arg("cluster-require-full-coverage");
        let (_name, value): (Value, String) = self.ask_if_allowed("config|get 1", &command).await?;
        Ok(value == "yes")
    }

    /// Asks the ACL first, because Redis records each denied command as a security event. `call` is
    /// `command` in the form of [`COMMANDS`].
    async fn ask_if_allowed<T: FromRedisValue>(
        &self,
        call: &str,
        command: &Cmd,
    ) -> Result<T, Withheld> {
        if self.forbidden(vec![call]).await.is_ok_and(|forbidden| !forbidden.is_empty()) {
            return Err(Withheld::ByAcl(acl_rule(call)));
        }
        self.redis
            .query(&self.key, command)
            .await
            .map_err(|error| Withheld::Otherwise(error.reason()))
    }

    async fn forbidden(&self, calls: Vec<&str>) -> Result<Vec<String>, RedisError> {
        self.redis.eval(FORBIDDEN, &[&self.key], calls).await
    }
}

fn acl_rule(call: &str) -> String {
    format!("+{}", call.split(' ').next().unwrap_or(call))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_commands_that_are_checked_are_those_of_the_published_acl() {
        let (_, acl) = include_str!("../../../docs/redis.md").split_once("-@all").unwrap();
        let acl = acl.split_once("```").unwrap().0.split_whitespace();
        let published: BTreeSet<_> =
            acl.filter(|rule| *rule != "+info").map(String::from).collect();
        let calls = COMMANDS.split(", ").chain(CLUSTER_COMMANDS.split(", "));
        assert_eq!(calls.map(acl_rule).collect::<BTreeSet<_>>(), published);
    }
}
