//! Takes an allowed request to its upstream, and the response back.

use std::borrow::Cow;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode, header};
use smallvec::SmallVec;

use super::exchange::{Exchange, Passage, Stop};
use super::forwarding_headers::add_request_fields;
use super::inbound::{Downstream, ResponseHead};
use super::problem::Problem;
use super::relay::{Fault, Patience};
use super::shed::Slot;
use super::upstream::{Origin, Outgoing, Protocol, Server, Upstream};
use crate::admission::Settlement;
use crate::clock::{self, Time};
use crate::config::settings::HashOn;
use crate::http::{Fields, Length, content_length};

impl<'a, D: Downstream> Exchange<'a, D> {
    pub async fn forward(
        &mut self,
        delay: Duration,
        passage: &Passage<'_>,
        settlement: &mut Settlement<'_>,
    ) -> Result<(), Stop> {
        let (upstream, priority) = (&*passage.upstream, passage.classified.priority);
        let mut now = clock::now();
        if !delay.is_zero() {
            now = now + delay;
            self.relay.wait_until(now).await.map_err(|fault| self.stop_for(fault))?;
        }
        let mut slot = None;
        if let Some(shedder) = &upstream.shedder {
            slot = shedder.admit(priority, now).await;
            if slot.is_none() {
                upstream.metrics.shed(priority);
                return Err(Problem::OVERLOADED.into());
            }
            now = clock::now();
        }

        if self.request.expects_continue {
            self.relay.client.invite_body();
        }
        settlement.charge_in_full();
        let reached = self.reach(passage, slot.as_ref(), now).await;
        if let Err(Stop::Answer(problem)) = &reached {
            settlement.settle_at_head(problem.status, &HeaderMap::new());
        }
        let mut reached = reached?;
        if self.relay_response(&mut reached, slot, passage, settlement).await? {
            let last_used = self.relay.moved_at.max(reached.at);
            reached.origin.recycle(&reached.server, self.connection.worker, last_used);
        }
        Ok(())
    }

