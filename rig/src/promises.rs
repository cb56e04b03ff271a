//! A table of promises beside what was measured.

use std::fmt;
use std::ops::Add;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub type Scenario = fn() -> Vec<Row>;

/// One line of the table.
pub struct Row {
    pub case: String,
    pub promise: &'static str,
    pub measured: String,
    pub holds: bool,
}

impl Row {
    const NO_PROMISE: &str = "none: a figure only";

    /// A measurement that is held to no bound.
    pub fn figure(case: impl Into<String>, measured: String) -> Self {
        Self { case: case.into(), promise: Self::NO_PROMISE, measured, holds: true }
    }
}

/// Runs the scenarios that the arguments name, or all, and fails if a promise is broken.
pub fn run(scenarios: &[(&str, Scenario)]) -> ExitCode {
    // Cargo adds `--bench`.
    let chosen: Vec<_> = std::env::args().skip(1).filter(|name| name != "--bench").collect();
    let names: Vec<_> = scenarios.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no scenario {unknown:?}; choose from {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let mut rows = Vec::new();
    for (name, scenario) in scenarios {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            eprintln!("{name}");
            rows.extend(scenario());
        }
    }
    report(&rows)
}

/// Prints the table, and fails if a promise is broken.
pub fn report(rows: &[Row]) -> ExitCode {
    println!("\n| Case | Promise | Measured | Holds |\n|---|---|---|---|");
    for Row { case, promise, measured, holds } in rows {
        let verdict = match holds {
            _ if *promise == Row::NO_PROMISE => "",
            true => "yes",
            false => "**no**",
        };
        println!("| {case} | {promise} | {measured} | {verdict} |");
    }
    if rows.iter().all(|row| row.holds) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole as f64
}

/// How far the counts in Redis are from what was served. Errors in opposite directions do not
/// cancel.
#[derive(Default)]
pub struct Drift {
    pub served: u64,
    pub overcharged: u64,
    pub undercharged: u64,
}

impl Drift {
    /// Takes in one client's count.
    pub fn add(&mut self, served: u64, charged: u64) {
        self.served += served;
        self.overcharged += charged.saturating_sub(served);
        self.undercharged += served.saturating_sub(charged);
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { served, overcharged, undercharged } = *self;
        let [over, under] = [overcharged, undercharged].map(|units| percent(units, served));
        write!(
            out,
            "of {served} units served, {overcharged} overcharged ({over:.3}%) and \
             {undercharged} undercharged ({under:.3}%)"
        )
    }
}

/// The largest sum of amounts in any span of `period`. They come in order of time.
pub fn peak<T: Copy + Ord + Add<Duration, Output = T>>(
    amounts: &[(T, u64)],
    period: Duration,
) -> u64 {
    let (mut oldest, mut within, mut most) = (0, 0, 0);
    for &(at, amount) in amounts {
        within += amount;
        while amounts[oldest].0 + period <= at {
            within -= amounts[oldest].1;
            oldest += 1;
        }
        most = most.max(within);
    }
    most
}
