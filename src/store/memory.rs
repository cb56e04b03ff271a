//! Counts in this process: exact for one gateway. The twin of `lua/calls.lua`.

use smallvec::SmallVec;

use super::{Action, Call, Counter, Mode, Op, Reading, Reply, Resident, Table};
use crate::algorithm::Meter;
use crate::clock::Time;

/// About 700,000 counters.
const BUDGET_BYTES: usize = 100 << 20;

pub struct Memory {
    meters: Table<Meter>,
}

impl Default for Memory {
    fn default() -> Self {
        Self::with_budget(BUDGET_BYTES)
    }
}

impl Memory {
    pub fn with_budget(bytes: usize) -> Self {
        Self { meters: Table::new(bytes) }
    }

    pub fn counters(&self) -> usize {
        self.meters.len()
    }

    pub fn run(&self, call: &Call, now: Time) -> Reply {
        let mut partition = self.meters.lock(call.subject);
        let counter = |op: &Op| Counter { subject: call.subject, limit: op.limit };
        let (mut readings, mut refused) = (SmallVec::new(), false);
        for (index, op) in call.ops.iter().enumerate() {
            if op.action == Action::Reset {
                partition.remove(counter(op));
            }
            let is_last = index + 1 == call.ops.len();
            let begin = |meter: &mut Meter| {
                if op.action.is_peek() {
                    return conclude(&mut meter.clone(), op, false, now);
                }
                refused |= prepare(meter, op, now);
                let waits = op.action.as_take().is_some() && !is_last;
                if waits { Reading::default() } else { conclude(meter, op, refused, now) }
            };
            readings.push(partition.visit(counter(op), || Meter::new(op.quota.algorithm()), begin));
        }
        // A take waits to hear whether those after it fit.
        let earlier = call.ops.iter().zip(&mut readings).rev().skip(1);
        for (op, reading) in
            earlier.filter(|(op, _)| op.action.as_take().is_some() && !op.action.is_peek())
        {
            let new = || Meter::new(op.quota.algorithm());
            *reading =
                partition.revisit(counter(op), new, |meter| conclude(meter, op, refused, now));
        }
        Reply { at: now, readings, unreplicated: Vec::new() }
    }
}

/// Runs an action that cannot fail, or says whether a take refuses the call.
fn prepare(meter: &mut Meter, op: &Op, now: Time) -> bool {
    meter.advance(&op.quota, now);
    match op.action {
        Action::Adjust { amount, at } => meter.add(&op.quota, amount, at, now),
        Action::Release(_) => meter.add(&op.quota, -1, now, now),
        _ => {}
    }
    op.action.as_take().is_some_and(|(need, _, mode)| {
        mode != Mode::Shadow && need > meter.remaining(&op.quota, now)
    })
}

fn conclude(meter: &mut Meter, op: &Op, refused: bool, now: Time) -> Reading {
    let quota = &op.quota;
    meter.advance(quota, now);
    let (need, want, mode) = op.action.as_take().unwrap_or((0, 0, Mode::Shadow));
    let room = meter.remaining(quota, now);
    let over = need > room;
    let granted = match mode {
        Mode::CountRefused if refused => need,
        _ if refused || over => 0,
        _ => want.min(room),
    };
    meter.add(quota, granted as i64, now, now);
    Reading {
        over,
        granted,
        remaining: meter.remaining(quota, now),
        wait: meter.wait(quota, need, now),
        reset: meter.reset(now),
        ..Reading::default()
    }
}

impl Resident for Meter {
    fn heap_bytes(&self) -> usize {
        Meter::heap_bytes(self)
    }
}
