//! Judges the gateways together.

use std::collections::BTreeMap;

use super::FindingSeverity::{Error, Unchecked, Warning};
use super::facts::{DeploymentFacts, FleetFacts, PublishedFacts};
use super::{Doctor, DoctorCheck, Finding};
use crate::fleet::Member;
use crate::rules::words::counted;

/// How many gateways a finding names.
const MAX_NAMES: usize = 3;

pub fn judge(doctor: &Doctor, facts: &DeploymentFacts) -> Vec<Finding> {
    match &facts.fleet {
        Ok(fleet) => vec![size(doctor.fleet_size, fleet.gateways.len()), rules(doctor, fleet)],
        Err(error) => {
            let summary =
                format!("Could not read the fleet's state: {}.", error.trim_end_matches('.'));
            let unread = |check: DoctorCheck| {
                check.found(Unchecked, &summary, "Put the errors above right, and ask again.")
            };
            vec![unread(DoctorCheck::FleetSize), unread(DoctorCheck::Rules)]
        }
    }
}

/// A quarter either way is let pass, since rollouts and autoscaling change the count.
fn size(setting: u32, running: usize) -> Finding {
    let check = DoctorCheck::FleetSize;
    if running == 0 {
        let fix = "Start one. If some are running, they are not using this Redis: read their logs.";
        return check.found(
            Warning,
            "No gateway has been heard from in the last ten seconds.",
            fix,
        );
    }
    let (setting, running) = (u64::from(setting), running as u64);
    let summary =
        format!("`fleet.size` is {setting}, with {} running.", counted(running, "gateway"));
    let effect = match running * 4 {
        quarters if quarters > setting * 5 => "admits more than its share",
        quarters if quarters < setting * 3 => "refuses clients that are within their limits",
        _ => return check.ok(summary),
    };
    let summary = format!("{summary} A new gateway that starts while Redis is down {effect}.");
    check.found(
        Warning,
        summary,
        format!("Set `size = {running}` under [fleet], if that is the usual number."),
    )
}

fn rules(doctor: &Doctor, FleetFacts { gateways, published }: &FleetFacts) -> Finding {
    match published {
        Some(published) if doctor.follows_published_rules => published_rules(published, gateways),
        _ => rules_files(gateways),
    }
}

fn published_rules(published: &PublishedFacts, gateways: &[Member]) -> Finding {
    let (check, version) = (DoctorCheck::Rules, published.rules.version.unwrap_or_default());
    if !published.is_complete {
        let summary = format!(
            "Part of version {version} is missing from Redis, so a new gateway cannot load it."
        );
        let fix = "A gateway that runs it puts it back within seconds. If none does, push its files again.";
        return check.found(Error, summary, fix);
    }
    let behind: Vec<_> =
        gateways.iter().filter(|gateway| gateway.rules != published.rules).collect();
    if behind.is_empty() {
        return check.ok(format!("Version {version} is current, and no gateway runs another."));
    }
    let behind = names(behind.iter().map(|gateway| &*gateway.id));
    let fix = "The log there says why. Each gateway needs `source = \"redis\"` under [rules], and \
               every upstream that the rules name.";
    check.found(Error, format!("Version {version} is current, but not in force on {behind}."), fix)
}

fn rules_files(gateways: &[Member]) -> Finding {
    let mut by_digest = BTreeMap::<&str, Vec<&str>>::new();
    for gateway in gateways {
        by_digest.entry(&gateway.rules.digest).or_default().push(&gateway.id);
    }
    if by_digest.len() <= 1 {
        return DoctorCheck::Rules.ok("No two gateways run different rules.");
    }
    let groups = by_digest.into_iter().map(|(digest, ids)| format!("{digest} on {}", names(ids)));
    DoctorCheck::Rules.found(
        Error,
        format!("Gateways run different rules: {}.", groups.collect::<Vec<_>>().join("; ")),
        "Give each the same file, or set `source = \"redis\"` under [rules] and use `weir rules push`.",
    )
}

/// Such as `a, b, c and 47 more`.
pub fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(MAX_NAMES).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
