//! A table of promises beside what was measured.

use std::process::ExitCode;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub type Scenario = fn() -> Vec<Row>;

/// One line of the table.
pub struct Row {
    pub case: String,
    pub promise: &'static str,
    pub measured: String,
    pub holds: bool,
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
    println!("\n| Case | Promise | Measured | Holds |\n|---|---|---|---|");
    for Row { case, promise, measured, holds } in &rows {
        println!("| {case} | {promise} | {measured} | {} |", if *holds { "yes" } else { "**no**" });
    }
    if rows.iter().all(|row| row.holds) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole as f64
}
