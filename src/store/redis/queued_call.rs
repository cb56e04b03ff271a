//! A call between `submit` and its reply.

use std::sync::LazyLock;

use super::redirect::RedirectTrail;
use super::{script, topology};
use crate::algorithm::{Algorithm, Period, Quota};
use crate::classify::Subject;
use crate::rules::Limit;
use crate::store::{Action, Call, Mode, Op, Ops, Pending, Reach, ReplySender, Urgency};

/// The cluster slot that holds a subject's counters.
pub fn slot_of(subject: Subject) -> u16 {
    topology::slot(&script::tag(subject))
}

pub struct QueuedCall {
    pub call: Call,
    pub responder: Responder,
}

/// Answers a call's caller, and remembers how the call is routed until then.
pub struct Responder {
    pub outcome: ReplySender,
    /// Calls of one slot may share a command. Without a cluster all have slot 0.
    pub slot: u16,
    pub redirects: RedirectTrail,
}

impl QueuedCall {
    pub fn new(call: Call) -> (Self, Pending) {
        let (outcome, pending) = Pending::channel();
        let responder = Responder { outcome, slot: 0, redirects: RedirectTrail::default() };
        (Self { call, responder }, pending)
    }

    /// A real write through the script, since a server that is full or demoted still answers PING.
    pub fn probe(subject: Subject) -> Self {
        static PROBE: LazyLock<Op> = LazyLock::new(|| {
            let quota = Quota::new(Algorithm::FixedWindow, 1_000_000_000, Period::SECOND, None);
            let Limit { id, quota, .. } = Limit::new("probe", "", quota.expect("a valid quota"));
            Op {
                limit: id,
                quota,
                action: Action::Take { need: 1, want: 1, mode: Mode::Enforced },
                reach: Reach::ThisRegion,
            }
        });
        let (mut queued, _) =
            Self::new(Call { subject, ops: Ops::one(*PROBE), urgency: Urgency::Request });
        queued.responder.slot = slot_of(subject);
        queued.responder.redirects = RedirectTrail::EXHAUSTED;
        queued
    }
}
