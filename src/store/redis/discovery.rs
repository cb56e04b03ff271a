//! Finds the primaries by asking: a lone server, any node of a cluster, a Sentinel or a proxy.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{FromRedisValue, InfoDict, Value, cmd};

use super::connection::{CLOSED, RedisConnection};
use super::connector::{RedisConnector, with_command_timeout};
use super::topology::Topology;
use super::{Obstacle, RedisError, proxy};
use crate::config::settings::{Address, RedisSettings};

/// How long one node has to itself before the next is asked as well.
const HEDGE_DELAY: Duration = Duration::from_millis(100);
/// How long to wait for a newer answer, once every node has been asked and only an old one has come.
const NEWER_ANSWER_WAIT: Duration = Duration::from_secs(1);

pub struct Discovery {
    pub connector: RedisConnector,
    seeds: Vec<Address>,
    sentinel: Option<Sentinel>,
    latest: ArcSwapOption<Topology>,
    /// The epoch of `latest`.
    epoch: AtomicU64,
    /// Connections that could not be made, by [`Obstacle`].
    pub connect_errors: [AtomicU64; Obstacle::LABELS.len()],
}

struct Discovered {
    topology: Topology,
    /// Each failover raises it. Always 0 for a lone server.
    epoch: u64,
}

struct Sentinel {
    primary_name: String,
    connector: RedisConnector,
}

impl Discovery {
    pub fn new(settings: &RedisSettings) -> Result<Self, RedisError> {
        let sentinel = settings.sentinel.clone().map(|primary_name| Sentinel {
            primary_name,
            connector: RedisConnector::to_sentinels(settings),
        });
        Ok(Self {
            connector: RedisConnector::to_servers(settings)?,
            seeds: settings.urls.addresses().to_vec(),
            sentinel,
            latest: ArcSwapOption::empty(),
            epoch: AtomicU64::new(0),
            connect_errors: Default::default(),
        })
    }

    /// How often to ask when nothing seems wrong. A cluster tells its clients when a slot has
    /// moved; a primary that Sentinel has replaced goes on taking writes for several seconds.
    pub fn refresh_interval(&self) -> Duration {
        Duration::from_secs(if self.sentinel.is_some() { 1 } else { 10 })
    }

    pub fn count_connect_error(&self, error: &RedisError) {
        if let Some(obstacle) = error.obstacle() {
            self.connect_errors[obstacle as usize].fetch_add(1, Relaxed);
        }
    }

    pub fn latest(&self) -> Option<Arc<Topology>> {
        self.latest.load_full()
    }

    pub async fn refresh_within(&self, limit: Duration) -> Result<Arc<Topology>, RedisError> {
        let refreshed = tokio::time::timeout(limit, self.refresh()).await;
        refreshed.unwrap_or_else(|_| {
            Err(self.name_sentinel(&self.seeds[0], RedisError::timed_out(&self.seeds[0], limit)))
        })
    }

    /// Takes the first good answer that is no older than the last, so that a frozen node holds
    /// nothing up and one that missed a failover cannot undo it. Each question has a new connection,
    /// so that a name which now points elsewhere is followed.
    pub async fn refresh(&self) -> Result<Arc<Topology>, RedisError> {
        let candidates = self.candidates();
        let mut candidates = candidates.iter();
        let mut asked = FuturesUnordered::new();
        let (mut failure, mut newest) = (None, None::<Discovered>);
        while newest.as_ref().is_none_or(|answer| answer.epoch < self.epoch.load(Relaxed)) {
            let next = candidates.next();
            asked.extend(next.map(|address| self.ask(address)));
            let wait = if next.is_some() { HEDGE_DELAY } else { NEWER_ANSWER_WAIT };
            match tokio::time::timeout(wait, asked.next()).await {
                Ok(Some(Ok(answer))) => {
                    newest = newest.into_iter().chain([answer]).max_by_key(|answer| answer.epoch);
                }
                Ok(Some(Err(error))) => failure = failure.or(Some(error)),
                Err(_still_waiting) if next.is_some() || newest.is_none() => {}
                // If every answer is older, Redis has been set up anew.
                Ok(None) | Err(_) => break,
            }
        }
        let answer = newest.ok_or_else(|| failure.expect("there is at least one URL"))?;
        let topology = Arc::new(answer.topology);
        self.epoch.store(answer.epoch, Relaxed);
        self.latest.store(Some(topology.clone()));
        Ok(topology)
    }

    /// Known nodes or Sentinels in a new order each time, since any one may be out of date; then
    /// the URLs.
    fn candidates(&self) -> Vec<Address> {
        let mut candidates = match self.latest() {
            Some(topology) if topology.is_cluster() => {
                [&topology.primaries[..], &topology.replicas].concat()
            }
            Some(_) if self.sentinel.is_some() => self.seeds.clone(),
            _ => Vec::new(),
        };
        fastrand::shuffle(&mut candidates);
        for seed in &self.seeds {
            if !candidates.contains(seed) {
                candidates.push(seed.clone());
            }
        }
        candidates
    }

    async fn ask(&self, address: &Address) -> Result<Discovered, RedisError> {
        let answer = match &self.sentinel {
            Some(sentinel) => with_command_timeout(address, sentinel.ask(address)).await,
            None => with_command_timeout(address, self.ask_server(address)).await,
        };
        let answer = answer.map_err(|error| self.name_sentinel(address, error));
        answer.inspect_err(|error| self.count_connect_error(error))
    }

