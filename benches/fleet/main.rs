//! Fifty real gateways on a real five-shard Redis Cluster, with faults: `make fleet-test`.
//!
//! Prints each promise beside what was measured, and fails if one is broken. Arguments pick
//! scenarios by name. Each has a fleet of its own, and its clients run side by side.
#![allow(clippy::unwrap_used, reason = "a panic is how a run fails")]

mod accuracy;
mod limit;
mod outage;
mod partner;
mod rig;
mod shard;
mod single;
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod traffic;

use std::process::ExitCode;

type Scenario = fn() -> Vec<Row>;

const SCENARIOS: [(&str, Scenario); 7] = [
    ("calls", single::script_calls),
    ("accuracy", accuracy::run),
    ("partner", partner::run),
    ("shard", shard::run),
    ("outage", outage::run),
    ("saturation", single::saturation),
    ("clients", single::ten_million_clients),
];

/// One line of the table.
struct Row {
    case: String,
    promise: &'static str,
    measured: String,
    holds: bool,
}

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let chosen: Vec<_> = std::env::args().skip(1).filter(|name| name != "--bench").collect();
    let names = SCENARIOS.map(|(name, _)| name);
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no scenario {unknown:?}; choose from {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    rig::raise_file_limit();
    let mut rows = Vec::new();
    for (name, scenario) in SCENARIOS {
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

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole as f64
}
