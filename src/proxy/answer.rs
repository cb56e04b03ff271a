//! The head that a client gets: of the gateway's own answer, or of the upstream's response.

use std::borrow::Cow;

use http::{Method, StatusCode, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use pingora_core::protocols::http::date::get_cached_date;
use pingora_http::ResponseHeader;

use super::exchange::{Exchange, Stop};
use super::forwarding_headers::X_REQUEST_ID;
use super::inbound::{Downstream, ResponseHead};
use super::problem::Problem;
use crate::admission::{QuotaHeaders, Settlement};
use crate::clock;
use crate::http::{Fields, HopByHop, Length, spelled};
use crate::rules::{Cors, Rules};

impl<D: Downstream> Exchange<'_, D> {
    /// Queues the gateway's own answer, in the terms of the client's protocol.
    pub fn answer(&mut self, problem: &Problem, settlement: Option<&Settlement>) {
        let (proxy, request, id) = (self.connection.proxy, self.request, self.id);
        (self.status, self.problem) = (Some(problem.status), Some(problem.code));
        proxy.metrics.answered(problem);
        let quota = settlement.map(QuotaHeaders::of).unwrap_or_default();
        let violated = quota.violated();
        let body = (!request.is_grpc).then(|| problem.to_json(&violated));
        let head = match &body {
            // gRPC's "trailers only": a client may retry only a call that has had nothing else.
            None => {
                ResponseHead { status: StatusCode::OK, length: Length::Absent, has_body: false }
            }
            Some(body) => ResponseHead {
                status: problem.status,
                length: Length::Exact(body.len() as u64),
                has_body: request.head.method != Method::HEAD,
            },
        };
        let sent = self.relay.client.respond(head, |fields| {
            fields.add("Date", get_cached_date());
            if request.is_grpc {
                add_grpc_status(fields, problem, &violated);
            } else {
                fields.add("Content-Type", "application/problem+json");
                fields.add("Cache-Control", "no-store");
            }
            if let Some(secs) = problem.retry_after_secs() {
                fields.add_number("Retry-After", secs);
            }
            quota.add_to(fields, clock::now);
            fields.add("X-Request-Id", id.as_bytes());
            if problem.status == StatusCode::UNAUTHORIZED {
                fields.add("WWW-Authenticate", challenge(&proxy.routing.load().rules));
            }
            if let Some(origin) = request.head.headers.get(header::ORIGIN)
                && allow_origin(fields, &proxy.routing.load().rules.cors, origin.as_bytes())
            {
                quota.expose(fields);
            }
        });
        let body = body.filter(|_| head.has_body);
        if sent.and_then(|()| body.map_or(Ok(()), |body| self.relay.send(body))).is_err() {
            self.relay.client.abort();
        }
    }

    /// Queues the head of the upstream's response.
    pub fn respond_with(
        &mut self,
        upstream: &ResponseHeader,
        head: ResponseHead,
        settlement: &Settlement,
    ) -> Result<(), Stop> {
        let (id, headers) = (self.id, &upstream.headers);
        let mut quota = QuotaHeaders::of(settlement);
        quota.defer_to(headers);
        let hop_by_hop = HopByHop::of(headers);
        let sent = self.relay.client.respond(head, |fields| {
            let spellings = upstream.case_header_iter().map(|(name, _)| name.as_slice());
            for (name, spelling, value) in spelled(headers, spellings) {
                if !hop_by_hop.contains(name.as_str()) && !quota.replaces(name.as_str()) {
                    fields.add(spelling, value);
                }
            }
            if !headers.contains_key(header::DATE) {
                fields.add("Date", get_cached_date());
            }
            quota.add_to(fields, clock::now);
            if !headers.contains_key(&X_REQUEST_ID) {
                fields.add("X-Request-Id", id.as_bytes());
            }
            // Who may read the upstream's responses is the upstream's to say.
            if headers.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
                quota.expose(fields);
            }
        });
        sent.map_err(|_| Stop::ClientGone)?;
        self.status = Some(head.status);
        self.connection.proxy.metrics.responded(head.status);
        Ok(())
    }
}

fn add_grpc_status(fields: &mut Fields, problem: &Problem, violated: &[Cow<str>]) {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let message = match violated {
        [] => problem.detail.clone(),
        limits => format!("{}: {}", problem.detail, limits.join(", ")).into(),
    };
    fields.add("content-type", "application/grpc");
    fields.add_number("grpc-status", problem.grpc_status());
    fields.add("grpc-message", utf8_percent_encode(&message, ESCAPED).to_string());
    if let Some(wait) = problem.retry_after {
        // Clients read it as a signed 32-bit number.
        let millis = wait.as_micros().div_ceil(1000).clamp(1, i32::MAX as u128);
        fields.add_number("grpc-retry-pushback-ms", millis as u64);
    }
}

fn challenge(rules: &Rules) -> String {
    let token_header = rules.jwt.as_ref().map(|jwt| &jwt.header);
    if rules.keys.header == header::AUTHORIZATION || token_header == Some(&header::AUTHORIZATION) {
        return "Bearer".into();
    }
    format!("ApiKey header=\"{}\"", rules.keys.header)
}

/// Whether a page at `origin` may read the answer.
fn allow_origin(fields: &mut Fields, cors: &Cors, origin: &[u8]) -> bool {
    if !cors.allows(origin) {
        return false;
    }
    fields.add("Access-Control-Allow-Origin", if cors.allows_any() { b"*" } else { origin });
    fields.add("Vary", "Origin");
    if cors.credentials {
        fields.add("Access-Control-Allow-Credentials", "true");
    }
    true
}
