//! A request's way: classify, shed, limit, forward, settle.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use smallvec::SmallVec;

use super::forwarding_headers::RequestId;
use super::inbound::{Connection, Downstream};
use super::problem::Problem;
use super::relay::Relay;
use super::request::Request;
use super::upstream::Upstream;
use crate::classify::{self, Classified, client_address};
use crate::clock::{self, Time};
use crate::http::Alarm;
use crate::limiter::{Limiter, Outcome, RequestInfo, Verdict};
use crate::rules::HeaderStyles;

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
    pub styles: HeaderStyles,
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
        let classified = classify::classify(&routing.rules, &asked, &proxy.context)?;
        let upstream = routing.upstreams.get(classified.upstream.as_deref());
        let upstream = upstream.ok_or(Problem::NO_SERVER)?.clone();
        let prefix = upstream.settings.strip_prefix.as_ref().map(|prefix| prefix.path());
        let target = request.target_for(classified.path.as_deref(), prefix);
        let target = target.ok_or(Problem::OUTSIDE_PREFIX)?;
        Ok(Passage { classified, upstream, target, styles: routing.rules.header_styles })
    }

    async fn pass(&mut self, passage: &Passage<'_>) {
        let (proxy, Passage { classified, upstream, .. }) = (self.connection.proxy, passage);
        let priority = classified.priority;
        if upstream.shedder.as_ref().is_some_and(|load| load.would_shed(priority, self.started)) {
            upstream.metrics.shed(priority);
            return self.answer(&Problem::OVERLOADED, None);
        }

        let verdict = proxy.limiter.allow(&classified.charges).await;
        let asker = RequestInfo {
            at: self.started,
            client: &classified.client,
            address: Some(self.address),
            route: Some(&classified.route),
            watched_customer: classified
                .client
                .customer()
                .filter(|_| classified.alert)
                .map(|it| &**it),
        };
        proxy.reporter.record(&asker, &classified.charges, &verdict);
        let mut bill = Bill::new(&proxy.limiter, passage, &verdict);
        let passed = match verdict.outcome {
            Outcome::Allowed { delay } => self.forward(delay, &mut bill).await,
            Outcome::Refused { retry_after } => {
                Err(Problem { retry_after: Some(retry_after), ..Problem::RATE_LIMITED }.into())
            }
            Outcome::Unavailable { .. } => Err(Problem::STORE_UNAVAILABLE.into()),
        };
        match passed {
            Ok(()) => {}
            Err(Stop::Answer(problem)) => self.answer(&problem, Some(&bill)),
            Err(Stop::ClientGone) => self.relay.client.abort(),
        }
    }
}

/// What a request comes to. Dropping it tells the limiter, so no way out of a request can keep a
/// concurrency slot or skip a refund.
pub struct Bill<'a> {
    limiter: &'a Limiter,
    pub passage: &'a Passage<'a>,
    pub verdict: &'a Verdict,
    /// One for each charge. They start at nothing, as for a request that goes no further.
    pub costs: SmallVec<[u64; 4]>,
    is_settled: bool,
}

impl<'a> Bill<'a> {
    fn new(limiter: &'a Limiter, passage: &'a Passage, verdict: &'a Verdict) -> Self {
        let costs = SmallVec::from_elem(0, passage.classified.charges.len());
        Self { limiter, passage, verdict, costs, is_settled: false }
    }

    /// The request is on its way: a client that leaves now has still cost the upstream its work.
    pub fn charge_in_full(&mut self) {
        let charges = &self.passage.classified.charges;
        self.costs.iter_mut().zip(charges).for_each(|(cost, charge)| *cost = charge.cost);
    }

    /// The limiter hears at once, since a body may stream for minutes.
    pub fn settle(&mut self, status: StatusCode, headers: &HeaderMap) {
        for (index, cost) in self.costs.iter_mut().enumerate() {
            *cost = self.passage.classified.final_cost(index, status, headers);
        }
        self.submit();
    }

    fn submit(&mut self) {
        if !std::mem::replace(&mut self.is_settled, true) {
            let charges = &self.passage.classified.charges;
            self.limiter.settle(charges, self.verdict, |index| self.costs[index]);
        }
    }
}

impl Drop for Bill<'_> {
    fn drop(&mut self) {
        self.submit();
        self.limiter.release(&self.passage.classified.charges, self.verdict);
    }
}