    /// Tries servers until one begins to answer.
    ///
    /// A request that cannot have been acted on is always tried again. One that may have been is
    /// only if it is idempotent, and never after a timeout, which would add to an overload.
    async fn reach(
        &mut self,
        passage: &Passage<'_>,
        slot: Option<&Slot<'_>>,
        mut now: Time,
    ) -> Result<Reached, Stop> {
        let (connection, request, upstream) = (self.connection, self.request, &*passage.upstream);
        let (id, address) = (self.id, self.address);
        let is_http2 = request.is_grpc || upstream.settings.http2 && !request.is_websocket;
        let outgoing = Outgoing {
            method: &request.head.method,
            target: &passage.target,
            host: request.host,
            length: request.length,
            protocol: if is_http2 { Protocol::Http2 } else { Protocol::Http1 },
            is_websocket: request.is_websocket,
            add_fields: |fields: &mut Fields| {
                add_request_fields(fields, connection, request, &passage.classified, id, address);
            },
        };
        let key = self.hash_key(passage);
        let mut tried = SmallVec::<[SocketAddr; 2]>::new();
        let (mut problem, mut may_reuse) = (Problem::NO_SERVER, true);
        loop {
            let chosen = upstream.members.load().choose(&key, &tried, now).cloned();
            let server = chosen.ok_or(problem)?;
            if self.server.replace(server.address).is_some() {
                upstream.metrics.retries.inc();
            }
            let reuse = || upstream.reuse(&server, connection.worker, &outgoing, now);
            let reused = may_reuse.then(reuse).flatten();
            let is_reused = reused.is_some();
            let opened = match reused {
                Some(opened) => opened,
                None => {
                    let opened = upstream.connect(&server, &outgoing).await;
                    now = clock::now();
                    opened.inspect(|origin| origin.share(&server, connection.worker, now))
                }
            };
            let (error, is_safe);
            (problem, error, is_safe) = match opened {
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                    (Problem::UPSTREAM_TIMEOUT, error, true)
                }
                Err(error) => (Problem::UPSTREAM_UNREACHABLE, error, true),
                Ok(mut origin) => {
                    let patience = self.patience(upstream, false);
                    match self.relay.until_head(&mut origin, patience, now).await {
                        Ok(()) => {
                            let (sent, now) = (self.relay.moved_at, clock::now());
                            upstream.metrics.latency.observe(now.since(sent).as_secs_f64());
                            slot.inspect(|slot| slot.note_latency(sent, now));
                            return Ok(Reached { origin, server, at: now });
                        }
                        Err(Fault::Upstream(error)) if !was_cancelled(&error) => {
                            let is_safe = request.head.method.is_idempotent() || was_unseen(&error);
                            (Problem::UPSTREAM_FAILED, error, is_safe && self.relay.can_replay())
                        }
                        Err(Fault::UpstreamSilent) => {
                            slot.inspect(|slot| {
                                slot.note_latency(self.relay.moved_at, clock::now())
                            });
                            (Problem::UPSTREAM_TIMEOUT, io::ErrorKind::TimedOut.into(), false)
                        }
                        Err(fault) => return Err(self.stop_for(fault)),
                    }
                }
            };
            now = clock::now();
            let retries = usize::from(upstream.settings.retries);
            // A server may close an idle connection just as it is used. That is not its failure.
            if is_reused && is_safe && retries > 0 {
                may_reuse = false;
                continue;
            }
            if is_reused && error.kind() == io::ErrorKind::ConnectionAborted {
                return Err(problem.into());
            }
            upstream.note_failure(&server, &error, now);
            tried.push(server.address);
            if !is_safe || tried.len() > retries {
                return Err(problem.into());
            }
        }
    }

    /// True if the exchange ended cleanly in both directions.
    async fn relay_response(
        &mut self,
        Reached { origin, server, at }: &mut Reached,
        mut slot: Option<Slot<'_>>,
        passage: &Passage<'_>,
        settlement: &mut Settlement<'_>,
    ) -> Result<bool, Stop> {
        let upstream = &*passage.upstream;
        let (head, is_whole) = origin.response().ok_or(Problem::UPSTREAM_FAILED)?;
        let status = head.status;
        match status.as_u16() {
            502..=504 => upstream.note_failure(server, &format_args!("it answered {status}"), *at),
            _ => server.note_success(),
        }
        settlement.settle_at_head(status, &head.headers);

        let is_switch = status == StatusCode::SWITCHING_PROTOCOLS;
        let is_bodiless =
            self.request.head.method == Method::HEAD || status == StatusCode::NOT_MODIFIED;
        let length = match content_length(&head.headers).map_err(|_| Problem::UPSTREAM_FAILED)? {
            _ if is_switch || status == StatusCode::NO_CONTENT => Length::Absent,
            Some(1..) if is_whole && !is_bodiless => return Err(Problem::UPSTREAM_FAILED.into()),
            Some(length) => Length::Exact(length),
            None if is_bodiless || self.request.is_grpc => Length::Absent,
            None if is_whole => Length::Exact(0),
            None => Length::Unknown,
        };
        let has_body = !(is_whole || is_bodiless || status == StatusCode::NO_CONTENT);
        if has_body && passage.classified.is_preflight {
            // It needed no key, and an upstream that ignores the method has answered as to a GET.
            let empty = ResponseHead { status, length: Length::Exact(0), has_body: false };
            self.respond_with(head, empty, settlement)?;
            return Ok(origin.skip_body() && self.relay.was_delivered());
        }
        let kind = head.headers.get(header::CONTENT_TYPE);
        let is_events = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        self.respond_with(head, ResponseHead { status, length, has_body }, settlement)?;

        // An open WebSocket is not a request that the upstream is working on.
        slot.take_if(|slot| is_switch || slot.ends_with_the_head());
        if is_switch {
            origin.become_tunnel();
            self.relay.become_tunnel();
        }
        let patience = self.patience(upstream, is_switch || is_events);
        if has_body && let Err(fault) = self.relay.until_end(origin, patience).await {
            if let Fault::Upstream(error) = &fault
                && !was_cancelled(error)
            {
                upstream.note_failure(server, error, clock::now());
            }
            if let Stop::Answer(problem) = self.stop_for(fault) {
                self.problem = Some(problem.code);
            }
            self.relay.client.abort();
            return Ok(false);
        }
        Ok(self.relay.was_delivered())
    }

    fn patience(&self, upstream: &Upstream, is_stream: bool) -> Patience {
        if is_stream || self.request.is_grpc {
            Patience::Stream(*upstream.settings.stream_timeout)
        } else {
            Patience::Response(*upstream.settings.timeout)
        }
    }

    fn stop_for(&mut self, fault: Fault) -> Stop {
        self.relay.client.close_afterwards();
        Stop::Answer(match fault {
            Fault::ClientGone => return Stop::ClientGone,
            Fault::ClientStalled => Problem::BODY_TIMEOUT,
            Fault::BodyMalformed => Problem::MALFORMED,
            Fault::BodyTooLarge => Problem::BODY_TOO_LARGE,
            Fault::Upstream(error) if was_cancelled(&error) => Problem::UPSTREAM_CANCELLED,
            Fault::Upstream(_) => Problem::UPSTREAM_FAILED,
            Fault::UpstreamSilent => Problem::UPSTREAM_TIMEOUT,
        })
    }

    /// A request that lacks the header to hash on goes by its client.
    fn hash_key<'p>(&self, passage: &'p Passage) -> Cow<'p, [u8]>
    where
        'a: 'p,
    {
        let client = &passage.classified.client.subject.0[..];
        match &passage.upstream.settings.hash_on {
            None | Some(HashOn::Client) => client.into(),
            Some(HashOn::Ip) => self.address.to_string().into_bytes().into(),
            Some(HashOn::Path) => self.request.path().as_bytes().into(),
            Some(HashOn::Header(name)) => {
                self.request.head.headers.get(name).map_or(client, |value| value.as_bytes()).into()
            }
        }
    }
}

/// A server that has sent the head of its response.
struct Reached {
    origin: Origin,
    server: Arc<Server>,
    at: Time,
}

/// HTTP/2 lets a server say that it never began a request: it refuses the stream, or goes away.
fn was_unseen(error: &io::Error) -> bool {
    sent_by_server(error).is_some_and(|error| {
        error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM)
    })
}

/// A healthy gRPC server cancels a call whose deadline has passed.
fn was_cancelled(error: &io::Error) -> bool {
    sent_by_server(error).is_some_and(|error| error.reason() == Some(h2::Reason::CANCEL))
}

fn sent_by_server(error: &io::Error) -> Option<&h2::Error> {
    error.get_ref()?.downcast_ref::<h2::Error>().filter(|error| error.is_remote())
}
