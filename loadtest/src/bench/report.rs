//! Markdown tables that also line up in a terminal.

use std::fmt::Display;

use super::cost::{Cost, median_us};
use crate::figures::{grouped, median};

/// A label, and then its cells.
pub fn row(label: impl Display, cells: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    [label.to_string()].into_iter().chain(cells.into_iter().map(|cell| cell.to_string())).collect()
}

pub fn table(title: &str, header: Vec<String>, rows: impl IntoIterator<Item = Vec<String>>) {
    let mut lines = Vec::from_iter([header].into_iter().chain(rows));
    let width = |at: usize| lines.iter().map(|line| line[at].chars().count()).fold(3, usize::max);
    let widths = Vec::from_iter((0..lines[0].len()).map(width));
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    println!("\n{title}\n");
    for line in lines {
        let cells = line.iter().zip(&widths).map(|(cell, &width)| format!(" {cell:width$} |"));
        println!("|{}", String::from_iter(cells));
    }
}

/// Everything that was measured about each entry.
pub fn breakdown(title: &str, names: impl IntoIterator<Item = impl Display>, costs: &[Vec<Cost>]) {
    let columns = "CPU µs,Range,Proxy,Redis,Script calls,Requests/s,Busy,Refused,Fallback";
    let measured = names.into_iter().zip(costs).filter(|(_, runs)| !runs.is_empty());
    table(title, row("", columns.split(',')), measured.map(|(name, runs)| row(name, cells(runs))));
}

fn cells(runs: &[Cost]) -> [String; 9] {
    let middle = |figure: fn(&Cost) -> f64| median(runs.iter().map(figure));
    let most = |figure: fn(&Cost) -> f64| runs.iter().map(figure).fold(0.0, f64::max);
    let least_us = runs.iter().map(Cost::total_us).fold(f64::MAX, f64::min);
    [
        format!("{:.1}", median_us(runs)),
        format!("{least_us:.1}-{:.1}", most(Cost::total_us)),
        format!("{:.1}", middle(|run| run.proxy_us)),
        format!("{:.1}", middle(|run| run.redis_us)),
        format!("{:.3}", middle(|run| run.script_calls)),
        grouped(middle(|run| run.per_second).round() as u64),
        format!("{:.0}%", 100.0 * middle(|run| run.total_us() * run.per_second / 1e6)),
        format!("{:.1}%", 100.0 * middle(|run| run.refused)),
        format!("{:.3}%", 100.0 * most(|run| run.fallback)),
    ]
}

/// The median cost of each entry, from rows of a label and its entries' runs.
pub fn totals<'a>(
    header: Vec<String>,
    rows: impl Iterator<Item = (impl Display, impl IntoIterator<Item = &'a Vec<Cost>>)>,
) {
    let rows = rows.map(|(label, costs)| {
        row(format!("`{label}`"), costs.into_iter().map(|runs| format!("{:.1}", median_us(runs))))
    });
    table("Microseconds of CPU per request, proxy plus Redis", header, rows);
}
