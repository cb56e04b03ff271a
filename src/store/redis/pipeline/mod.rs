//! One shard's calls: which go next and together, which are unanswered, and which are overdue.
//!
//! A call's deadline starts when it is written. A call that is still waiting to be written fails,
//! unsent, once the shard has answered nothing for as long as that call's timeout.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use redis::Cmd;
use smallvec::SmallVec;

use super::queued_call::{QueuedCall, Responder};
use super::script::{self, Load};
use crate::clock::Time;
use crate::store::{Call, Failure, Ops, Reply, ReplySender, Urgency};

/// How many calls may wait to be sent. Requests are bounded by their connections; debts are not.
const MAX_WAITING: usize = 65_536;

/// At most one call is unanswered for each of these in the timeout. Redis runs a call in a fifth of
/// this or less, so a gateway never sends so much at once that Redis cannot meet the deadline.
const TIME_PER_CALL: Duration = Duration::from_micros(50);

/// How long Redis has to answer a call.
pub fn call_timeout(urgency: Urgency, timeout: Duration) -> Duration {
    timeout.max(match urgency {
        Urgency::Request => Duration::ZERO,
        Urgency::Patient => Duration::from_millis(100),
        Urgency::Background => Duration::from_secs(1),
    })
}

/// Which calls may share a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    BySlot,
    BySubject,
}

/// A command that has been sent and not answered.
#[derive(Default)]
pub struct SentCommand {
    /// Empty for ASKING. On a cluster there is seldom more than one.
    pub calls: SmallVec<[Call; 1]>,
    /// One for each call, until its caller is told that it failed.
    pub responders: SmallVec<[Option<Responder>; 1]>,
    /// For each call that timed out: its index, and the sender for its late reply.
    late: Vec<(usize, ReplySender)>,
    /// When its write ended, which starts its deadlines.
    pub at: Time,
    /// Round trips are measured from here. From `at` they would seem too short whenever the gateway
    /// is paused just after the write.
    pub write_began: Time,
    /// The timeout in force when it was written.
    timeout: Duration,
}

impl SentCommand {
    /// The calls whose callers have not given up.
    pub fn into_awaited(self) -> impl Iterator<Item = QueuedCall> {
        let pairs = self.calls.into_iter().zip(self.responders);
        pairs.filter_map(|(call, responder)| Some(QueuedCall { call, responder: responder? }))
    }

    /// Gives up on the awaited calls that `is_overdue` picks. Returns how many there were.
    pub fn time_out(
        &mut self,
        is_overdue: impl Fn(&Call) -> bool,
        time_out: impl Fn(Responder) -> ReplySender,
    ) -> usize {
        let before = self.late.len();
        for (index, (call, responder)) in self.calls.iter().zip(&mut self.responders).enumerate() {
            let overdue = responder.take_if(|_| is_overdue(call));
            self.late.extend(overdue.map(|responder| (index, time_out(responder))));
        }
        self.late.len() - before
    }

    /// Passes on the replies to the calls that had timed out.
    pub fn send_late_replies(&mut self, replies: &[Reply]) {
        self.late.drain(..).for_each(|(index, late)| late.send(Ok(replies[index].clone())));
    }

    /// Tells the callers that had timed out that Redis did not run the command.
    pub fn report_not_run(&mut self, now: Time) {
        let unrun = Failure { may_have_run: false, since: now };
        self.late.drain(..).for_each(|(_, late)| late.send(Err(unrun)));
    }

    pub fn has_several_subjects(&self) -> bool {
        self.calls.windows(2).any(|pair| pair[0].subject != pair[1].subject)
    }

    /// The most urgent call that is still awaited.
    pub fn urgency(&self) -> Option<Urgency> {
        let awaited =
            self.calls.iter().zip(&self.responders).filter(|(_, responder)| responder.is_some());
        awaited.map(|(call, _)| call.urgency).min()
    }
}

pub struct Pipeline {
    timeout: Duration,
    /// Those that were given up on included.
    unanswered: usize,
    sent: VecDeque<SentCommand>,
    waiting: VecDeque<QueuedCall>,
    /// How many waiting calls there are of each urgency.
    waiting_by_urgency: [usize; 3],
    /// After NOSCRIPT or CROSSSLOT: how many calls at the front of `waiting` are to be sent again.
    resending: Option<usize>,
    /// These two are kept between sends only so that a send allocates nothing.
    batch: Vec<QueuedCall>,
    command: Cmd,
}

