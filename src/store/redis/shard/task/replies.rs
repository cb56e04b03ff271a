//! What each kind of reply means for its calls, and for the shard.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use redis::{ServerError, Value};

use super::{Cause, Task};
use crate::clock::Time;
use crate::config::settings::Address;
use crate::store::Urgency;
use crate::store::redis::error::{Error, Refusal};
use crate::store::redis::job::Job;
use crate::store::redis::pipeline::Sent;
use crate::store::redis::script;

impl Task {
    pub(super) fn hand_out_replies(&mut self, now: Time) -> io::Result<()> {
        let mut last_write = None;
        while let Some(connection) = self.link.connection()
            && let Some(reply) = connection.next_reply()?
        {
            let unasked = || io::Error::other("it sent a reply to nothing");
            let sent = self.pipeline.answered().ok_or_else(unasked)?;
            if last_write.replace(sent.at) != Some(sent.at)
                && let Some(router) = self.router.upgrade()
            {
                router.observe_round_trip(now.since(sent.at));
            }
            match reply {
                _ if sent.calls.is_empty() => {}
                Value::ServerError(error) => self.on_refusal(sent, error, now),
                reply => self.on_reply(sent, reply, now)?,
            }
        }
        Ok(())
    }

    fn on_reply(&mut self, sent: Sent, reply: Value, now: Time) -> io::Result<()> {
        let Some(replies) = script::replies(&sent.calls, reply) else {
            self.fail(sent.tickets.into_iter().flatten(), Cause::ErrorReply, true, now);
            return Err(io::Error::other("its reply is not the script's"));
        };
        self.health.answered(now);
        self.health.commands.fetch_add(1, Relaxed);
        self.health.calls.fetch_add(sent.calls.len() as u64, Relaxed);
        self.credit(&sent, now);
        for ((ticket, reply), call) in sent.tickets.into_iter().zip(replies).zip(&sent.calls) {
            if let Some(ticket) = ticket {
                ticket.finish(Ok(reply));
            } else if let Some((undo, router)) = call.undo(&reply).zip(self.router.upgrade()) {
                let (mut job, _) = Job::new(undo);
                // Straight to the connection that has just answered, whatever the breaker says.
                job.ticket.slot = router.slot(call.subject);
                self.accept(job);
            }
        }
        Ok(())
    }

    /// Only a reply that is soon enough for a request shows that the shard is well.
    fn credit(&mut self, sent: &Sent, now: Time) {
        if self.breaker.wants_probe() && sent.urgency() == Some(Urgency::Request) {
            self.breaker.succeeded(now);
            self.publish(now);
        }
    }

    fn on_refusal(&mut self, sent: Sent, error: ServerError, now: Time) {
        match Refusal::of(&error, &self.address) {
            Refusal::NoScript => self.pipeline.resend(sent),
            Refusal::Redirect { to, asking } => {
                if asking {
                    self.credit(&sent, now);
                } else {
                    self.doubt_routes();
                }
                sent.into_jobs().for_each(|job| self.redirect(job, &to, asking));
            }
            Refusal::Migrating => {
                self.credit(&sent, now);
                sent.into_jobs()
                    .for_each(|job| self.health.fail(job.ticket, Cause::ErrorReply, false));
            }
            refusal @ (Refusal::Demoted | Refusal::Unable | Refusal::Broken) => {
                let error = Error::Refused { address: self.address.clone(), error };
                self.journal.refused(&error, now);
                *self.health.problem.lock() = error.to_string();
                let tickets = sent.tickets.into_iter().flatten();
                self.fail(tickets, Cause::ErrorReply, refusal == Refusal::Broken, now);
                if refusal == Refusal::Demoted {
                    self.on_demotion(error, now);
                }
            }
        }
    }

    /// The primary is at another address, or its name now leads to another server.
    fn on_demotion(&mut self, error: Error, now: Time) {
        self.doubt_routes();
        if self.pipeline.unanswered_since().is_none() {
            self.disconnect(error, now);
        }
    }

    fn redirect(&self, mut job: Job, to: &Address, asking: bool) {
        match (job.ticket.redirects_left.checked_sub(1), self.router.upgrade()) {
            (Some(left), Some(router)) => {
                (job.ticket.redirects_left, job.ticket.asking) = (left, asking);
                router.redirect(job, to);
            }
            _ => self.health.fail(job.ticket, Cause::ErrorReply, false),
        }
    }
}
