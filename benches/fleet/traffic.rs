//! Clients that send on a schedule, and what they were told.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use rig::{Client, promises};
use weir::clock::{self, Time};

use crate::deployment::at_low_priority;

/// One request in a client's plan.
pub struct Request {
    /// In seconds from the start.
    pub due: f64,
    pub gateway: usize,
    pub cost: u64,
    /// Its path is `/cost/COST/ROUTE`, so that requests of one cost can meet different limits.
    pub route: usize,
}

/// Which gateways a client's requests go to.
#[derive(Clone, Copy, Debug)]
pub enum Spread {
    /// So many gateways, in turn.
    Over(usize),
    /// One gateway, and every few seconds the next.
    Moving,
}

/// `rate` requests a second, evenly, for `seconds`.
pub fn steady(rate: f64, seconds: Range<f64>, spread: Spread) -> Vec<Request> {
    let request = |number: usize| {
        let due = seconds.start + number as f64 / rate;
        let gateway = match spread {
            Spread::Over(gateways) => number % gateways,
            Spread::Moving => (due / 3.0) as usize,
        };
        Request { due, gateway, cost: 1, route: 0 }
    };
    (0..((seconds.end - seconds.start) * rate) as usize).map(request).collect()
}

/// The same requests, held back and sent together every `pause` seconds.
pub fn in_bursts(pause: f64, mut plan: Vec<Request>) -> Vec<Request> {
    plan.iter_mut().for_each(|request| request.due -= request.due % pause);
    plan
}

pub fn costing(cost: u64, mut plan: Vec<Request>) -> Vec<Request> {
    plan.iter_mut().for_each(|request| request.cost = cost);
    plan
}

#[derive(Clone, Copy)]
pub struct Answer {
    pub sent: Time,
    pub took: Duration,
    pub status: u16,
    pub cost: u64,
}

impl Answer {
    /// When it was decided, as nearly as a client can tell.
    pub fn at(&self) -> Time {
        self.sent + self.took / 2
    }
}

/// One key's traffic.
pub struct KeyLoad {
    pub key: String,
    pub plan: Vec<Request>,
    /// How many of its requests may be under way at once.
    pub parallel: usize,
}

/// Sends every key's load at once, with `meanwhile` running beside them from the same start.
/// Returns each load's answers in order of time.
pub fn send(
    gateways: &[SocketAddr],
    loads: &[KeyLoad],
    meanwhile: impl FnOnce(Time),
) -> Vec<Vec<Answer>> {
    let start = clock::now() + Duration::from_millis(300);
    std::thread::scope(|scope| {
        let senders = loads.iter().enumerate().map(|(index, load)| {
            // Keys that use few gateways use different ones, and their bursts do not coincide.
            let start =
                start + Duration::from_secs(1).mul_f64(index as f64 / loads.len() as f64) / 4;
            let sender = move |first| {
                let plan = load.plan.iter().skip(first).step_by(load.parallel);
                scope.spawn(move || {
                    send_plan(plan, &load.key, start, |at| gateways[(at + index) % gateways.len()])
                })
            };
            (0..load.parallel).map(sender).collect::<Vec<_>>()
        });
        let senders: Vec<_> = at_low_priority(|| senders.collect());
        meanwhile(start);
        let answers = senders.into_iter().map(|senders| {
            let mut answers: Vec<_> =
                senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect();
            answers.sort_by_key(Answer::at);
            answers
        });
        answers.collect()
    })
}

fn send_plan<'a>(
    plan: impl Iterator<Item = &'a Request>,
    key: &str,
    start: Time,
    address: impl Fn(usize) -> SocketAddr,
) -> Vec<Answer> {
    let mut clients = HashMap::new();
    let ask = |&Request { due, gateway, cost, route }| {
        sleep_until(start, due);
        let address = address(gateway);
        let client = clients.entry(address).or_insert_with(|| Client::connect(address).key(key));
        let sent = clock::now();
        let status = client.get(&format!("/cost/{cost}/{route}")).status;
        Answer { sent, took: clock::now().since(sent), status, cost }
    };
    plan.map(ask).collect()
}

pub fn sleep_until(start: Time, seconds: f64) {
    std::thread::sleep((start + Duration::from_secs_f64(seconds)).since(clock::now()));
}

pub fn admitted(answers: &[Answer]) -> u64 {
    answers.iter().filter(|answer| answer.status == 200).map(|answer| answer.cost).sum()
}

pub fn refused(answers: &[Answer]) -> usize {
    answers.iter().filter(|answer| answer.status == 429).count()
}

/// Answers that were neither a pass nor a refusal.
pub fn errors(answers: &[Answer]) -> usize {
    answers.iter().filter(|answer| !matches!(answer.status, 200 | 429)).count()
}

/// The most that was admitted in any span of `period`.
pub fn peak(answers: &[Answer], period: Duration) -> u64 {
    let passed = answers.iter().filter(|answer| answer.status == 200);
    promises::peak(&Vec::from_iter(passed.map(|answer| (answer.at(), answer.cost))), period)
}

/// Requests a second, as sent.
pub fn rate(answers: &[Answer]) -> f64 {
    answers.len() as f64 / answers[answers.len() - 1].at().since(answers[0].sent).as_secs_f64()
}
