//! The promises, each judged against the upstream's record.

use std::collections::BTreeMap;
use std::time::Duration;

use rig::promises::{self, Drift, Row, percent};
use rig::{Fleet, wait_for};

use crate::gateways::Departed;
use crate::record::{EXPORT_TIME, Request, Route, Served};
use crate::rules::{
    self, EXPORTS, FAILED_LOGINS, LARGEST_COST, PERIOD, Plan, SEARCHES, TEAM_LIMIT, TRIAL,
};
use crate::traffic::{Answer, Answers, Client};

pub struct Run {
    pub clients: Vec<Client>,
    /// In order of time.
    pub served: Vec<Served>,
    pub answers: Answers,
    /// Their names, sorted.
    pub faults: Vec<&'static str>,
    pub fleet: Fleet,
    pub departed: Vec<Departed>,
}

/// The most that may pass in a period when a shard fails: one and a half times the limit, rounded
/// up to a whole request of `largest_cost`. Two algorithms pass a second limit at a window's edge.
fn bound(limit: u64, algorithm: &str, largest_cost: u64) -> u64 {
    let worst_case =
        if matches!(algorithm, "fixed_window" | "sliding_window") { 2 * limit } else { limit };
    worst_case + limit.div_ceil(2) + (largest_cost - 1)
}

impl Run {
    pub fn rows(&self) -> Vec<Row> {
        self.fleet.wait_until_settled();
        // First, before a lease can end and hide a leak.
        let slots = self.slots_row();
        let mut rows = vec![self.coverage_row(), self.failures_row(), self.drift_row()];
        rows.extend(self.limit_rows());
        rows.push(slots);
        rows
    }

