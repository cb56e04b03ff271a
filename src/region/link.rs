//! One gateway's link to the other region: it follows declarations, and probes the peer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{Declaration, Region, Replicator};
use crate::clock;
use crate::config::Settings;
use crate::fleet::{FleetNode, LinkState, LinkStatus};
use crate::limiter::Limiter;
use crate::store::redis::{BreakerState, Redis};
use crate::telemetry::{Metrics, Scrape};

/// Gateways cache a refusal for up to a second, so a declaration takes effect within two.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// The link counts as cut after this long without a good probe. It matches how long a counter waits
/// for the peer before it falls back to this region's share of the limit.
const CUT_AFTER: Duration = Duration::from_secs(3);
/// The time to live of a probe's marker key: far longer than a probe takes.
const MARK_SECONDS: u64 = 60;
const OWN_REDIS: &str = "its `urls` lead to this region's own Redis, so nothing is sent there";

/// Cheap to clone.
#[derive(Clone)]
pub struct PeerLink {
    pub region: Region,
    replicator: Arc<Replicator<Redis>>,
    known: Arc<Mutex<LinkObservations>>,
}

#[derive(Clone, Default)]
struct LinkObservations {
    declaration: Option<Declaration>,
    /// The round trip, or why there is none. `None` at start-up.
    contact: Option<Result<Duration, String>>,
    /// The peer's Redis has been found not to be this region's own.
    is_distinct: bool,
}

impl PeerLink {
    /// Links `node` to the peer, if the settings name one, and adds the link's status to its
    /// heartbeats and to `metrics`. Nothing connects until [`run`](Self::run).
    pub fn attach(
        settings: &Settings,
        node: &FleetNode,
        metrics: &Metrics,
    ) -> anyhow::Result<Option<Self>> {
        let Some(region) = Region::from_settings(settings, &node.redis)? else { return Ok(None) };
        let link = Self::new(region, &node.limiter);
        link.report_to(metrics);
        let reported = link.clone();
        node.membership.report_link(Box::new(move || reported.status()));
        Ok(Some(link))
    }

    /// From now on `limiter` shares its budgets, as over a cut link until the peer has answered.
    fn new(region: Region, limiter: &Limiter) -> Self {
        let replicator = Replicator::new(region.home.clone(), region.peer.clone());
        replicator.set_paused(true);
        limiter.replicate_with(replicator.clone());
        Self { region, replicator, known: Arc::default() }
    }

    /// Never returns. Spawn it away from the runtimes that serve requests.
    pub async fn run(self) {
        tokio::join!(self.region.peer.clone().run(), self.follow_declarations(), self.watch_peer());
    }

