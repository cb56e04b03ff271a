//! A call between `submit` and its reply, and the future that its caller holds.

use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::redirect::RedirectTrail;
use super::{script, topology};
use crate::algorithm::{Algorithm, Period, Quota};
use crate::classify::Subject;
use crate::rules::Limit;
use crate::store::{Action, Call, Failure, Mode, Op, Ops, Reach, Reply, Urgency};

type CallResult = Result<Reply, Failure>;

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
    outcome: oneshot::Sender<CallResult>,
    /// Calls of one slot may share a command. Without a cluster all have slot 0.
    pub slot: u16,
    pub redirects: RedirectTrail,
}

impl QueuedCall {
    pub fn new(call: Call) -> (Self, Pending) {
        let (outcome, pending) = oneshot::channel();
        let responder = Responder { outcome, slot: 0, redirects: RedirectTrail::default() };
        (Self { call, responder }, Pending(pending))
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

impl Responder {
    pub fn finish(self, outcome: CallResult) {
        // The caller may have dropped its `Pending`.
        let _ = self.outcome.send(outcome);
    }
}

/// The outcome of a call. The call is made whether or not this is polled or kept.
pub struct Pending(oneshot::Receiver<CallResult>);

impl Future for Pending {
    type Output = CallResult;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<CallResult> {
        // A call is dropped unfinished only when the runtime shuts down.
        let abandoned = Err(Failure { may_have_run: true, last_answer: None });
        Pin::new(&mut self.0).poll(cx).map(|outcome| outcome.unwrap_or(abandoned))
    }
}
