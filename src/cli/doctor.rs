//! `weir doctor`: what is wrong with a deployment, and the fix.

use std::process::ExitCode;

use clap::Args;

use super::backend::{Backend, BackendArgs};
use super::print;
use crate::ops::doctor::{Doctor, DoctorReport, Finding, FindingSeverity};
use crate::rules::words::counted;

#[derive(Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    args: BackendArgs,
}

impl DoctorArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let report = match self.args.choose()? {
            Backend::Redis(redis, settings) => Doctor::new(&settings).examine(Some(&redis)).await,
            Backend::Gateway(gateway) => gateway.get("/v1/doctor")?,
        };
        print::report(&report, self.args.json, in_words)?;
        Ok(if report.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn in_words(DoctorReport { findings, .. }: &DoctorReport) -> String {
    let mut shards: Vec<_> =
        findings.iter().flat_map(|finding| &finding.shards).map(String::as_str).collect();
    shards.sort();
    shards.dedup();
    let heading = match shards.len() {
        0 => String::new(),
        _ => format!("Redis at {}\n\n", shards.join(", ")),
    };
    let lines: String = findings.iter().map(|finding| line(finding, shards.len())).collect();
    let count = |severity| findings.iter().filter(|it| it.severity == severity).count() as u64;
    let [errors, warnings] =
        [(FindingSeverity::Error, "error"), (FindingSeverity::Warning, "warning")]
            .map(|(severity, name)| counted(count(severity), name));
    format!(
        "{heading}{lines}\n{errors}, {warnings}, {} unchecked.\n",
        count(FindingSeverity::Unchecked)
    )
}

fn line(Finding { check, severity, shards, summary, fix }: &Finding, all_shards: usize) -> String {
    let severity = match severity {
        FindingSeverity::Ok => "ok",
        FindingSeverity::Unchecked => "unchecked",
        FindingSeverity::Warning => "warning",
        FindingSeverity::Error => "ERROR",
    };
    let place = match shards.len() {
        count if count == 0 || all_shards == 1 => String::new(),
        count if count == all_shards => "Each shard: ".into(),
        _ => format!("{}: ", shards.join(", ")),
    };
    let fix = fix.as_ref().map_or(String::new(), |fix| format!("{:24}Fix: {fix}\n", ""));
    format!("{severity:11}{:13}{place}{summary}\n{fix}", check.name())
}
