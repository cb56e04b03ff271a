//! Holds figures to their targets, and remembers the misses.

use std::cell::RefCell;
use std::fmt::Display;

use super::cost::{Cost, median_us};

#[derive(Default)]
pub struct Targets {
    pub missed: RefCell<Vec<String>>,
}

impl Targets {
    /// What follows a figure that has a target.
    pub fn judge(&self, what: &str, target: impl Display, is_met: bool) -> String {
        if !is_met {
            self.missed.borrow_mut().push(format!("{what} ({target})"));
        }
        format!("(target {target}, {})", if is_met { "met" } else { "MISSED" })
    }

    /// A ratio as a table's cell, judged if it has a target.
    pub fn at_least(&self, what: &str, ratio: f64, least: Option<f64>) -> String {
        let verdict = |least| self.judge(what, format!("at least {least}"), ratio >= least);
        cell(ratio, least.map(verdict))
    }

    pub fn at_most(&self, what: &str, ratio: f64, most: Option<f64>) -> String {
        cell(ratio, most.map(|most| self.judge(what, format!("at most {most}"), ratio <= most)))
    }

    /// Prints how much more `other` costs than `base`, against a target in percent.
    pub fn increase(&self, what: &str, base: &[Cost], other: &[Cost], most: f64) {
        let more = 100.0 * (median_us(other) / median_us(base) - 1.0);
        let verdict = self.judge(what, format!("at most {most:+}%"), more <= most);
        println!("\n{what}: {more:+.1}% {verdict}");
    }
}

fn cell(ratio: f64, verdict: Option<String>) -> String {
    verdict.map_or(format!("{ratio:.2}"), |verdict| format!("{ratio:.2} {verdict}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_is_remembered_and_so_is_a_figure_that_is_lacking() {
        let targets = Targets::default();
        assert_eq!(targets.at_least("a", 2.0, Some(2.0)), "2.00 (target at least 2, met)");
        assert_eq!(targets.at_most("b", 0.8, Some(0.7)), "0.80 (target at most 0.7, MISSED)");
        assert_eq!(targets.at_least("c", 0.1, None), "0.10");
        targets.at_least("d", f64::NAN, Some(1.4));
        assert_eq!(targets.missed.take(), ["b (at most 0.7)", "d (at least 1.4)"]);
    }
}
