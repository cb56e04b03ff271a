//! Where `check`, `explain` and `replay` find the rules.

use std::path::PathBuf;

use clap::Args;

use super::ConfigFile;
use crate::config::{Diagnostic, Settings};
use crate::rules::Rules;

#[derive(Args)]
pub struct RulesFile {
    #[command(flatten)]
    config: ConfigFile,
    /// A rules file to read on its own, in place of the settings and the rules that they name
    #[arg(short, long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

impl RulesFile {
    /// Loads the rules as a gateway does, and the settings if the rules were found through them.
    pub fn load(&self) -> Result<(Rules, Option<Settings>), Diagnostic> {
        if let Some(path) = &self.rules {
            return Ok((Rules::load(path)?, None));
        }
        let settings = self.config.load()?;
        let rules = Rules::load(&settings.rules.file)?;
        rules.check_upstreams(settings.upstreams.keys().map(String::as_str))?;
        Ok((rules, Some(settings)))
    }
}
