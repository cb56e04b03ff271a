//! What the check, and a reload, add to a request's time at a steady 1,000 a second.

use std::fs::OpenOptions;
use std::io::Write;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use super::contestants::Weir;
use super::cost::{Decisions, WARM_UP_SECONDS};
use super::paced::{self, Connection};
use super::report::{self, row};
use super::rules::Rules;
use super::schedule::{Run, Schedule};
use crate::cores::Cores;
use crate::figures::{grouped, median, quantile};

const RATE: u32 = 1000;
const TARGET: Latency = Latency { median_ms: 0.1, p99_ms: 0.5 };

struct Latency {
    median_ms: f64,
    p99_ms: f64,
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "median {:.3} ms, p99 {:.3} ms", self.median_ms, self.p99_ms)
    }
}

pub fn run(schedule: &Schedule, weir: &Weir) {
    let entries = [
        ("no limits", (&weir.with_rules(Rules::NO_LIMITS), false)),
        ("checked in Redis", (weir, false)),
        ("while a million keys reload", (weir, true)),
    ];
    let seconds = schedule.seconds;
    let results = schedule
        .run(&entries, |&(weir, reloads)| Cores::LOAD.run(|| measure(weir, seconds, reloads)));
    let medians = Vec::from_iter(results.iter().map(|runs| Latency {
        median_ms: median(runs.iter().map(|run| run.median_ms)),
        p99_ms: median(runs.iter().map(|run| run.p99_ms)),
    }));

    let rows = entries.iter().zip(&medians).map(|((name, _), latency)| {
        row(name, [latency.median_ms, latency.p99_ms].map(|ms| format!("{ms:.3}")))
    });
    let added = |figure: fn(&Latency) -> f64| {
        let (ms, most) = (figure(&medians[1]) - figure(&medians[0]), figure(&TARGET));
        format!("{ms:.3} {}", schedule.targets.judge("latency", most, ms <= most))
    };
    report::table(
        &format!("Milliseconds per request at {} a second", grouped(RATE.into())),
        row("", ["Median", "p99"]),
        rows.chain([row("added by the check", [added(|it| it.median_ms), added(|it| it.p99_ms)])]),
    );
}

fn measure(weir: &Weir, seconds: u32, reloads: bool) -> Run<Latency> {
    let running = weir.start();
    let gateway = running.proxy.weir().unwrap();
    let mut connection = Connection::open(gateway.address);
    send_steadily(&mut connection, WARM_UP_SECONDS)?;

    let decided = Decisions::so_far(gateway);
    if reloads {
        let mut keys = OpenOptions::new().append(true).open(gateway.path("keys.csv")).unwrap();
        keys.write_all(b"new-key,new-customer,default\n").unwrap();
    }
    let waits = send_steadily(&mut connection, seconds)?;
    if reloads && gateway.metrics().count("weir_rules_reloads_total", &[("result", "ok")]) != 1 {
        return Err("the reload outlasted the run".into());
    }
    if running.limits {
        decided.fallback_share_since(gateway)?;
    }
    Ok(Latency { median_ms: median(waits.clone()), p99_ms: quantile(0.99, waits) })
}

/// Milliseconds per request. One that its predecessor held up counts from when it was due.
fn send_steadily(connection: &mut Connection, seconds: u32) -> Run<Vec<f64>> {
    let (began, mut random) = (Instant::now(), fastrand::Rng::new());
    let timed = |index: u32| {
        let request = paced::request(&mut random);
        let mut start = began + Duration::from_secs(index.into()) / RATE;
        if let Some(early) = start.checked_duration_since(Instant::now()) {
            thread::sleep(early);
            start = Instant::now();
        }
        connection.exchange(&request)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    (0..RATE * seconds).map(timed).collect()
}
