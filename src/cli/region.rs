//! `weir region`: declares the other region down, or back.

use std::process::ExitCode;

use clap::{Args, Subcommand};

use super::backend::{self, Backend, BackendArgs};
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
    args: BackendArgs,
}

impl RegionCommand {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let down = matches!(self, Self::Down(_));
        let (Self::Down(Peer { peer, args }) | Self::Back(Peer { peer, args })) = self;
        let declared = match args.open().await? {
            Backend::Redis(redis, settings) => {
                let region = backend::region(&redis, &settings)?.ok_or(Error::NoPeer)?;
                region.declare(&peer, down, &backend::operator()).await?
            }
            Backend::Gateway(gateway) => gateway.post("/v1/region", DeclareOrder { peer, down })?,
        };
        print::report(&declared, args.json, in_words)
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
