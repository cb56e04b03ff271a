//! A request's way: classify, shed, limit, forward, settle.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::StatusCode;

use super::forwarding_headers::RequestId;
use super::inbound::{Connection, Downstream};
use super::problem::Problem;
use super::relay::Relay;
use super::request::Request;
use super::upstream::Upstream;
use crate::classify::{self, Classified, client_address};
use crate::clock::{self, Time};
use crate::http::Alarm;
use crate::limiter::Outcome;

/// One request and its response.
pub struct Exchange<'a, D> {
    pub connection: &'a Connection<'a>,
    pub request: &'a Request<'a>,
    pub relay: Relay<'a, D>,
    pub id: &'a RequestId<'a>,
    pub started: Time,
    /// The client's, which may lie behind trusted proxies.
    pub address: IpAddr,
    /// `None` until a response has begun.
    pub status: Option<StatusCode>,
    /// The code of the gateway's own answer, or of what cut the response short.
    pub problem: Option<&'static str>,
    pub server: Option<SocketAddr>,
}

/// Whose a request is, and where it goes.
pub struct Passage<'a> {
    pub classified: Classified,
    pub upstream: Arc<Upstream>,
    /// The path and query that the upstream gets.
    pub target: Cow<'a, str>,
}

/// Why a request got no response from its upstream.
pub enum Stop {
    Answer(Problem),
    ClientGone,
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Answer(problem)
    }
}

/// `fault` is what is wrong with the request's head, if anything.
pub async fn run(
    connection: &Connection<'_>,
    request: &Request<'_>,
    fault: Option<Problem>,
    client: &mut impl Downstream,
    alarm: &mut Alarm,
) {
    let (proxy, headers) = (connection.proxy, &request.head.headers);
    let trusted = if connection.is_trusted { &*connection.listener.trusted_proxies } else { &[] };
    let mut exchange = Exchange {
        connection,
        request,
        relay: Relay::new(client, request.length, &proxy.http, alarm),
        id: &RequestId::of(headers),
        started: clock::now(),
        address: client_address(connection.peer, headers, trusted),
        status: None,
        problem: None,
        server: None,
    };
    let passage = fault.map_or_else(|| exchange.classify(), Err);
    match &passage {
        Ok(passage) => exchange.pass(passage).await,
        Err(problem) => exchange.answer(problem, None),
    }
    // A gRPC client that streams may never end its request unasked.
    exchange.relay.conclude(!request.is_grpc).await;
    if let Some(log) = &proxy.access_log {
        exchange.log(log, passage.as_ref().ok());
    }
}

impl<'a, D: Downstream> Exchange<'a, D> {
    fn classify(&self) -> Result<Passage<'a>, Problem> {
        let (proxy, request) = (self.connection.proxy, self.request);
        self.notice_untrusted_proxy();
        let routing = proxy.routing.load();
        let asked = classify::Request {
            method: &request.head.method,
            host: request.host.unwrap_or_default(),
            path: request.path(),
            headers: &request.head.headers,
            has_body: !request.length.is_empty(),
            address: self.address,
            now: self.started,
        };
        let classified = proxy.admission.classify(&routing.rules, &asked)?;
        let upstream = routing.upstreams.get(classified.upstream.as_deref());
        let upstream = upstream.ok_or(Problem::NO_SERVER)?.clone();
        let prefix = upstream.settings.strip_prefix.as_ref().map(|prefix| prefix.path());
        let target = request.target_for(classified.path.as_deref(), prefix);
        let target = target.ok_or(Problem::OUTSIDE_PREFIX)?;
        Ok(Passage { classified, upstream, target })
    }

    async fn pass(&mut self, passage: &Passage<'_>) {
        let (proxy, Passage { classified, upstream, .. }) = (self.connection.proxy, passage);
        let priority = classified.priority;
        if upstream.shedder.as_ref().is_some_and(|load| load.would_shed(priority, self.started)) {
            upstream.metrics.shed(priority);
            return self.answer(&Problem::OVERLOADED, None);
        }

        let mut settlement = proxy.admission.admit(classified, self.started).await;
        let passed = match settlement.verdict.outcome {
            Outcome::Allowed { delay } => self.forward(delay, passage, &mut settlement).await,
            Outcome::Refused { retry_after } => {
                Err(Problem { retry_after: Some(retry_after), ..Problem::RATE_LIMITED }.into())
            }
            Outcome::Unavailable { .. } => Err(Problem::STORE_UNAVAILABLE.into()),
        };
        match passed {
            Ok(()) => {}
            Err(Stop::Answer(problem)) => self.answer(&problem, Some(&settlement)),
            Err(Stop::ClientGone) => self.relay.client.abort(),
        }
    }
}
