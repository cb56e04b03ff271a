//! Weir beside other gateways.

use super::Options;
use super::contestants::{Contestant, Weir};
use super::cost::{self, median_us};
use super::report::{self, row};
use super::rules::Rules;
use super::schedule::Schedule;

pub const NAMES: [&str; 6] =
    ["weir", "nginx-lua", "traefik", "nginx-local", "haproxy", "weir-no-limits"];

/// How many times Weir's CPU per request each peer must take.
const TARGETS: [(&str, [(&str, f64); 4]); 2] = [
    ("nginx-lua", [("many", 1.5), ("hot", 1.6), ("abuse", 2.4), ("mixed", 1.7)]),
    ("traefik", [("many", 3.0), ("hot", 4.0), ("abuse", 5.0), ("mixed", 3.5)]),
];

fn lineup<'a>(weir: &Weir, options: &'a Options) -> Vec<(&'a str, Contestant)> {
    let contestant = |name| match name {
        "weir" => Contestant::Weir(weir.clone()),
        "nginx-lua" => Contestant::NginxLua,
        "traefik" => Contestant::Traefik,
        "nginx-local" => Contestant::NginxLocal,
        "haproxy" => Contestant::Haproxy,
        "weir-no-limits" => Contestant::Weir(weir.with_rules(Rules::NO_LIMITS)),
        _ => unreachable!("the option takes only NAMES"),
    };
    let other_build = |binary| ("other build", Contestant::Weir(Weir { binary, ..weir.clone() }));
    let named = options.contestants.iter().map(|name| (&name[..], contestant(name)));
    named.chain(options.against.clone().map(other_build)).collect()
}

pub fn run(schedule: &Schedule, weir: &Weir, options: &Options) {
    let (lineup, workloads) = (lineup(weir, options), &options.workloads);
    let mut entries = Vec::new();
    for &workload in workloads {
        for (name, contestant) in &lineup {
            entries.push((format!("{workload} {name}"), (contestant.clone(), workload)));
        }
    }
    let costs = cost::measure_all(schedule, &entries);

    let names = Vec::from_iter(lineup.iter().map(|(name, _)| *name));
    let by_workload = workloads.iter().zip(costs.chunks(names.len()));
    for (workload, costs) in by_workload.clone() {
        report::breakdown(&format!("`{workload}`, per request"), &names, costs);
    }
    report::totals(row("Workload", &names), by_workload.clone());

    let (ours, rivals): (Vec<_>, Vec<_>) = (0..names.len()).partition(|&at| names[at] == "weir");
    if let (&[ours], [_, ..]) = (&ours[..], &rivals[..]) {
        let rows = by_workload.map(|(workload, costs)| {
            let ratio = |rival: usize| median_us(&costs[rival]) / median_us(&costs[ours]);
            let cells = rivals.iter().map(|&at| ratio_cell(ratio(at), names[at], workload.name));
            row(format!("`{workload}`"), cells)
        });
        let header = row("Workload", rivals.iter().map(|&at| names[at]));
        report::table("CPU per request, as a multiple of Weir's", header, rows);
    }
}

fn ratio_cell(ratio: f64, rival: &str, workload: &str) -> String {
    let targets = TARGETS.iter().filter(|(name, _)| *name == rival).flat_map(|(_, all)| all);
    match targets.copied().find(|(name, _)| *name == workload) {
        Some((_, least)) => {
            format!("{ratio:.2} {}", report::target(format!("{least:.1}"), ratio >= least))
        }
        None => format!("{ratio:.2}"),
    }
}
