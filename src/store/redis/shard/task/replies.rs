//! What each kind of reply means for its calls, and for the shard.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use redis::{ServerError, Value};

use super::{FailureCause, ShardTask};
use crate::clock::Time;
use crate::store::Urgency;
use crate::store::redis::error::{ErrorReply, RedisError};
use crate::store::redis::pipeline::SentCommand;
use crate::store::redis::queued_call::QueuedCall;
use crate::store::redis::redirect::Redirect;
use crate::store::redis::script;
use crate::store::redis::shard::Redirected;

impl ShardTask {
    pub(super) fn dispatch_replies(&mut self, now: Time) -> io::Result<()> {
        let mut last_write = None;
        while let Some(connection) = self.connection.established()
            && let Some(reply) = connection.next_reply()?
        {
            let unasked = || io::Error::other("it sent a reply to nothing");
            let sent = self.pipeline.answered().ok_or_else(unasked)?;
            if last_write.replace(sent.at) != Some(sent.at)
                && let Some(histogram) = self.context.round_trips.get()
            {
                histogram.observe(now.since(sent.at).as_secs_f64());
            }
            match reply {
                _ if sent.calls.is_empty() => {}
                Value::ServerError(error) => self.on_error_reply(sent, error, now),
                reply => self.on_reply(sent, reply, now)?,
            }
        }
        Ok(())
    }

    fn on_reply(&mut self, mut sent: SentCommand, reply: Value, now: Time) -> io::Result<()> {
        let Some(replies) = script::replies(&sent.calls, reply) else {
            self.fail(sent.responders.into_iter().flatten(), FailureCause::ErrorReply, true, now);
            return Err(io::Error::other("its reply is not the script's"));
        };
        self.last_answer = now;
        // Error replies are not samples, since a proxy may give them without asking its server.
        self.observe_round_trip(now.since(sent.write_began), now);
        self.health.commands.fetch_add(1, Relaxed);
        self.health.calls.fetch_add(sent.calls.len() as u64, Relaxed);
        if let Some(reply) = replies.first() {
            self.context.clock_offset.observe(sent.write_began, reply.at, now);
        }
        self.record_success(&sent, now);
        sent.send_late_replies(&replies);
        for (responder, reply) in sent.responders.into_iter().zip(replies) {
            if let Some(responder) = responder {
                responder.outcome.send(Ok(reply));
            }
        }
        Ok(())
    }

    /// Only a reply that is soon enough for a request shows that the shard is well.
    fn record_success(&mut self, sent: &SentCommand, now: Time) {
        if self.breaker.has_failures() && sent.urgency() == Some(Urgency::Request) {
            self.breaker.succeeded(now);
            self.publish(now);
        }
    }

    fn on_error_reply(&mut self, mut sent: SentCommand, error: ServerError, now: Time) {
        let kind = ErrorReply::of(&error, &self.address);
        if kind != ErrorReply::ScriptFailed {
            sent.report_not_run(now);
        }
        match kind {
            ErrorReply::NoScript => self.pipeline.resend(sent),
            // A command on one subject would only be refused again.
            ErrorReply::CrossSlot if sent.has_several_subjects() => {
                if !self.context.one_subject_per_command.swap(true, Relaxed) {
                    self.context.log.sharded_behind(&self.address);
                }
                self.pipeline.resend(sent);
            }
            ErrorReply::Redirect(redirect) => {
                if redirect.is_permanent {
                    self.context.request_refresh();
                } else {
                    self.record_success(&sent, now);
                }
                sent.into_awaited().for_each(|queued| self.redirect(queued, &redirect));
            }
            ErrorReply::SlotMigrating => {
                self.record_success(&sent, now);
                sent.into_awaited().for_each(|queued| {
                    self.health.fail(queued.responder, FailureCause::ErrorReply, false)
                });
            }
            kind @ (ErrorReply::CrossSlot
            | ErrorReply::Demoted
            | ErrorReply::LoggedOut
            | ErrorReply::Rejected
            | ErrorReply::ScriptFailed) => {
                let error = RedisError::Refused { address: self.address.clone(), error };
                self.log.error_reply(&error, now);
                *self.health.problem.lock() = error.to_string();
                let responders = sent.responders.into_iter().flatten();
                self.fail(
                    responders,
                    FailureCause::ErrorReply,
                    kind == ErrorReply::ScriptFailed,
                    now,
                );
                if matches!(kind, ErrorReply::Demoted | ErrorReply::LoggedOut) {
                    self.start_over(error, now);
                }
            }
        }
    }

    /// Finds the primary and connects again: it may be at another address, its name may lead to
    /// another server, or it may want a new login.
    fn start_over(&mut self, error: RedisError, now: Time) {
        self.context.request_refresh();
        if self.pipeline.unanswered_since().is_none() {
            self.disconnect(error, now);
        }
    }

    fn redirect(&self, mut queued: QueuedCall, redirect: &Redirect) {
        let unsent = match queued.responder.redirects.follow(redirect) {
            Some(to) => match self.context.redirects.send(Redirected { queued, to }) {
                Ok(()) => return,
                Err(closed) => closed.0.queued,
            },
            None => queued,
        };
        self.health.fail(unsent.responder, FailureCause::ErrorReply, false);
    }
}
