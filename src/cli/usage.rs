//! `weir usage`: what a client has left.

use std::process::ExitCode;

use clap::Args;

use super::office::{self, Office, Target};
use super::print::{self, Table};
use crate::admin::desk::{self, Budget, ClientQuery};
use crate::rules::words::grouped;

#[derive(Args)]
pub struct Usage {
    /// An API key, a customer or an address
    client: String,
    #[command(flatten)]
    target: Target,
}

impl Usage {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let Self { client, target } = self;
        let query = ClientQuery { client };
        let usage = match target.open().await? {
            Office::Redis(redis, settings) => {
                office::desk(redis, &settings).await?.usage(&query).await?
            }
            Office::Gateway(gateway) => gateway.post("/v1/usage", query)?,
        };
        print::report(&usage, target.json, in_words)
    }
}

pub fn in_words(desk::Usage { client, plan, limits }: &desk::Usage) -> String {
    let plan =
        plan.as_ref().map_or("the plan that its token names".into(), |it| format!("plan {it}"));
    if limits.is_empty() {
        return format!("{client} is on {plan}, and has no limit to itself.\n");
    }
    let mut table = Table::new(["LIMIT", "RATE", "LEFT", ""]);
    for budget in limits {
        let left = format!("{} of {}", grouped(budget.remaining), grouped(budget.capacity));
        let shadow = if budget.shadow { ", shadow" } else { "" };
        table.row([budget.rule.clone(), format!("{}{shadow}", budget.rate), left, outlook(budget)]);
    }
    format!("{client} is on {plan}.\n\n{table}")
}

fn outlook(budget: &Budget) -> String {
    let wait = print::wait(budget.reset_in_ms);
    match budget {
        Budget { spent: true, .. } => format!("spent; room in {wait}"),
        Budget { remaining, capacity, reset_in_ms: 1.., .. } if remaining < capacity => {
            format!("more in {wait}")
        }
        _ => String::new(),
    }
}
