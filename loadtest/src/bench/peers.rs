//! Weir beside other gateways.

use super::Options;
use super::contestants::{Contestant, NginxLua, Weir};
use super::cost::{self, median_us};
use super::report::{self, row};
use super::rules::Rules;
use super::schedule::Schedule;

pub const NAMES: [&str; 6] =
    ["weir", "nginx-lua", "traefik", "nginx-local", "haproxy", "weir-no-limits"];

/// How many times Weir's CPU per request each peer must take.
const TARGETS: [(&str, [(&str, f64); 4]); 2] = [
    ("nginx-lua", [("many", 2.0), ("hot", 1.6), ("abuse", 2.4), ("mixed", 2.0)]),
    ("traefik", [("many", 3.0), ("hot", 4.0), ("abuse", 5.0), ("mixed", 3.5)]),
];

fn lineup<'a>(builds: &[(&'a str, Weir)], options: &'a Options) -> Vec<(&'a str, Contestant)> {
    let (_, weir) = &builds[0];
    let contestant = |name| match name {
        "weir" => Contestant::Weir(weir.clone()),
        "nginx-lua" => Contestant::NginxLua(NginxLua::STANDARD),
        "traefik" => Contestant::Traefik,
        "nginx-local" => Contestant::NginxLocal,
        "haproxy" => Contestant::Haproxy,
        "weir-no-limits" => Contestant::Weir(weir.with_rules(Rules::NO_LIMITS)),
        _ => unreachable!("the option takes only NAMES"),
    };
    let others = builds[1..].iter().map(|(name, weir)| (*name, Contestant::Weir(weir.clone())));
    let named = options.contestants.iter().map(|name| (&name[..], contestant(name)));
    named.chain(others).collect()
}

pub fn run(schedule: &Schedule, builds: &[(&str, Weir)], options: &Options) {
    let (lineup, workloads) = (lineup(builds, options), &options.workloads);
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
            let cells = rivals.iter().map(|&at| {
                let what = format!("{workload} against {}", names[at]);
                schedule.targets.at_least(&what, ratio(at), target(names[at], workload.name))
            });
            row(format!("`{workload}`"), cells)
        });
        let header = row("Workload", rivals.iter().map(|&at| names[at]));
        report::table("CPU per request, as a multiple of Weir's", header, rows);
    }
}

fn target(rival: &str, workload: &str) -> Option<f64> {
    let targets = TARGETS.iter().filter(|(name, _)| *name == rival).flat_map(|(_, all)| all);
    targets.copied().find(|(name, _)| *name == workload).map(|(_, least)| least)
}