    async fn follow_declarations(&self) {
        loop {
            let known = self.known.lock().declaration.clone();
            let latest = timeout(CUT_AFTER, self.region.merge_declaration(known.as_ref())).await;
            // A failure is ignored: the Redis client logs outages, and the last declaration stays
            // in force.
            if let Ok(Ok(Some(latest))) = latest
                && Some(&latest) != known.as_ref()
            {
                self.replicator.set_peer_down(latest.down);
                let Declaration { peer, by, time, down } = &latest;
                if *down {
                    tracing::warn!(?peer, ?by, %time, "the peer is declared down: this region gives whole budgets");
                } else if known.is_some() {
                    tracing::info!(?peer, ?by, %time, "the peer is declared back: budgets are shared");
                }
                self.known.lock().declaration = Some(latest);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn watch_peer(&self) {
        let mark = format!("weir:1:{{region}}:mark:{:016x}", fastrand::u64(..));
        let mut last_good = Instant::now();
        loop {
            match self.probe(&mark).await {
                Ok(round_trip) => {
                    last_good = Instant::now();
                    self.record(Ok(round_trip));
                }
                Err(problem) if last_good.elapsed() >= CUT_AFTER => {
                    self.record(Err(problem.to_string()));
                }
                Err(_too_soon_to_count_as_cut) => {}
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    /// Returns the round trip to the peer. It writes a marker key in this region's Redis and looks
    /// for it in the peer's. If it is there, both addresses lead to one Redis, and usage sent to
    /// the peer would be counted twice.
    async fn probe(&self, mark: &str) -> anyhow::Result<Duration> {
        let Region { home, peer, .. } = &self.region;
        let mut set = redis::cmd("SET");
        set.arg(mark).arg(1).arg("EX").arg(MARK_SECONDS);
        let is_marked = matches!(timeout(CUT_AFTER, home.query(mark, &set)).await, Ok(Ok(())));

        let (sent, patience) = (Instant::now(), CUT_AFTER.max(peer.timeout()));
        let found = timeout(patience, peer.query(mark, redis::cmd("GET").arg(mark))).await;
        let found: Option<u8> = found.context("its Redis does not answer")??;
        let round_trip = sent.elapsed();
        if found.is_some() {
            self.set_distinct(false);
            bail!(OWN_REDIS);
        } else if is_marked {
            self.set_distinct(true);
        }
        ensure!(self.known.lock().is_distinct, "it is not used until this region's Redis answers");
        match peer.shards().into_iter().find(|shard| shard.breaker == BreakerState::Open) {
            Some(shard) => bail!(shard.problem.unwrap_or(format!("{} is down", shard.address))),
            None => Ok(round_trip),
        }
    }

    fn set_distinct(&self, is_distinct: bool) {
        self.known.lock().is_distinct = is_distinct;
        self.replicator.set_paused(!is_distinct);
    }

    fn record(&self, contact: Result<Duration, String>) {
        let peer = &*self.region.peer_name;
        let mut known = self.known.lock();
        // Log only a change between up, unreachable and misconfigured, not each new error text.
        let kind = |contact: &Result<_, String>| contact.as_ref().err().map(|why| why == OWN_REDIS);
        if known.contact.as_ref().map(kind) != Some(kind(&contact)) {
            match &contact {
                Ok(_) if known.is_peer_down() => {
                    tracing::warn!(
                        peer,
                        "the peer answers, but is declared down; see `weir region back`"
                    );
                }
                Ok(_) => tracing::info!(peer, "the link to the peer is up"),
                Err(problem) => tracing::warn!(peer, "the link to the peer is cut: {problem}"),
            }
        }
        known.contact = Some(contact);
    }

    fn status(&self) -> LinkStatus {
        let known = self.known.lock().clone();
        let state = known.state();
        let contact = known.contact.unwrap_or(Err("its Redis has not answered yet".into()));
        LinkStatus {
            region: self.region.name.to_string(),
            peer: self.region.peer_name.to_string(),
            state,
            round_trip_ms: contact.as_ref().ok().copied().map(clock::millis_up),
            problem: contact.err(),
            lag_ms: clock::millis_up(self.replicator.stats().lag),
        }
    }

    /// Registers the `weir_region_` metrics.
    fn report_to(&self, metrics: &Metrics) {
        let link = self.clone();
        metrics.on_scrape(move |scrape| link.report(scrape));
    }

    fn report(&self, scrape: &mut Scrape) {
        let (known, stats) = (self.known.lock().clone(), self.replicator.stats());
        let peer = ("peer", &*self.region.peer_name);
        for state in [LinkState::Up, LinkState::Cut, LinkState::DeclaredDown] {
            let help = "1 for the state that the link to the other region is in.";
            let is_current = u8::from(state == known.state()).into();
            scrape.gauge(
                "weir_region_link",
                help,
                &[peer, ("state", metric_label(state))],
                is_current,
            );
        }
        if let Some(Ok(round_trip)) = known.contact {
            let help = "The last probe of the other region's Redis.";
            scrape.gauge("weir_region_round_trip_seconds", help, &[peer], round_trip.as_secs_f64());
        }
        let help = "How long the oldest usage that this gateway is to carry has waited.";
        scrape.gauge("weir_region_lag_seconds", help, &[peer], stats.lag.as_secs_f64());
        let help = "Counters whose usage this gateway is to carry.";
        scrape.gauge("weir_region_backlog", help, &[peer], stats.backlog as f64);
        for (result, total) in [("ok", stats.delivered), ("error", stats.failed)] {
            let help = "Attempts to tell the other region of one counter's usage.";
            scrape.counter("weir_region_exchanges_total", help, &[peer, ("result", result)], total);
        }
    }
}

impl LinkObservations {
    fn is_peer_down(&self) -> bool {
        self.declaration.as_ref().is_some_and(|declared| declared.down)
    }

    fn state(&self) -> LinkState {
        match self.contact {
            _ if self.is_peer_down() => LinkState::DeclaredDown,
            Some(Ok(_)) => LinkState::Up,
            _ => LinkState::Cut,
        }
    }
}

fn metric_label(state: LinkState) -> &'static str {
    match state {
        LinkState::Up => "up",
        LinkState::Cut => "cut",
        LinkState::DeclaredDown => "declared_down",
    }
}
