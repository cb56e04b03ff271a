//! Load shedding: a bound on the requests in flight to one upstream.
//!
//! Nothing is shed until the bound is reached. There, a `critical` request waits for the next free
//! permit and any other is shed. For a second after, `low` may fill only half the bound. An
//! [`adaptive`] bound makes the others wait too, until it knows that the upstream is overloaded.

mod adaptive;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use adaptive::AdaptiveLimit;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::clock::Time;
use crate::config::settings::MaxInFlight;
use crate::rules::Priority;

/// How long `low` is held to half the bound after a higher priority has found it full.
const LOW_RESTRICTION: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(1);
const MAX_CRITICAL_WAITING: usize = 1024;

pub struct Shedder(Mutex<ShedderState>);

/// While a permit is free, both queues are empty.
struct ShedderState {
    bound: InFlightLimit,
    in_flight: u32,
    critical: WaitQueue,
    others: WaitQueue,
    low_restricted_until: Time,
}

/// A waiting request is sent its [`Permit::depth`] when it is given a permit.
type WaitQueue = VecDeque<oneshot::Sender<u32>>;

enum InFlightLimit {
    Fixed(u32),
    Adaptive(AdaptiveLimit),
}

/// What becomes of requests beyond the limit.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ShedMode {
    /// `critical` passes. The others wait, and pass once they have waited too long.
    Pacing,
    /// All wait, and are shed once they have waited too long.
    Probing,
    /// `critical` waits, and the others are shed. Those already waiting stay queued, since
    /// answering them all at once would delay the requests that are being served.
    Shedding,
}

impl ShedderState {
    fn limit(&self) -> (u32, ShedMode) {
        match &self.bound {
            InFlightLimit::Fixed(limit) => (*limit, ShedMode::Shedding),
            InFlightLimit::Adaptive(adaptive) => adaptive.limit(),
        }
    }

    fn mode(&self) -> ShedMode {
        self.limit().1
    }

    fn has_room(&mut self, priority: Priority, now: Time) -> bool {
        let limit = match (self.limit(), priority) {
            ((_, ShedMode::Pacing), Priority::Critical) => u32::MAX,
            ((limit, ShedMode::Shedding), Priority::Low) if now < self.low_restricted_until => {
                limit.div_ceil(2)
            }
            ((limit, _), _) => limit,
        };
        let has_room = self.in_flight < limit;
        if !has_room {
            if priority != Priority::Low {
                self.low_restricted_until = now + LOW_RESTRICTION;
            }
            if let InFlightLimit::Adaptive(adaptive) = &mut self.bound {
                adaptive.note_full(now);
            }
        }
        has_room
    }

    /// `None` if a request of this priority may not wait.
    fn join_queue(&mut self, priority: Priority) -> Option<oneshot::Receiver<u32>> {
        // `others` needs no cap: `max_connections` and `MAX_WAIT` bound it.
        let (queue, max) = match (priority, self.mode()) {
            (Priority::Critical, _) => (&mut self.critical, MAX_CRITICAL_WAITING),
            (_, ShedMode::Shedding) => return None,
            (_, ShedMode::Pacing | ShedMode::Probing) => (&mut self.others, usize::MAX),
        };
        while queue.front().is_some_and(oneshot::Sender::is_closed) {
            queue.pop_front();
        }
        let (sender, receiver) = (queue.len() < max).then(oneshot::channel)?;
        queue.push_back(sender);
        Some(receiver)
    }

    fn release(&mut self) {
        self.in_flight -= 1;
        self.serve_queues();
    }

    fn serve_queues(&mut self) {
        let (limit, _) = self.limit();
        while self.in_flight < limit
            && let Some(next) = self.critical.pop_front().or_else(|| self.others.pop_front())
        {
            self.in_flight += u32::from(next.send(self.in_flight + 1).is_ok());
        }
    }
}

impl Shedder {
    pub fn new(max_in_flight: MaxInFlight) -> Self {
        let bound = match max_in_flight {
            MaxInFlight::Fixed(limit) => InFlightLimit::Fixed(limit.get()),
            MaxInFlight::Adaptive => InFlightLimit::Adaptive(AdaptiveLimit::default()),
        };
        let (critical, others) = Default::default();
        Self(
            ShedderState {
                bound,
                in_flight: 0,
                critical,
                others,
                low_restricted_until: Time::EPOCH,
            }
            .into(),
        )
    }

    /// Asked before the limiter, so that most shed requests never reach it. It takes no permit, or
    /// a flood that the limiter is about to refuse could hold them all.
    pub fn would_shed(&self, priority: Priority, now: Time) -> bool {
        let mut state = self.0.lock();
        priority != Priority::Critical
            && state.mode() == ShedMode::Shedding
            && !state.has_room(priority, now)
    }

    /// Takes a permit, after waiting for one if this priority may. `None` if the request is shed.
    pub async fn admit(&self, priority: Priority, now: Time) -> Option<Permit<'_>> {
        let mut queued = {
            let mut state = self.0.lock();
            if state.has_room(priority, now) {
                return Some(self.take_permit(&mut state));
            }
            QueuedRequest { receiver: state.join_queue(priority)?, shedder: self }
        };
        if let Ok(Ok(depth)) = Box::pin(timeout(MAX_WAIT, &mut queued.receiver)).await {
            return Some(Permit { shedder: self, depth });
        }
        drop(queued);
        let mut state = self.0.lock();
        let permit = (state.mode() == ShedMode::Pacing).then(|| self.take_permit(&mut state))?;
        if let InFlightLimit::Adaptive(adaptive) = &mut state.bound {
            adaptive.raise_pace(permit.depth);
            state.serve_queues();
        }
        Some(permit)
    }

    fn take_permit(&self, state: &mut ShedderState) -> Permit<'_> {
        state.in_flight += 1;
        Permit { shedder: self, depth: state.in_flight }
    }

    /// The requests in flight, and the bound on them if there is one now.
    pub fn load(&self) -> (u32, Option<u32>) {
        let state = self.0.lock();
        let (limit, mode) = state.limit();
        (state.in_flight, (mode != ShedMode::Pacing).then_some(limit))
    }
}

/// One request's right to be in flight.
pub struct Permit<'a> {
    shedder: &'a Shedder,
    /// How many requests were in flight when it was taken, itself included.
    depth: u32,
}

impl Permit<'_> {
    /// The upstream had the whole request at `sent`, and began to answer `now`.
    pub fn note_latency(&self, sent: Time, now: Time) {
        let state = &mut *self.shedder.0.lock();
        if let InFlightLimit::Adaptive(adaptive) = &mut state.bound {
            adaptive.observe(sent, now, self.depth, state.others.len());
            state.serve_queues();
        }
    }

    /// Whether to drop the permit at the response's head rather than at its end. An adaptive bound
    /// measures latency up to the head, so it counts requests in flight only that far.
    pub fn ends_at_response_head(&self) -> bool {
        matches!(self.shedder.0.lock().bound, InFlightLimit::Adaptive(_))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.shedder.0.lock().release();
    }
}

/// A request in a queue. If it is dropped just as it is given a permit, it releases that permit.
struct QueuedRequest<'a> {
    shedder: &'a Shedder,
    receiver: oneshot::Receiver<u32>,
}

impl Drop for QueuedRequest<'_> {
    fn drop(&mut self) {
        self.receiver.close();
        if self.receiver.try_recv().is_ok() {
            self.shedder.0.lock().release();
        }
    }
}
