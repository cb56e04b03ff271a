//! The limiter, with Redis and the fleet if there are any.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::reloadable::Reloadable;
use crate::config::Settings;
use crate::fleet::FleetNode;
use crate::limiter::Limiter;
use crate::region::PeerLink;
use crate::store::redis::Redis;
use crate::telemetry::Metrics;

/// How long start-up waits for Redis, so that the first requests are counted there too.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Limiting {
    pub limiter: Limiter,
    pub node: Option<FleetNode>,
    pub link: Option<PeerLink>,
}

impl Limiting {
    pub fn new(settings: &Settings, metrics: &Metrics) -> anyhow::Result<Self> {
        let Some(redis) = settings.redis.as_ref().map(Redis::new).transpose()? else {
            return Ok(Self { limiter: Limiter::in_memory(), node: None, link: None });
        };
        redis.report_to(metrics);
        let node = FleetNode::new(redis.clone(), &settings.fleet);
        let limiter = node.limiter.clone();
        let link = PeerLink::attach(settings, &node, metrics)?;
        Ok(Self { limiter, node: Some(node), link })
    }

    pub fn gateway_id(&self) -> String {
        match &self.node {
            Some(node) => node.membership.id().into(),
            None => nix::unistd::gethostname().unwrap_or_default().display().to_string(),
        }
    }

    /// Starts the background tasks, and waits briefly for Redis. Tasks that requests wait for run
    /// on `worker`, and the rest on the current runtime.
    pub async fn start(&self, worker: &Handle, reloadable: &Arc<Reloadable>) {
        let Some(node @ FleetNode { redis, .. }) = &self.node else { return };
        node.start(worker, reloadable.rules.clone()).detach_all();
        if let Some(link) = self.link.clone() {
            tokio::spawn(link.run());
        }
        let contact = async {
            let is_up = redis.ready(STARTUP_TIMEOUT).await.is_ok();
            while is_up && redis.shards().is_empty() {
                sleep(Duration::from_millis(2)).await;
            }
        };
        // The gateway serves without Redis, and the store logs why it cannot be reached.
        let _ = timeout(STARTUP_TIMEOUT, contact).await;
    }

    pub async fn stop(&self) {
        if let Some(node) = &self.node {
            node.stop().await;
        }
    }
}