impl Pipeline {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            unanswered: 0,
            sent: VecDeque::new(),
            waiting: VecDeque::new(),
            waiting_by_urgency: [0; 3],
            resending: None,
            batch: Vec::new(),
            command: Cmd::new(),
        }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// For the calls that have not been written yet.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// The bound on unanswered calls.
    fn window(&self) -> usize {
        (self.timeout.div_duration_f64(TIME_PER_CALL) as usize).clamp(16, 4096)
    }

    pub fn is_idle(&self) -> bool {
        self.sent.is_empty() && self.waiting.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING
    }

    /// Whether waiting for more calls would gain little, or leave no room for a second write.
    pub fn has_a_full_write(&self) -> bool {
        self.waiting.len() >= (self.window() / 2).min(64)
    }

    pub fn push(&mut self, queued: QueuedCall) {
        self.waiting_by_urgency[queued.call.urgency as usize] += 1;
        self.waiting.push_back(queued);
    }

    /// Puts back the calls of a command that did not run. They keep their order, because nothing
    /// more is sent until the commands behind theirs have been answered too.
    pub fn resend(&mut self, refused: SentCommand) {
        let resending = self.resending.get_or_insert(0);
        for queued in refused.into_awaited() {
            self.waiting_by_urgency[queued.call.urgency as usize] += 1;
            self.waiting.insert(*resending, queued);
            *resending += 1;
        }
    }

    /// Turns the waiting calls that fit the window into as few commands as it can. Returns how
    /// many it made, for [`written`](Self::written).
    pub fn send(&mut self, grouping: Grouping, now: Time, mut queue: impl FnMut(&Cmd)) -> usize {
        let count = self.waiting.len().min(self.window().saturating_sub(self.unanswered));
        if count == 0 || (self.resending.is_some() && !self.sent.is_empty()) {
            return 0;
        }
        let mut load = self.resending.take().map_or(Load::ByDigest, |_| Load::WithSource);
        let group = |QueuedCall { call, responder }: &QueuedCall| {
            let subject = (grouping == Grouping::BySubject).then_some(call.subject.0);
            (responder.slot, responder.redirects.needs_asking(), subject)
        };
        let earlier = self.sent.len();
        self.unanswered += count;

        self.batch.extend(self.waiting.drain(..count));
        if !self.batch.is_sorted_by_key(group) {
            // Stable, so calls on one subject stay in order.
            self.batch.sort_by_cached_key(group);
        }
        let mut batch = self.batch.drain(..);
        while let Some(first) = batch.as_slice().first() {
            if let Some(preamble) = first.responder.redirects.preamble() {
                queue(&preamble);
                self.sent.push_back(SentCommand::default());
            }
            let mut ops = 0;
            let together = batch.as_slice().iter().take_while(|queued| {
                ops += queued.call.ops.len();
                group(queued) == group(first) && ops <= Ops::MAX
            });
            let together = together.count();
            let mut sent = SentCommand::default();
            sent.calls.reserve_exact(together);
            sent.responders.reserve_exact(together);
            for QueuedCall { call, responder } in batch.by_ref().take(together) {
                self.waiting_by_urgency[call.urgency as usize] -= 1;
                sent.calls.push(call);
                sent.responders.push(Some(responder));
            }
            script::replace_command(&mut self.command, &sent.calls, load, now);
            queue(&self.command);
            self.sent.push_back(sent);
            load = Load::ByDigest;
        }
        self.sent.len() - earlier
    }

    /// Starts the deadlines of the last `commands` commands.
    pub fn written(&mut self, commands: usize, write: Range<Time>) {
        for sent in self.sent.iter_mut().rev().take(commands) {
            (sent.write_began, sent.at, sent.timeout) = (write.start, write.end, self.timeout);
        }
    }

    /// The command that the next reply answers.
    pub fn answered(&mut self) -> Option<SentCommand> {
        self.sent.pop_front().inspect(|sent| self.unanswered -= sent.calls.len())
    }

    /// When the oldest unanswered command was written.
    pub fn unanswered_since(&self) -> Option<Time> {
        self.sent.front().map(|sent| sent.at)
    }

    /// When a call could first be overdue, if waiting calls have been held up since `stalled`.
    pub fn next_deadline(&self, stalled: Option<Time>) -> Option<Time> {
        let of_sent =
            |sent: &SentCommand| Some(sent.at + call_timeout(sent.urgency()?, sent.timeout));
        let waiting = stalled.zip(self.most_urgent_waiting());
        let of_waiting =
            waiting.map(|(since, urgency)| since + call_timeout(urgency, self.timeout));
        self.sent.iter().filter_map(of_sent).chain(of_waiting).min()
    }

    pub fn most_urgent_waiting(&self) -> Option<Urgency> {
        [Urgency::Request, Urgency::Patient, Urgency::Background]
            .into_iter()
            .find(|urgency| self.waiting_by_urgency[*urgency as usize] > 0)
    }

    /// Gives up on the sent calls that are overdue, and returns how many there were. Their replies
    /// are still expected.
    pub fn expire_sent(&mut self, now: Time, time_out: impl Fn(Responder) -> ReplySender) -> usize {
        let expire = |sent: &mut SentCommand| {
            let (at, timeout) = (sent.at, sent.timeout);
            sent.time_out(|call| now >= at + call_timeout(call.urgency, timeout), &time_out)
        };
        self.sent.iter_mut().map(expire).sum()
    }

    /// Gives up on the waiting calls whose timeout is `stalled_for` or less.
    pub fn expire_waiting(&mut self, stalled_for: Duration) -> Vec<Responder> {
        let timeout = self.timeout;
        let is_overdue = |urgency| stalled_for >= call_timeout(urgency, timeout);
        let mut overdue = Vec::new();
        if self.most_urgent_waiting().is_some_and(is_overdue) {
            self.waiting_by_urgency = [0; 3];
            let resending = self.resending.unwrap_or(0);
            for (index, queued) in std::mem::take(&mut self.waiting).into_iter().enumerate() {
                if !is_overdue(queued.call.urgency) {
                    self.push(queued);
                    continue;
                }
                overdue.push(queued.responder);
                self.resending = self.resending.map(|left| left - usize::from(index < resending));
            }
        }
        overdue
    }

    /// Takes the unanswered commands of a connection that is given up.
    pub fn abandon_sent(&mut self) -> VecDeque<SentCommand> {
        self.unanswered = 0;
        std::mem::take(&mut self.sent)
    }
}
