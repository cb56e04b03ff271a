//! What a limiter holds just now, for metrics and the status page.

use std::sync::Arc;

use crate::classify::Subject;
use crate::telemetry::Scrape;

#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// The counters that this gateway keeps something for.
    pub counters: usize,
    pub hot_keys: Vec<HotKey>,
    /// The counters with usage that waits for their shard to come back.
    pub debtors: usize,
    /// Since start-up: the usage that could not be kept for Redis, in units of cost.
    pub dropped_debt: u64,
    /// Tally syncs since start-up.
    pub syncs: u64,
    pub fleet_size: u32,
}

/// A counter that this gateway keeps a tally for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HotKey {
    pub subject: Subject,
    pub limit: Arc<str>,
    pub requests_per_second: u64,
    pub tokens_held: u64,
}

impl Stats {
    pub(super) fn report(&self, scrape: &mut Scrape) {
        for (name, help, value) in [
            ("weir_tracked_counters", "Counters held in this gateway's memory.", self.counters),
            ("weir_hot_keys", "Counters served from a tally.", self.hot_keys.len()),
            ("weir_debts", "Counters with usage that waits for its shard.", self.debtors),
            ("weir_fleet_size", "What shares are divided by.", self.fleet_size as usize),
        ] {
            scrape.gauge(name, help, &[], value as f64);
        }
        scrape.counter("weir_tally_syncs_total", "Calls that settled a tally.", &[], self.syncs);
        let help = "Usage admitted in an outage that there was no room to keep for Redis.";
        scrape.counter("weir_debts_dropped_total", help, &[], self.dropped_debt);
    }
}