    /// Keeps a Sentinel's fault from being read as one of the server that holds the counts.
    fn name_sentinel(&self, address: &Address, error: RedisError) -> RedisError {
        match self.sentinel {
            Some(_) => RedisError::NoSentinel { address: address.clone(), cause: error.reason() },
            None => error,
        }
    }

    async fn ask_server(&self, address: &Address) -> Result<Discovered, RedisError> {
        let mut connection = self.connector.connect(address).await?;
        let role = match NodeRole::ask(&mut connection).await {
            Err(error) if could_be_a_proxy(&error) => return self.ask_proxy(address).await,
            role => role?,
        };
        let topology = match role {
            NodeRole::Primary => Topology::single(address.clone()),
            NodeRole::Replica => self.follow_replica(connection).await?,
            NodeRole::ClusterNode => return ask_cluster(connection).await,
            NodeRole::Sentinel => {
                let cause =
                    "it is a Sentinel; set `sentinel` under [redis] to the name of the primary";
                return Err(RedisError::unusable(address, cause));
            }
        };
        Ok(Discovered { topology, epoch: 0 })
    }

    /// A proxy is what runs scripts, and yet refuses HELLO or closes the connection at it.
    async fn ask_proxy(&self, address: &Address) -> Result<Discovered, RedisError> {
        let mut connection = self.connector.connect(address).await?;
        if !proxy::honours_hash_tags(&mut connection).await? {
            let cause = "it is a proxy that spreads one client's counts over its servers; make it \
                         hash only what is in braces (for twemproxy, `hash_tag: \"{}\"`)";
            return Err(RedisError::unusable(address, cause));
        }
        if NodeRole::ask(&mut connection).await.is_ok() {
            // It is a server after all, perhaps one that was restarting. The next refresh will do.
            return Err(RedisError::unusable(address, CLOSED));
        }
        Ok(Discovered { topology: Topology::proxy(address.clone()), epoch: 0 })
    }

    async fn follow_replica(&self, mut replica: RedisConnection) -> Result<Topology, RedisError> {
        let (_role, host, port, _state, _offset): (Value, String, u16, Value, Value) =
            replica.call(&cmd("ROLE")).await?;
        let primary = Address { host: host.into(), port };
        match NodeRole::ask(&mut self.connector.connect(&primary).await?).await? {
            NodeRole::Primary => Ok(Topology::single(primary)),
            _ => Err(RedisError::unusable(&replica.address, "it is a replica of another replica")),
        }
    }
}

/// Whether this failure of HELLO is a closed connection or an unknown command.
fn could_be_a_proxy(error: &RedisError) -> bool {
    match error {
        RedisError::Refused { error, .. } => error.code() == "ERR",
        other => other.obstacle() == Some(Obstacle::Unreachable),
    }
}

async fn ask_cluster(mut node: RedisConnection) -> Result<Discovered, RedisError> {
    node.queue(cmd("CLUSTER").arg("INFO"));
    node.queue(cmd("CLUSTER").arg("SLOTS"));
    let (info, rows): (InfoDict, Vec<_>) = (node.reply().await?, node.reply().await?);
    let topology = Topology::cluster(&rows, &node.address)
        .ok_or_else(|| RedisError::unusable(&node.address, "its cluster has no slots assigned"))?;
    // A node that is cut off raises its epoch with every election that it loses.
    let is_in_touch = info.get::<String>("cluster_state").is_some_and(|state| state == "ok");
    let epoch = info.get("cluster_current_epoch").filter(|_| is_in_touch);
    Ok(Discovered { topology, epoch: epoch.unwrap_or(0) })
}

impl Sentinel {
    async fn ask(&self, address: &Address) -> Result<Discovered, RedisError> {
        let mut connection = self.connector.connect(address).await?;
        if NodeRole::ask(&mut connection).await? != NodeRole::Sentinel {
            let cause = "it is not a Sentinel; with `sentinel` set, `urls` lists the Sentinels";
            return Err(RedisError::unusable(address, cause));
        }
        let name = &self.primary_name;
        // Until a failover ends, only the second names the new primary.
        connection.queue(cmd("SENTINEL").arg("MASTER").arg(name));
        connection.queue(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name));
        let state = connection.reply::<HashMap<String, String>>().await;
        let primary: Option<(String, u16)> = connection.reply().await?;
        let (host, port) = primary.ok_or_else(|| {
            RedisError::unusable(
                address,
                format!("this Sentinel watches no primary named {name:?}"),
            )
        })?;
        let epoch = state?.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
        Ok(Discovered { topology: Topology::single(Address { host: host.into(), port }), epoch })
    }
}

#[derive(PartialEq, Eq)]
enum NodeRole {
    Primary,
    Replica,
    ClusterNode,
    Sentinel,
}

impl NodeRole {
    /// With HELLO, which every ACL user may send.
    async fn ask(connection: &mut RedisConnection) -> Result<Self, RedisError> {
        let hello: HashMap<String, Value> = connection.call(cmd("HELLO").arg(2)).await?;
        let field =
            |name| hello.get(name).and_then(|value| String::from_redis_value_ref(value).ok());
        Ok(match (field("mode").as_deref(), field("role").as_deref()) {
            (Some("cluster"), _) => Self::ClusterNode,
            (Some("sentinel"), _) => Self::Sentinel,
            (_, Some("replica")) => Self::Replica,
            _ => Self::Primary,
        })
    }
}
