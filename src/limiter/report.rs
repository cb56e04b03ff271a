//! Turns verdicts into metrics and events, for the proxy and for `POST /v1/allow` alike.

use std::fmt::Display;
use std::hash::Hash;
use std::net::IpAddr;

use prometheus::{Histogram, IntCounter, IntCounterVec};
use schemars::JsonSchema;
use serde::Serialize;

use super::{LimitStatus, Outcome, Source, Stats, Verdict};
use crate::classify::Charge;
use crate::clock::{self, Time};
use crate::telemetry::events::Refusal;
use crate::telemetry::{Events, Metrics, Scrape};

/// In the order of `Source`.
const SOURCES: [&str; 5] = ["memory", "cache", "tally", "redis", "fallback"];

/// Who asked, and when.
pub struct RequestInfo<'a, C: ?Sized> {
    /// When the limiter was called.
    pub at: Time,
    /// What it displays must hold no API key.
    pub client: &'a C,
    pub address: Option<IpAddr>,
    pub route: Option<&'a str>,
    /// The customer's name, if the rules ask for an alert on it.
    pub watched_customer: Option<&'a str>,
}

/// Counts of decisions.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Totals {
    pub allowed: u64,
    pub refused: u64,
    /// Those that waited for a shard's answer.
    pub from_redis: u64,
    /// Those that got none.
    pub from_fallback: u64,
}

impl Totals {
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            allowed: self.allowed - earlier.allowed,
            refused: self.refused - earlier.refused,
            from_redis: self.from_redis - earlier.from_redis,
            from_fallback: self.from_fallback - earlier.from_fallback,
        }
    }
}

/// Make one for the gateway, and clone it.
#[derive(Clone)]
pub struct Reporter {
    events: Events,
    allowed: [IntCounter; SOURCES.len()],
    refused: [IntCounter; SOURCES.len()],
    unavailable: IntCounter,
    refusals: IntCounterVec,
    shadow_refusals: IntCounterVec,
    customers: IntCounterVec,
    duration: Histogram,
    delay: Histogram,
}

impl Reporter {
    pub fn new(metrics: &Metrics, events: Events) -> Self {
        let decisions = metrics.counters(
            "weir_decisions_total",
            "Requests judged by the limiter, by where the answer came from.",
            &["outcome", "source"],
        );
        let by_source = |outcome| SOURCES.map(|from| decisions.with_label_values(&[outcome, from]));
        Self {
            events,
            allowed: by_source("allowed"),
            refused: by_source("refused"),
            unavailable: metrics.counter(
                "weir_store_denials_total",
                "Requests answered 503 because Redis failed and a limit says to deny.",
            ),
            refusals: metrics.counters(
                "weir_refusals_total",
                "Requests refused, by the limit that asked for the longest wait.",
                &["limit"],
            ),
            shadow_refusals: metrics.counters(
                "weir_shadow_refusals_total",
                "Allowed requests that a shadow limit would have refused.",
                &["limit"],
            ),
            customers: metrics.counters(
                "weir_customer_decisions_total",
                "Decisions for each customer that the rules ask for an alert on.",
                &["customer", "outcome"],
            ),
            duration: metrics.histogram(
                "weir_decision_duration_seconds",
                "The time taken by decisions that went to Redis or to the fallback.",
            ),
            delay: metrics.histogram(
                "weir_delay_seconds",
                "How long leaky_bucket limits held the requests that they delayed.",
            ),
        }
    }

    /// Call it once for each verdict, as soon as the limiter gives it.
    pub fn record(
        &self,
        asker: &RequestInfo<'_, impl Hash + Display + ?Sized>,
        charges: &[Charge],
        verdict: &Verdict,
    ) {
        let source = verdict.source as usize;
        // Other decisions wait for nothing, and reading the clock would be most of their cost.
        if verdict.source >= Source::Redis {
            self.duration.observe(clock::now().since(asker.at).as_secs_f64());
        }
        match verdict.outcome {
            Outcome::Allowed { delay } => {
                self.allowed[source].inc();
                if !delay.is_zero() {
                    self.delay.observe(delay.as_secs_f64());
                }
                for (charge, standing) in over(charges, verdict) {
                    self.record_refusal(asker, charge, standing);
                }
            }
            Outcome::Refused { .. } => {
                self.refused[source].inc();
                let enforced = over(charges, verdict).filter(|(charge, _)| !charge.limit.shadow);
                if let Some((charge, standing)) = enforced.max_by_key(|(_, over)| over.reset) {
                    self.record_refusal(asker, charge, standing);
                }
            }
            Outcome::Unavailable { .. } => return self.unavailable.inc(),
        }
        if let Some(customer) = asker.watched_customer {
            // Both series start together, or `increase` would miss the first refusal.
            let [allowed, refused] = ["allowed", "refused"]
                .map(|outcome| self.customers.with_label_values(&[customer, outcome]));
            if verdict.is_allowed() { allowed.inc() } else { refused.inc() }
        }
    }

    /// Since the gateway started.
    pub fn totals(&self) -> Totals {
        let from = |source: Source| {
            self.allowed[source as usize].get() + self.refused[source as usize].get()
        };
        Totals {
            allowed: self.allowed.iter().map(IntCounter::get).sum(),
            refused: self.refused.iter().map(IntCounter::get).sum(),
            from_redis: from(Source::Redis),
            from_fallback: from(Source::Fallback),
        }
    }

    fn record_refusal(
        &self,
        asker: &RequestInfo<'_, impl Hash + Display + ?Sized>,
        Charge { limit, .. }: &Charge,
        standing: &LimitStatus,
    ) {
        let by_limit = if limit.shadow { &self.shadow_refusals } else { &self.refusals };
        by_limit.with_label_values(&[&*limit.name]).inc();
        self.events.record(&Refusal {
            at: asker.at,
            client: asker.client,
            address: asker.address,
            limit: &limit.name,
            rule: &limit.full_name,
            route: asker.route,
            shadow: limit.shadow,
            retry_after: standing.reset,
        });
    }
}

impl Stats {
    pub(super) fn report(&self, scrape: &mut Scrape) {
        for (name, help, value) in [
            ("weir_tracked_counters", "Counters held in this gateway's memory.", self.counters),
            ("weir_hot_keys", "Counters served from a tally.", self.hot_keys.len()),
            ("weir_debts", "Counters with usage that Redis has yet to hear of.", self.debtors),
            ("weir_fleet_size", "What shares are divided by.", self.fleet_size as usize),
        ] {
            scrape.gauge(name, help, &[], value as f64);
        }
        scrape.counter("weir_tally_syncs_total", "Calls that settled a tally.", &[], self.syncs);
    }
}

/// The charges that their limits had no room for.
fn over<'a>(
    charges: &'a [Charge],
    verdict: &'a Verdict,
) -> impl Iterator<Item = (&'a Charge, &'a LimitStatus)> {
    let standings = charges.iter().zip(&verdict.standings);
    standings.filter_map(|(charge, standing)| Some((charge, standing.as_ref().filter(|s| s.over)?)))
}
