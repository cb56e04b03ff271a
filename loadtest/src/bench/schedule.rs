//! Runs entries in turns, so that a slow minute on the machine falls on all of them alike.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::PathBuf;

use super::targets::Targets;

const ATTEMPTS: usize = 3;

/// A run's result, or why it does not count: the gateway did not do the work that it stands for.
pub type Run<T> = Result<T, String>;

pub struct Schedule {
    rounds: u32,
    pub seconds: u32,
    /// Where perf's recordings go, if any are wanted.
    pub profiles: Option<PathBuf>,
    /// The entries for which no run counted. The others are still worth reporting.
    pub unmeasured: RefCell<Vec<String>>,
    pub targets: Targets,
}

impl Schedule {
    pub fn new(rounds: u32, seconds: u32, profiles: Option<PathBuf>) -> Self {
        Self {
            rounds,
            seconds,
            profiles,
            unmeasured: RefCell::default(),
            targets: Targets::default(),
        }
    }

    /// Measures each named entry once a round. Returns the runs that count, in the entries' order.
    pub fn run<Entry, T: Display>(
        &self,
        entries: &[(impl Display, Entry)],
        measure: impl Fn(&Entry) -> Run<T>,
    ) -> Vec<Vec<T>> {
        self.run_rounds(self.rounds, entries, measure)
    }

    pub fn run_rounds<Entry, T: Display>(
        &self,
        rounds: u32,
        entries: &[(impl Display, Entry)],
        measure: impl Fn(&Entry) -> Run<T>,
    ) -> Vec<Vec<T>> {
        let mut results = Vec::from_iter(entries.iter().map(|_| Vec::new()));
        for round in 1..=rounds {
            for ((name, entry), runs) in entries.iter().zip(&mut results) {
                runs.extend((0..ATTEMPTS).find_map(|_| {
                    let run = measure(entry);
                    match &run {
                        Ok(result) => eprintln!("{round}/{rounds} {name}: {result}"),
                        Err(why) => eprintln!("{round}/{rounds} {name}: does not count: {why}"),
                    }
                    run.ok()
                }));
            }
        }
        let unmeasured = entries.iter().zip(&results).filter(|(_, runs)| runs.is_empty());
        self.unmeasured.borrow_mut().extend(unmeasured.map(|((name, _), _)| name.to_string()));
        results
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_take_turns_and_one_that_never_counts_is_named() {
        let (schedule, order) = (Schedule::new(2, 1, None), RefCell::new(String::new()));
        let results = schedule.run(&[("good", 'a'), ("bad", 'b')], |&letter| {
            order.borrow_mut().push(letter);
            if letter == 'a' { Ok(1) } else { Err("busy".into()) }
        });
        assert_eq!(order.take(), "abbbabbb");
        assert_eq!(results, [vec![1, 1], vec![]]);
        assert_eq!(schedule.unmeasured.take(), ["bad"]);
    }
}
