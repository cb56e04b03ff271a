//! Decisions from this process's memory alone, on a clock that is passed in.

use smallvec::smallvec;

use super::calls;
use super::verdict::{LimitStatus, LimitStatuses, Outcome, Source, Verdict};
use crate::classify::Charge;
use crate::clock::Time;
use crate::store::{Action, Memory, Urgency};

#[derive(Default)]
pub struct Local {
    memory: Memory,
}

impl Local {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn on(memory: Memory) -> Self {
        Self { memory }
    }

    pub fn allow(&self, charges: &[Charge], now: Time) -> Verdict {
        let mut standings = self.run(charges, calls::take, now);
        let is_refused = matches!(Outcome::of(charges, &standings), Outcome::Refused { .. });
        for (charge, standing) in charges.iter().zip(standings.iter_mut().flatten()) {
            let counts_refused = calls::counts_refused(&charge.limit);
            match standing.counted_at {
                Some(_) if is_refused && counts_refused => *standing = standing.for_retry(),
                // Another subject's limit refused.
                Some(at) if is_refused => {
                    self.settle(charge, at, 0, now);
                    standing.uncount(charge);
                }
                // Only shadow limits come here: the store has charged the others.
                None if counts_refused => self.adjust(charge, charge.cost as i64, now, now),
                _ => {}
            }
        }
        Verdict { outcome: Outcome::of(charges, &standings), source: Source::Memory, standings }
    }

    pub fn counters(&self) -> usize {
        self.memory.counters()
    }

    pub(super) fn run(
        &self,
        charges: &[Charge],
        action: impl Fn(&Charge) -> Action,
        now: Time,
    ) -> LimitStatuses {
        let mut standings: LimitStatuses = smallvec![None; charges.len()];
        for (call, indices) in calls::by_subject(charges, charges.iter().map(action).enumerate()) {
            for (index, reading) in indices.into_iter().zip(self.memory.run(&call, now).readings) {
                standings[index] =
                    Some(LimitStatus::of(&reading, &charges[index].limit.quota, now));
            }
        }
        standings
    }

    pub fn settle(&self, charge: &Charge, at: Time, final_cost: u64, now: Time) {
        if let Some((amount, at)) = calls::settlement(charge, at, final_cost) {
            self.adjust(charge, amount, at, now);
        }
    }

    fn adjust(&self, charge: &Charge, amount: i64, at: Time, now: Time) {
        let adjust = Action::Adjust { amount, at };
        let call = calls::call(charge.subject, &charge.limit, adjust, Urgency::Background);
        self.memory.run(&call, now);
    }
}
