//! Load shedding: a bound on the requests in flight to one upstream.
//!
//! Nothing is shed until the bound is reached. There, a `critical` request waits for the next free
//! slot and any other is turned away; and for a second after, `low` requests get only half.

mod adaptive;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::time::Duration;

use adaptive::Adaptive;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Time;
use crate::config::settings::MaxInFlight;
use crate::rules::Priority;

/// How long `low` gives way after a higher priority has met the bound.
const PRESSURE: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const MOST_WAITING: u32 = 1024;

pub struct Shedder {
    state: Mutex<State>,
    freed: Notify,
}

struct State {
    bound: Bound,
    in_flight: u32,
    waiting: u32,
    pressed_until: Time,
}

enum Bound {
    Fixed(u32),
    Adaptive(Adaptive),
}

impl State {
    fn limit(&self) -> Option<u32> {
        match &self.bound {
            Bound::Fixed(limit) => Some(*limit),
            Bound::Adaptive(adaptive) => adaptive.limit(),
        }
    }

    fn free_slots(&self) -> u32 {
        self.limit().unwrap_or(u32::MAX).saturating_sub(self.in_flight)
    }

    fn has_room(&mut self, priority: Priority, now: Time) -> bool {
        let gives_way = priority == Priority::Low && now < self.pressed_until;
        let kept_back = if gives_way { self.limit().unwrap_or(0) / 2 } else { 0 };
        let has_room = self.free_slots() > self.waiting + kept_back;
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
}

impl Shedder {
    pub fn new(max_in_flight: MaxInFlight) -> Self {
        let bound = match max_in_flight {
            MaxInFlight::Fixed(limit) => Bound::Fixed(limit.get()),
            MaxInFlight::Adaptive => Bound::Adaptive(Adaptive::default()),
        };
        let state = State { bound, in_flight: 0, waiting: 0, pressed_until: Time::EPOCH };
        Self { state: Mutex::new(state), freed: Notify::new() }
    }

    /// Asked before the limiter, so that most shed requests never reach it. It takes no slot, or
    /// a flood that the limiter is about to refuse could hold them all.
    pub fn would_shed(&self, priority: Priority, now: Time) -> bool {
        priority != Priority::Critical && !self.state.lock().has_room(priority, now)
    }

    pub async fn admit(&self, priority: Priority, now: Time) -> Option<Slot<'_>> {
        let _place = {
            let mut state = self.state.lock();
            if state.has_room(priority, now) {
                state.in_flight += 1;
                return Some(Slot(self));
            }
            if priority != Priority::Critical || state.waiting >= MOST_WAITING {
                return None;
            }
            state.waiting += 1;
            Place(self)
        };
        Box::pin(tokio::time::timeout(LONGEST_WAIT, self.next_slot())).await.ok()
    }

    async fn next_slot(&self) -> Slot<'_> {
        let mut freed = pin!(self.freed.notified());
        // Joins the back of the queue before anyone is woken, so that no wake-up is missed.
        freed.as_mut().enable();
        self.wake(&self.state.lock());
        loop {
            freed.as_mut().await;
            freed.set(self.freed.notified());
            let mut state = self.state.lock();
            if state.free_slots() > 0 {
                state.in_flight += 1;
                self.wake(&state);
                return Slot(self);
            }
        }
    }

    fn wake(&self, state: &State) {
        if state.waiting > 0 && state.free_slots() > 0 {
            self.freed.notify_one();
        }
    }

    /// The requests in flight, and the bound on them if there is one now.
    pub fn load(&self) -> (u32, Option<u32>) {
        let state = self.state.lock();
        (state.in_flight, state.limit())
    }
}

/// One request's right to be in flight.
pub struct Slot<'a>(&'a Shedder);

impl Slot<'_> {
    /// The upstream had the whole request at `sent`, and began to answer `now`.
    pub fn note_latency(&self, sent: Time, now: Time) {
        let state = &mut *self.0.state.lock();
        if let Bound::Adaptive(adaptive) = &mut state.bound {
            adaptive.observe(sent, now, state.in_flight);
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.in_flight -= 1;
        self.0.wake(&state);
    }
}

/// A place among the waiting, given up however the wait ends.
struct Place<'a>(&'a Shedder);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting -= 1;
    }
}
