//! Fifty real gateways on a real five-shard Redis Cluster, with faults: `make fleet-test`.
//!
//! Prints each promise beside what was measured, and fails if one is broken. Arguments pick
//! scenarios by name. Each has a fleet of its own, and its clients run side by side.
#![allow(clippy::unwrap_used, reason = "a panic is how a run fails")]

mod accuracy;
mod limit;
mod outage;
mod partner;
#[path = "../common/promises.rs"]
mod promises;
mod rig;
mod shard;
mod single;
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod traffic;

use std::process::ExitCode;

use promises::{Row, Scenario, percent};

const SCENARIOS: [(&str, Scenario); 7] = [
    ("calls", single::script_calls),
    ("accuracy", accuracy::run),
    ("partner", partner::run),
    ("shard", shard::run),
    ("outage", outage::run),
    ("saturation", single::saturation),
    ("clients", single::ten_million_clients),
];

fn main() -> ExitCode {
    promises::run(&SCENARIOS)
}
