//! Where `check`, `explain` and `replay` find the rules.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;

use super::{ConfigFile, office};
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

    /// The same, or the published rules where the settings follow those.
    pub fn in_force(&self) -> anyhow::Result<(Rules, Option<Settings>)> {
        let (rules, settings) = self.load()?;
        let published =
            settings.as_ref().map(|settings| office::block_on(office::published_rules(settings)));
        let published =
            published.transpose().context("cannot read the published rules; try --rules FILE")?;
        Ok((published.flatten().unwrap_or(rules), settings))
    }
}
