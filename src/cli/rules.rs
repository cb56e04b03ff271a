//! `weir rules`: publishes numbered versions of the rules through Redis.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use tokio::time::{Instant, sleep};

use super::print::{self, TextTable};
use super::region::publication_in_words;
use super::{ConfigFile, backend};
use crate::config::settings::RulesSource;
use crate::config::{Diagnostic, Settings};
use crate::fleet::rules::{self, Draft, Note, Proposal, Published, Summary, Version, VersionError};
use crate::fleet::{Member, Membership};
use crate::ops::{self, PublishReport};
use crate::region::{PeerReport, Region};
use crate::rules::words::counted;
use crate::rules::{Rules, Sources};
use crate::store::redis::Redis;

/// Long enough for a gateway to load a million keys, and for its next heartbeat.
const ROLLOUT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub enum RulesCommand {
    /// Check a rules file, say what it changes, and publish it with its key file
    Push {
        /// The rules file
        file: PathBuf,
        /// Why, for the history
        #[arg(short, long, default_value = "", hide_default_value = true)]
        message: String,
        #[command(flatten)]
        options: PublishArgs,
    },
    /// List the kept versions
    History {
        #[command(flatten)]
        config: ConfigFile,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Publish an earlier version's rules again, as a new version
    Rollback {
        /// Default: the version before the current one
        #[arg(id = "to", value_name = "VERSION")]
        version: Option<u64>,
        #[command(flatten)]
        options: PublishArgs,
    },
}

#[derive(Args)]
pub struct PublishArgs {
    /// Only say what would change
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation. Without a terminal, none is asked for
    #[arg(short, long)]
    yes: bool,
    /// Publish only if this version is the current one; 0 for none
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
    /// Wait until every gateway runs the version, and fail if one does not within 10 seconds
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    config: ConfigFile,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl RulesCommand {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        // A fault in the rules is shown with its line, as `weir check` shows it.
        dispatch(self).await.map_err(|error| match error.downcast() {
            Ok(VersionError::Invalid(fault)) => fault.into(),
            Ok(other) => other.into(),
            Err(other) => other,
        })
    }
}

async fn dispatch(command: RulesCommand) -> anyhow::Result<ExitCode> {
    match command {
        RulesCommand::Push { file, message, options } => {
            let settings = options.config.load()?;
            let draft =
                Draft::new(Sources::read(&file)?, |rules| check_upstreams(rules, &settings))?;
            let redis = connect(&settings).await?;
            let proposal = draft.propose(&redis, options.if_version).await?;
            options.publish(proposal, &message, &redis, &settings).await
        }
        RulesCommand::Rollback { version, options } => {
            let settings = options.config.load()?;
            let redis = connect(&settings).await?;
            let earlier =
                ops::prepare_rollback(&redis, version, |rules| check_upstreams(rules, &settings))
                    .await?;
            let expected = options.if_version.or(Some(earlier.from));
            let proposal = earlier.draft.propose(&redis, expected).await?;
            options.publish(proposal, &earlier.message, &redis, &settings).await
        }
        RulesCommand::History { config, json } => {
            let history = rules::history(&connect(&config.load()?).await?).await?;
            let history: Vec<Summary> = history.iter().map(Version::summary).collect();
            print::report(&history, json, |history| history_in_words(history))
        }
    }
}

async fn connect(settings: &Settings) -> anyhow::Result<Redis> {
    let absent = "rules are published through Redis, and the settings have no [redis] table; \
                  without one, edit the rules file, which is reloaded live";
    backend::connect(settings.redis.as_ref().context(absent)?).await
}

/// Skipped if the settings list no upstreams, as a file that is only for commands need not.
fn check_upstreams(rules: &Rules, settings: &Settings) -> Result<(), Diagnostic> {
    if settings.upstreams.is_empty() {
        return Ok(());
    }
    rules.check_upstreams(settings.upstreams.keys().map(String::as_str))
}

impl PublishArgs {
    async fn publish(
        &self,
        proposal: Proposal<'_>,
        message: &str,
        redis: &Redis,
        settings: &Settings,
    ) -> anyhow::Result<ExitCode> {
        if !self.json {
            print::text(&changes_in_words(&proposal))?;
        }
        let region = Region::from_settings(settings, redis)?;
        let outcome = if self.dry_run {
            PublishReport::dry_run(proposal)
        } else {
            if !proposal.changes.is_empty() && !self.yes && !self.json {
                confirm()?;
            }
            ops::publish(proposal, Note::new(&backend::operator(), message), region.as_ref())
                .await?
        };
        print::report(&outcome, self.json, outcome_in_words)?;
        if settings.rules.source == RulesSource::File {
            eprintln!(
                "warning: these settings lack `source = \"redis\"` under [rules], and a gateway without it ignores published rules"
            );
        }
        PeerReport::check(outcome.there.peer.as_ref())?;
        if self.wait && !self.dry_run {
            wait_for_rollout(redis, outcome.here.version, "").await?;
            if let Some((region, version)) = region.zip(outcome.there.peer_version) {
                wait_for_rollout(&region.peer, version, &format!(" in {}", region.peer_name))
                    .await?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn confirm() -> anyhow::Result<()> {
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        print::text("Publish? [y/N] ")?;
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("nothing was published");
        }
    }
    Ok(())
}

async fn wait_for_rollout(redis: &Redis, version: u64, location: &str) -> anyhow::Result<()> {
    let deadline = Instant::now() + ROLLOUT_TIMEOUT;
    loop {
        let gateways = Membership::members(redis).await?;
        let mut wanted = rules::history(redis).await?;
        wanted.retain(|kept| kept.number >= version);
        let is_behind = |gateway: &&Member| !wanted.iter().any(|kept| kept.is(&gateway.rules));
        let behind: Vec<&str> = gateways.iter().filter(is_behind).map(|late| &*late.id).collect();
        if behind.is_empty() {
            eprintln!("It is in force on {}{location}.", counted(gateways.len() as u64, "gateway"));
            return Ok(());
        }
        if Instant::now() >= deadline {
            bail!(
                "version {version} is not in force on {}{location}; their logs say why",
                behind.join(", ")
            );
        }
        sleep(Duration::from_millis(200)).await;
    }
}

fn changes_in_words(proposal: &Proposal) -> String {
    let heading = match proposal.current() {
        _ if proposal.changes.is_empty() => return String::new(),
        None => "This is the first version:".into(),
        Some(Version { number, note, .. }) => {
            format!("Changes from version {number}, by {}:", note.author)
        }
    };
    let lines = proposal.changes.iter().map(|change| format!("  {change}\n"));
    format!("{heading}\n{}\n", lines.collect::<String>())
}

fn outcome_in_words(PublishReport { here, there }: &PublishReport) -> String {
    let Published { published, version, changes } = here;
    let here = match published {
        true => format!("Published version {version}.\n"),
        false if changes.is_empty() => format!("Version {version} has these rules already.\n"),
        false => "Nothing was published.\n".into(),
    };
    here + &publication_in_words(there)
}

fn history_in_words(history: &[Summary]) -> String {
    if history.is_empty() {
        return "No rules have been published.\n".into();
    }
    let mut table = TextTable::new(["VERSION", "PUBLISHED", "BY", "DIGEST", "MESSAGE"]);
    for (index, Summary { version, published, author, message, digest }) in
        history.iter().enumerate()
    {
        let version = format!("{version}{}", if index == 0 { " (current)" } else { "" });
        table.row([
            version,
            print::moment(*published),
            author.clone(),
            digest.clone(),
            message.clone(),
        ]);
    }
    table.to_string()
}
