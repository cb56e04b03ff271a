//! The process's log, on standard error.

use std::env;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::{Context, bail};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::{Destination, LineWriter};

/// Starts logging, at the level in `WEIR_LOG` and in the format in `WEIR_LOG_FORMAT`.
///
/// Flush the returned writer before the process exits.
pub fn init() -> anyhow::Result<LineWriter> {
    let level = match variable("WEIR_LOG") {
        None => LevelFilter::INFO,
        Some(level) => level.parse().ok().with_context(|| {
            format!("WEIR_LOG is {level:?}; use off, error, warn, info or debug")
        })?,
    };
    // Libraries are silent: even their errors quote requests, and so API keys and the admin token.
    let filter = Targets::new().with_target("weir", level);

    let lines = LineWriter::spawn(Destination::Stderr)?;
    let layer = tracing_subscriber::fmt::layer().with_writer(Arc::new(LogWriter(lines.clone())));
    let layer = match variable("WEIR_LOG_FORMAT").as_deref() {
        None | Some("text") => {
            let is_coloured = io::stderr().is_terminal() && variable("NO_COLOR").is_none();
            layer.with_target(false).with_ansi(is_coloured).boxed()
        }
        Some("json") => layer.json().flatten_event(true).boxed(),
        Some(other) => bail!("WEIR_LOG_FORMAT is {other:?}; use text or json"),
    };
    tracing_subscriber::registry().with(layer).with(filter).try_init()?;
    Ok(lines)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty()).map(|value| value.to_lowercase())
}

/// `tracing-subscriber` hands over each record in one write.
struct LogWriter(LineWriter);

impl io::Write for &LogWriter {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        self.0.write(record.trim_ascii_end());
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
