//! A call on its way, and the future that its caller holds.

use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::{layout, script};
use crate::algorithm::{Algorithm, Period, Quota};
use crate::classify::Subject;
use crate::rules::Limit;
use crate::store::{Action, Call, Failure, Mode, Op, Ops, Reach, Reply, Urgency};

/// Enough for a stale map and a slot in motion. Nodes that disagree would go on for ever.
pub const MAX_REDIRECTS: u8 = 3;

type Outcome = Result<Reply, Failure>;

/// The cluster slot that holds a subject's counters.
pub fn slot_of(subject: Subject) -> u16 {
    layout::slot(&script::tag(subject))
}

pub struct Job {
    pub call: Call,
    pub ticket: Ticket,
}

/// Everything about a job that Redis is not told.
pub struct Ticket {
    outcome: oneshot::Sender<Outcome>,
    /// Jobs of one slot may share a command. Without a cluster all have slot 0.
    pub slot: u16,
    /// Its slot is being imported by the shard, which must be told ASKING first.
    pub asking: bool,
    pub redirects_left: u8,
}

impl Job {
    pub fn new(call: Call) -> (Self, Pending) {
        let (outcome, pending) = oneshot::channel();
        let ticket = Ticket { outcome, slot: 0, asking: false, redirects_left: MAX_REDIRECTS };
        (Self { call, ticket }, Pending(pending))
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
        let (mut job, _) =
            Self::new(Call { subject, ops: Ops::one(*PROBE), urgency: Urgency::Request });
        job.ticket.slot = slot_of(subject);
        job.ticket.redirects_left = 0;
        job
    }
}

impl Ticket {
    pub fn finish(self, outcome: Outcome) {
        // The caller need not wait.
        let _ = self.outcome.send(outcome);
    }
}

/// The outcome of a call. The call is made whether or not this is polled or kept.
pub struct Pending(oneshot::Receiver<Outcome>);

impl Future for Pending {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        // A job is dropped unfinished only with its runtime.
        let abandoned = Err(Failure { may_have_run: true, last_answer: None });
        Pin::new(&mut self.0).poll(cx).map(|outcome| outcome.unwrap_or(abandoned))
    }
}
