//! Load shedding: a bound on the requests in flight to one upstream.
//!
//! Nothing is shed until the bound is reached. There, a `critical` request waits for the next free
//! slot and any other is turned away; and for a second after, `low` requests get only half. An
//! [`adaptive`] bound makes the others wait too, until it knows that the upstream is overloaded.

mod adaptive;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use adaptive::Adaptive;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::clock::Time;
use crate::config::settings::MaxInFlight;
use crate::rules::Priority;

/// How long `low` gives way after a higher priority has met the bound.
const PRESSURE: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const MOST_CRITICAL_WAITING: usize = 1024;

pub struct Shedder(Mutex<State>);

/// While a slot is free, both queues are empty.
struct State {
    bound: Bound,
    in_flight: u32,
    critical: Queue,
    others: Queue,
    pressed_until: Time,
}

/// A waiting request is sent its [`Slot::depth`] when its turn comes.
type Queue = VecDeque<oneshot::Sender<u32>>;

enum Bound {
    Fixed(u32),
    Adaptive(Adaptive),
}

/// What becomes of requests beyond the limit.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stance {
    /// `critical` passes. The others wait, and pass once they have waited too long.
    Pacing,
    /// All wait, and are shed once they have waited too long.
    Testing,
    /// `critical` waits, and the others are shed. Those already waiting wait on, since to answer
    /// them all at once would hold up the rest.
    Shedding,
}

impl State {
    fn limit(&self) -> (u32, Stance) {
        match &self.bound {
            Bound::Fixed(limit) => (*limit, Stance::Shedding),
            Bound::Adaptive(adaptive) => adaptive.limit(),
        }
    }

    fn stance(&self) -> Stance {
        self.limit().1
    }

    fn has_room(&mut self, priority: Priority, now: Time) -> bool {
        let limit = match (self.limit(), priority) {
            ((_, Stance::Pacing), Priority::Critical) => u32::MAX,
            ((limit, Stance::Shedding), Priority::Low) if now < self.pressed_until => {
                limit.div_ceil(2)
            }
            ((limit, _), _) => limit,
        };
        let has_room = self.in_flight < limit;
        if !has_room {
            if priority != Priority::Low {
                self.pressed_until = now + PRESSURE;
            }
            if let Bound::Adaptive(adaptive) = &mut self.bound {
                adaptive.note_full(now);
            }
        }
        has_room
    }

    /// `None` if a request of this priority may not wait.
    fn join_queue(&mut self, priority: Priority) -> Option<oneshot::Receiver<u32>> {
        // The others are bounded by their connections, and by their wait.
        let (queue, most) = match (priority, self.stance()) {
            (Priority::Critical, _) => (&mut self.critical, MOST_CRITICAL_WAITING),
            (_, Stance::Shedding) => return None,
            (_, Stance::Pacing | Stance::Testing) => (&mut self.others, usize::MAX),
        };
        while queue.front().is_some_and(oneshot::Sender::is_closed) {
            queue.pop_front();
        }
        let (sender, turn) = (queue.len() < most).then(oneshot::channel)?;
        queue.push_back(sender);
        Some(turn)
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
            MaxInFlight::Fixed(limit) => Bound::Fixed(limit.get()),
            MaxInFlight::Adaptive => Bound::Adaptive(Adaptive::default()),
        };
        let (critical, others) = Default::default();
        Self(State { bound, in_flight: 0, critical, others, pressed_until: Time::EPOCH }.into())
    }

    /// Asked before the limiter, so that most shed requests never reach it. It takes no slot, or
    /// a flood that the limiter is about to refuse could hold them all.
    pub fn would_shed(&self, priority: Priority, now: Time) -> bool {
        let mut state = self.0.lock();
        priority != Priority::Critical
            && state.stance() == Stance::Shedding
            && !state.has_room(priority, now)
    }

    pub async fn admit(&self, priority: Priority, now: Time) -> Option<Slot<'_>> {
        let mut place = {
            let mut state = self.0.lock();
            if state.has_room(priority, now) {
                return Some(self.take_slot(&mut state));
            }
            Place { turn: state.join_queue(priority)?, shedder: self }
        };
        if let Ok(Ok(depth)) = Box::pin(timeout(LONGEST_WAIT, &mut place.turn)).await {
            return Some(Slot { shedder: self, depth });
        }
        drop(place);
        let mut state = self.0.lock();
        let slot = (state.stance() == Stance::Pacing).then(|| self.take_slot(&mut state))?;
        if let Bound::Adaptive(adaptive) = &mut state.bound {
            adaptive.outpace(slot.depth);
            state.serve_queues();
        }
        Some(slot)
    }

    fn take_slot(&self, state: &mut State) -> Slot<'_> {
        state.in_flight += 1;
        Slot { shedder: self, depth: state.in_flight }
    }

    /// The requests in flight, and the bound on them if there is one now.
    pub fn load(&self) -> (u32, Option<u32>) {
        let state = self.0.lock();
        let (limit, stance) = state.limit();
        (state.in_flight, (stance != Stance::Pacing).then_some(limit))
    }
}

/// One request's right to be in flight.
pub struct Slot<'a> {
    shedder: &'a Shedder,
    /// How many were in flight once it had joined them.
    depth: u32,
}

impl Slot<'_> {
    /// The upstream had the whole request at `sent`, and began to answer `now`.
    pub fn note_latency(&self, sent: Time, now: Time) {
        let state = &mut *self.shedder.0.lock();
        if let Bound::Adaptive(adaptive) = &mut state.bound {
            adaptive.observe(sent, now, self.depth, state.others.len());
            state.serve_queues();
        }
    }

    /// An adaptive bound knows the upstream only up to a response's head, and counts it that far.
    pub fn ends_with_the_head(&self) -> bool {
        matches!(self.shedder.0.lock().bound, Bound::Adaptive(_))
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.shedder.0.lock().release();
    }
}

/// A place in a queue. A slot that comes just as its request leaves is passed on.
struct Place<'a> {
    shedder: &'a Shedder,
    turn: oneshot::Receiver<u32>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.turn.close();
        if self.turn.try_recv().is_ok() {
            self.shedder.0.lock().release();
        }
    }
}
