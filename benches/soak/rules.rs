//! The rules, which use every way of counting at once.

use std::time::Duration;

/// Of every limit but the monthly ones.
pub const PERIOD: Duration = Duration::from_secs(10);

pub struct Plan {
    pub name: &'static str,
    pub algorithm: &'static str,
    /// Units in a `PERIOD`.
    pub limit: u64,
    /// Units in a month.
    pub quota: u64,
}

impl Plan {
    const fn of(algorithm: &'static str) -> Self {
        Self { name: algorithm, algorithm, limit: 100, quota: 10_000_000 }
    }
}

/// A plan for each algorithm.
pub static ORDINARY: [Plan; 6] = [
    Plan::of("rolling_window"),
    Plan::of("gcra"),
    Plan::of("leaky_bucket"),
    Plan::of("fixed_window"),
    Plan::of("sliding_window"),
    Plan::of("sliding_log"),
];

/// Large enough for a tally, and flooded by a hot client.
pub static LARGE: Plan = Plan { name: "large", limit: 500, ..Plan::of("rolling_window") };

/// More than its clients ask for, so that they meet only the limits of their teams and routes.
pub static AMPLE: Plan = Plan { name: "ample", limit: 5000, ..Plan::of("gcra") };

/// Its month is spent early in a run.
pub static TRIAL: Plan = Plan { name: "trial", quota: 400, ..Plan::of("rolling_window") };

/// The plans whose clients ask for more than they may have.
pub fn flooded_plans() -> impl Iterator<Item = &'static Plan> {
    ORDINARY.iter().chain([&LARGE, &TRIAL])
}

/// Units in a `PERIOD` for a team of clients: a second subject, usually on another shard.
pub const TEAM_LIMIT: u64 = 1400;
/// Failed logins in a `PERIOD` for a team.
pub const FAILED_LOGINS: u64 = 12;
/// Searches in a `PERIOD` for a client, refused ones included.
pub const SEARCHES: u64 = 40;
/// Exports in flight for a client.
pub const EXPORTS: u64 = 3;

pub const SEARCH_COST: u64 = 5;
/// The most that the upstream reports for `/report`, and so the most that any request costs.
pub const LARGEST_COST: u64 = 10;

/// `edition` changes what a reload can change without starting any count again.
pub fn text(edition: u64) -> String {
    let seconds = PERIOD.as_secs();
    let mut text = format!(
        "plans.default.limits.short = '0/minute'

         [limits]
         everyone = {{ rate = '{everyone}/minute', per = 'all' }}
         team = {{ rate = '{TEAM_LIMIT}/{seconds}s', per = 'header:X-Team' }}

         [routes]
         api = {{ path = '/', refund = [304, '5xx'] }}
         edition{edition} = {{ path = '/edition/{edition}' }}
         report = {{ path = '/report', cost = 2, cost_header = 'X-Cost' }}
         export = {{ path = '/export', limits.exports.concurrent = {EXPORTS} }}

         [routes.search]
         path = '/search'
         cost = {SEARCH_COST}
         limits.searches = {{ rate = '{SEARCHES}/{seconds}s', count_refused = true }}

         [routes.login]
         path = '/login'
         limits.failures = {{ rate = '{FAILED_LOGINS}/{seconds}s', per = 'header:X-Team', count_only = [401] }}
        ",
        everyone = 1_000_000 + edition,
    );
    for Plan { name, algorithm, limit, quota } in flooded_plans().chain([&AMPLE]) {
        let quota = if *name == TRIAL.name { *quota } else { quota + edition };
        text += &format!(
            "[plans.{name}.limits]
             short = {{ rate = '{limit}/{seconds}s', algorithm = '{algorithm}' }}
             month = '{quota}/month'
             proposed = {{ rate = '50/{seconds}s', shadow = true }}
            "
        );
    }
    for client in crate::traffic::clients() {
        let (name, plan) = (client.name(), client.plan.name);
        text += &format!("[customers.{name}]\nplan = '{plan}'\nkeys = ['key-of-{name}']\n");
    }
    text
}
