//! The production limiter on a simulated fleet: virtual time, with seeded delay, loss and outages.
//!
//! `cargo test` runs it small. `make simulate` passes `--full`, for 50 gateways, five shards, and
//! 200,000 requests a second on a million keys. Other arguments pick cases by name.

mod cases;
mod executor;
mod network;
mod record;
mod report;
mod server;
mod traffic;
mod world;

use std::process::ExitCode;

use parking_lot::Mutex;

use crate::world::Size;

fn main() -> ExitCode {
    let (flags, names): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| word.starts_with('-'));
    let is_set = |flag: &str| flags.iter().any(|given| given == flag);
    let seed = flags
        .iter()
        .find_map(|flag| flag.strip_prefix("--seed="))
        .map_or(1, |seed| seed.parse().expect("a number"));
    let scale = if is_set("--full") { cases::Scale::Full } else { cases::Scale::Quick };
    let crowd = if is_set("--full") && !is_set("--no-crowd") {
        (200_000.0, 1_000_000)
    } else {
        (200.0, 10_000)
    };
    let size = Size { gateways: 50, shards: 5, crowd, seed };

    let is_picked =
        |name: &str| names.is_empty() || names.iter().any(|wanted| name.contains(wanted));
    let queue = Mutex::new(cases::ALL.iter().enumerate().filter(|(_, (name, _))| is_picked(name)));
    let tables = Mutex::new(Vec::new());
    // Two at a time, since a full-size world takes some gigabytes.
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while let Some((index, (_, case))) = { queue.lock().next() } {
                    let rows = case(size, scale);
                    tables.lock().push((index, rows));
                }
            });
        }
    });
    let mut tables = tables.into_inner();
    tables.sort_by_key(|(index, _)| *index);
    let rows: Vec<_> = tables.into_iter().flat_map(|(_, rows)| rows).collect();

    println!("| Case | Bound | Simulated |\n|---|---|---|");
    for row in &rows {
        println!(
            "| {} | {} | {}{} |",
            row.case,
            row.bound,
            row.measured,
            if row.holds { "" } else { " **FAILED**" }
        );
    }
    let failed = rows.iter().filter(|row| !row.holds).count();
    println!("\n{} passed, {failed} failed", rows.len() - failed);
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
