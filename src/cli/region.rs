//! `weir region`: declares the other region down, or back.

use std::process::ExitCode;

use clap::{Args, Subcommand};

use super::office::{self, Office, Target};
use super::print;
use crate::admin::DeclareOrder;
use crate::region::{Declaration, Error, Outcome, Reached};

#[derive(Subcommand)]
pub enum RegionCommand {
    /// Say that the other region serves no one, so that this one gives whole budgets
    Down(Peer),
    /// Say that it serves again, so that budgets are shared
    #[command(alias = "up")]
    Back(Peer),
}

#[derive(Args)]
pub struct Peer {
    /// The other region's name
    peer: String,
    #[command(flatten)]
    target: Target,
}

impl RegionCommand {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let down = matches!(self, Self::Down(_));
        let (Self::Down(Peer { peer, target }) | Self::Back(Peer { peer, target })) = self;
        let declared = match target.open().await? {
            Office::Redis(redis, settings) => {
                let region = office::region(&redis, &settings)?.ok_or(Error::NoPeer)?;
                region.declare(&peer, down, &office::operator()).await?
            }
            Office::Gateway(gateway) => gateway.post("/v1/region", DeclareOrder { peer, down })?,
        };
        print::report(&declared, target.json, in_words)
    }
}

fn in_words(Declaration { peer, down, .. }: &Declaration) -> String {
    if *down {
        format!(
            "The region {peer} is declared down, and this one gives whole budgets.\n\
             Before it serves clients again, run `weir region back {peer}`.\n"
        )
    } else {
        format!(
            "The region {peer} is declared back, and budgets are shared.\n\
             Repeat any push or reset that skipped it.\n"
        )
    }
}

/// A line on what a command did in the other region. A failure is told as the command's error.
pub fn reached_in_words(reached: Option<&Reached>, done: &str) -> String {
    match reached {
        Some(Reached { region, outcome: Outcome::Done, .. }) => {
            format!("The region {region} {done}.\n")
        }
        Some(Reached { region, outcome: Outcome::Skipped, .. }) => {
            format!("The region {region} is declared down, and was skipped.\n")
        }
        _ => String::new(),
    }
}
