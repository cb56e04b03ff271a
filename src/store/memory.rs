//! Counts in this process: exact for one gateway. The twin of `lua/calls.lua`.

use smallvec::smallvec;

use super::{Action, Call, Counter, Duty, Mode, Op, Reading, Reply, Resident, Table};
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
        let mut part = self.meters.lock(call.subject);
        let counter = |op: &Op| Counter { subject: call.subject, limit: op.limit };
        if let [op @ Op { action: Action::Take { .. }, .. }] = &call.ops[..] {
            // The commonest call by far needs one lookup, not two.
            let both = |meter: &mut Meter| {
                let refused = prepare(meter, op, now);
                conclude(meter, op, refused, now)
            };
            let reading = part.visit(counter(op), || Meter::new(op.quota.algorithm()), both);
            return Reply { at: now, readings: smallvec![reading], untold: Vec::new() };
        }
        let mut refused = false;
        for op in &call.ops {
            if op.action == Action::Reset {
                part.remove(counter(op));
            }
            let new = || Meter::new(op.quota.algorithm());
            refused |= part.visit(counter(op), new, |meter| prepare(meter, op, now));
        }
        let conclude = |op: &Op| {
            let new = || Meter::new(op.quota.algorithm());
            part.revisit(counter(op), new, |meter| conclude(meter, op, refused, now))
        };
        Reply { at: now, readings: call.ops.iter().map(conclude).collect(), untold: Vec::new() }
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
    take(op.action).is_some_and(|(need, _, mode)| {
        mode != Mode::Shadow && need > meter.remaining(&op.quota, now)
    })
}

fn conclude(meter: &mut Meter, op: &Op, refused: bool, now: Time) -> Reading {
    let quota = &op.quota;
    meter.advance(quota, now);
    let (need, want, mode) = take(op.action).unwrap_or((0, 0, Mode::Shadow));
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
        duty: Duty::None,
    }
}

/// The need, want and mode of an action that can be refused.
fn take(action: Action) -> Option<(u64, u64, Mode)> {
    match action {
        Action::Take { need, want, mode } => Some((need, want, mode)),
        Action::Acquire { mode, .. } => Some((1, 1, mode)),
        _ => None,
    }
}

impl Resident for Meter {
    fn heap_bytes(&self) -> usize {
        Meter::heap_bytes(self)
    }
}
