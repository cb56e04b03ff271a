//! What outlives a gateway's process, and what a step of its clock does.

mod clock;
mod fleet_size;
mod restarts;
mod upgrades;

use crate::support::{Gateway, Setup};

/// A hundred in a window that no test can see the end of.
const LONG: &str = "plans.default.limits.long = { rate = '100/day', algorithm = 'rolling_window' }";

/// Another process on the settings file of `first`, with a log of its own.
fn start_again(first: &Gateway) -> Gateway {
    start_on_settings_of(first, Gateway::with_rules(""))
}

fn start_on_settings_of(first: &Gateway, setup: Setup) -> Gateway {
    setup.start_with(&["run", "--config", first.path("weir.toml").to_str().unwrap()])
}

/// How many of `count` requests pass.
fn passed(gateway: &Gateway, target: &str, count: usize) -> usize {
    gateway.client().statuses(target, count).iter().filter(|&&status| status == 200).count()
}
