//! `weir replay`: who would have been refused in an access log.

mod entry;
mod lines;
mod replayer;
mod report;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use entry::{LogParser, LoggedRequest, SkipReason};
use lines::LogLines;
use replayer::Replayer;
use report::{Comparison, ReplayReport, ReplayTotals, Skipped};

use super::rules_args::RulesArgs;
use crate::clock::Time;
use crate::rules::Rules;

/// Servers log a request when it ends, so lines are slightly out of order. A line up to this late
/// is replayed at the newest time seen, and a later one is skipped.
const MAX_LATENESS: Duration = Duration::from_secs(300);
const SKIPS_SHOWN: usize = 5;

#[derive(Args)]
pub struct ReplayCommand {
    /// An access log in common, combined or Weir's JSON format, plain or gzip; - for standard input
    log: PathBuf,
    #[command(flatten)]
    file: RulesArgs,
    /// Other rules to run the same log through
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// How many of the most refused clients to list
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    top: usize,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

/// How far the reading of a log has come.
#[derive(Default)]
struct Progress {
    requests: u64,
    skipped: u64,
    skipped_lines: Vec<Skipped>,
    /// The first time and the newest.
    span: Option<(Time, Time)>,
}

impl ReplayCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let report = self.report()?;
        let mut out = io::stdout().lock();
        match self.json {
            true => writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?,
            false => write!(out, "{report}")?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn report(&self) -> anyhow::Result<ReplayReport> {
        let mut replayer = Replayer::new(self.file.in_force()?.0);
        let mut other = self.compare.as_deref().map(Rules::load).transpose()?.map(Replayer::new);
        let (mut newly_refused, mut newly_allowed) = (0, 0);
        let replay = |entry: &LoggedRequest, now| {
            let passes = replayer.run(entry, now);
            if let Some(other) = &mut other {
                let passes_there = other.run(entry, now);
                newly_refused += u64::from(passes && !passes_there);
                newly_allowed += u64::from(!passes && passes_there);
            }
        };
        let log = self.log.display();
        let Progress { requests, skipped, skipped_lines, span } = (LogLines::open(&self.log))
            .and_then(|lines| read(lines, replay))
            .with_context(|| format!("cannot read {log}"))?;
        let Some((from, to)) = span else {
            match skipped_lines.first() {
                Some(Skipped { line, reason }) => {
                    bail!("{log} holds no request; line {line}: {reason}")
                }
                None => bail!("{log} is empty"),
            }
        };
        Ok(ReplayReport {
            requests,
            skipped,
            skipped_lines,
            from: from.timestamp(),
            to: to.timestamp(),
            outcome: ReplayTotals::of(&replayer, self.top),
            compared: self.compare.as_ref().zip(other).map(|(file, other)| Comparison {
                file: file.display().to_string(),
                newly_refused,
                newly_allowed,
                outcome: ReplayTotals::of(&other, self.top),
            }),
        })
    }
}

/// Hands each request to `replay`, with a clock that never runs backwards.
fn read(lines: LogLines, mut replay: impl FnMut(&LoggedRequest, Time)) -> io::Result<Progress> {
    let (mut progress, mut parser) = (Progress::default(), LogParser::default());
    lines.each(|number, line| match parser.parse(line) {
        Ok(ref entry) => match progress.advance(entry) {
            Ok(now) => replay(entry, now),
            Err(reason) => progress.skip(Skipped { line: number, reason }),
        },
        Err(_) if line.is_empty() => {}
        Err(reason) => progress.skip(Skipped { line: number, reason }),
    })?;
    Ok(progress)
}

impl Progress {
    fn advance(
        &mut self,
        &LoggedRequest { time, lasted, .. }: &LoggedRequest,
    ) -> Result<Time, SkipReason> {
        let (_, newest) = self.span.get_or_insert((time, time));
        if newest.since(time + lasted) > MAX_LATENESS {
            return Err("over five minutes older than a line above it; sort the log by time");
        }
        *newest = time.max(*newest);
        self.requests += 1;
        Ok(*newest)
    }

    fn skip(&mut self, line: Skipped) {
        self.skipped += 1;
        if self.skipped_lines.len() < SKIPS_SHOWN {
            self.skipped_lines.push(line);
        }
    }
}
