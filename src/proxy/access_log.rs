//! One line of JSON for each request.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use http::header;
use serde::Serialize;

use super::exchange::{Exchange, Passage};
use crate::clock;
use crate::telemetry::LineWriter;

/// nginx's status for a client that left before any response.
const CLIENT_LEFT: u16 = 499;

/// A stored format: fields may be added, but none may change its meaning.
#[derive(Serialize)]
struct Line<'a> {
    /// When the request's head had arrived.
    time: jiff::Timestamp,
    request_id: Cow<'a, str>,
    address: IpAddr,
    method: &'a str,
    host: Option<&'a str>,
    /// Without the query, which may hold a key.
    path: &'a str,
    status: u16,
    problem: Option<&'a str>,
    client: Option<String>,
    plan: Option<&'a str>,
    route: Option<&'a str>,
    cost: Option<u64>,
    upstream: Option<&'a str>,
    server: Option<SocketAddr>,
    bytes_received: u64,
    bytes_sent: u64,
    duration_ms: f64,
    user_agent: Option<Cow<'a, str>>,
}

impl<D> Exchange<'_, D> {
    pub fn log(&self, log: &LineWriter, passage: Option<&Passage>) {
        let head = self.request.head;
        let classified = passage.map(|passage| &passage.classified);
        let user_agent = head.headers.get(header::USER_AGENT);
        let line = Line {
            time: self.started.timestamp(),
            request_id: String::from_utf8_lossy(self.id.as_bytes()),
            address: self.address,
            method: head.method.as_str(),
            host: self.request.host,
            path: self.request.path(),
            status: self.status.map_or(CLIENT_LEFT, |status| status.as_u16()),
            problem: self.problem,
            client: classified.map(|it| it.client.to_string()),
            plan: classified.map(|it| &*it.plan),
            route: classified.and_then(|it| it.route.as_deref()),
            cost: classified.map(|it| it.cost),
            upstream: passage.map(|it| &*it.upstream.name),
            server: self.server,
            bytes_received: self.relay.upload.bytes,
            bytes_sent: self.relay.download.bytes,
            duration_ms: clock::now().since(self.started).as_micros() as f64 / 1000.0,
            user_agent: user_agent.map(|agent| String::from_utf8_lossy(agent.as_bytes())),
        };
        let mut json = Vec::with_capacity(512);
        if serde_json::to_writer(&mut json, &line).is_ok() {
            log.write(&json);
        }
    }
}
