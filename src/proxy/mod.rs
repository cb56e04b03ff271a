//! The reverse proxy. `exchange` is a request's way from end to end, and the place to start.
//!
//! It is built on `pingora-core`'s sessions rather than on `pingora-proxy`'s hooks, whose header
//! copies, channels and task per pooled connection cost more than all of Weir's own work.

mod access_log;
mod answer;
mod certificates;
mod exchange;
mod forward;
mod forwarding_headers;
mod inbound;
mod metrics;
mod problem;
mod relay;
mod request;
mod shed;
mod upstream;
mod warnings;

use std::sync::Arc;

use arc_swap::ArcSwap;
pub use certificates::Certificates;
pub use inbound::{Census, Drain, Listener};
pub use metrics::ProxyMetrics;
pub use upstream::Upstreams;
pub use warnings::Warnings;

use crate::admission::Admission;
use crate::config::Diagnostic;
use crate::config::settings::HttpSettings;
use crate::rules::Rules;
use crate::telemetry::LineWriter;

/// What every connection shares.
pub struct Proxy {
    pub routing: Arc<ArcSwap<Routing>>,
    pub admission: Admission,
    pub http: HttpSettings,
    pub access_log: Option<LineWriter>,
    pub metrics: ProxyMetrics,
    pub census: Census,
    pub drain: Drain,
    pub warnings: Warnings,
}

/// The rules and the upstreams that they name, replaced together so that they always agree.
#[derive(Clone)]
pub struct Routing {
    pub rules: Arc<Rules>,
    pub upstreams: Arc<Upstreams>,
}

impl Routing {
    /// Checks that `rules` send every request to one of these upstreams.
    pub fn could_serve(&self, rules: &Rules) -> Result<(), Diagnostic> {
        rules.check_upstreams(self.upstreams.iter().map(|upstream| &*upstream.name))
    }
}