    /// A counter, over every gateway that ran.
    fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        let departed = self.departed.iter().map(|gateway| gateway.metrics.count(name, labels));
        self.fleet.count(name, labels) + departed.sum::<u64>()
    }

    fn charged(&self, client: &Client, limit: &str) -> u64 {
        wait_for("Redis answers", || self.fleet.gateways[0].charged(&client.name(), limit))
    }

    fn coverage_row(&self) -> Row {
        let faults =
            self.faults.chunk_by(PartialEq::eq).map(|same| format!("{} x {}", same.len(), same[0]));
        let mut paths = Vec::from(
            ["redis", "tally", "cache", "stand_in"]
                .map(|source| (source, self.count("weir_decisions_total", &[("source", source)]))),
        );
        paths.push(("shadow refusals", self.count("weir_shadow_refusals_total", &[])));
        paths.push(("reloads", self.count("weir_rules_reloads_total", &[("result", "ok")])));
        let counts = paths.iter().map(|(name, count)| format!("{name} {count}"));
        Row {
            case: Vec::from_iter(faults).join(", "),
            promise: "the run takes each of these paths",
            measured: format!(
                "{}; and {} decisions by the local share",
                Vec::from_iter(counts).join(", "),
                self.count("weir_decisions_total", &[("source", "fallback")])
            ),
            holds: paths.iter().all(|(_, count)| *count > 0),
        }
    }

    fn failures_row(&self) -> Row {
        let [served, refused] = [Answer::Served, Answer::Refused]
            .map(|answer| self.answers.get(&answer).copied().unwrap_or(0));
        let failures =
            Vec::from_iter(self.answers.iter().filter_map(|(answer, count)| match answer {
                Answer::Failed(how) => Some(format!("{count} x {how}")),
                _ => None,
            }));
        let received = self.served.len() as u64;
        Row {
            case: format!(
                "{} requests of {} clients",
                self.answers.values().sum::<u64>(),
                self.clients.len()
            ),
            promise: "each is served once or refused: no 5xx of the gateway's own, and no broken connection",
            measured: format!(
                "{served} served, {received} received by the upstream, {refused} refused; failed: {}",
                if failures.is_empty() { "none".into() } else { failures.join(", ") }
            ),
            holds: failures.is_empty() && served == received,
        }
    }

    fn drift_row(&self) -> Row {
        let mut due = vec![0; self.clients.len()];
        self.served.iter().for_each(|Served { request, .. }| due[request.client] += request.due());
        let mut drift = Drift::default();
        for (client, due) in self.clients.iter().zip(due) {
            // An overdrawn quota reads as spent, and no more.
            let (due, charged) = (due.min(client.plan.quota), self.charged(client, "month"));
            if charged != due {
                eprintln!(
                    "  {} on {}: {due} served, {charged} charged",
                    client.name(),
                    client.plan.name
                );
            }
            drift.add(due, charged);
        }
        let [timeouts, broken] = ["timeout", "connection"]
            .map(|cause| self.count("weir_redis_failures_total", &[("cause", cause)]));
        let lost_debts = self.departed.iter().filter(|gateway| gateway.lost_debts).count();
        let larger = drift.overcharged.max(drift.undercharged);
        Row {
            case: "Each client's monthly count in Redis, at the end".into(),
            promise: "what was served, apart from one request's cost for each call that timed out; \
                      at most 3% in each direction",
            measured: format!(
                "{drift}; {timeouts} calls and probes timed out, and {broken} lost their connection; \
                 {lost_debts} gateways stopped with debts"
            ),
            holds: drift.overcharged + drift.undercharged <= timeouts * LARGEST_COST
                && percent(larger, drift.served) <= 3.0,
        }
    }

    /// The most that any one subject was served in a `period`. `charge` gives the subject of a
    /// request and what it counts for, if the limit covers it.
    fn peak(
        &self,
        period: Duration,
        charge: impl Fn(&Client, &Request) -> Option<(usize, u64)>,
    ) -> u64 {
        let mut subjects = BTreeMap::<_, Vec<_>>::new();
        for Served { at, request } in &self.served {
            if let Some((subject, amount)) = charge(&self.clients[request.client], request) {
                subjects.entry(subject).or_default().push((*at, amount));
            }
        }
        subjects.values().map(|amounts| promises::peak(amounts, period)).max().unwrap_or(0)
    }

    fn limit_rows(&self) -> Vec<Row> {
        let seconds = PERIOD.as_secs();
        let row = |case: String, peak: u64, bound: u64| Row {
            case,
            promise: "at most half the limit over, rounded up to a whole request",
            measured: format!("{peak}, where {bound} may pass"),
            // A limit that nothing met has not been tested.
            holds: (1..=bound).contains(&peak),
        };
        let on_plan = |plan: &Plan, period| {
            self.peak(period, |client, request| {
                (client.plan.name == plan.name).then_some((client.number, request.due()))
            })
        };
        let on_route = |route, period| {
            self.peak(period, |client, request| {
                (request.route == route && request.due() > 0).then_some((client.number, 1))
            })
        };
        let window = |limit, largest_cost| bound(limit, "rolling_window", largest_cost);

        let mut rows = Vec::from_iter(rules::flooded_plans().map(
            |plan @ Plan { name, algorithm, limit, .. }| {
                let case = format!("The worst {seconds} s on the plan {name}, of {limit}");
                row(case, on_plan(plan, PERIOD), bound(*limit, algorithm, LARGEST_COST))
            },
        ));
        rows.extend([
            row(
                format!("A monthly quota of {} that is spent", TRIAL.quota),
                on_plan(&TRIAL, Duration::from_secs(31 * 86_400)),
                window(TRIAL.quota, LARGEST_COST),
            ),
            row(
                format!("A team's worst {seconds} s, of {TEAM_LIMIT}"),
                self.peak(PERIOD, |client, request| Some((client.team(), request.due()))),
                window(TEAM_LIMIT, LARGEST_COST),
            ),
            row(
                format!("A team's failed logins in {seconds} s, of {FAILED_LOGINS}"),
                self.peak(PERIOD, |client, request| {
                    (request.status == 401).then_some((client.team(), 1))
                }),
                window(FAILED_LOGINS, 1),
            ),
            row(
                format!("A client's searches in {seconds} s, of {SEARCHES} with refusals counted"),
                on_route(Route::Search, PERIOD),
                window(SEARCHES, 1),
            ),
            // Exports that arrive within the time that one takes are all in flight together.
            row(
                format!("A client's exports in flight, of {EXPORTS}"),
                on_route(Route::Export, EXPORT_TIME),
                window(EXPORTS, 1),
            ),
        ]);
        rows
    }

    fn slots_row(&self) -> Row {
        let held: u64 = self.clients.iter().map(|client| self.charged(client, "exports")).sum();
        Row {
            case: "Concurrency slots, once no request is in flight".into(),
            promise: "none is held",
            measured: format!("{held} held"),
            holds: held == 0,
        }
    }
}
