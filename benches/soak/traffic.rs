//! The clients: hot and cold, within their limits and far over them. About 350 requests a second.

use std::collections::{BTreeMap, HashMap};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::gateways::{GATEWAYS, Gateways};
use crate::record::{MARK, Request, Route};
use crate::rules::{AMPLE, EXPORTS, LARGE, LARGEST_COST, ORDINARY, Plan, SEARCH_COST, TRIAL};

const TEAMS: usize = 4;

pub struct Client {
    pub number: usize,
    pub plan: &'static Plan,
    habit: Habit,
}

#[derive(Clone, Copy, PartialEq)]
enum Habit {
    /// Each request goes to any gateway.
    Spread { rate: f64 },
    /// Stays on a gateway for about a second, fast enough to be tallied there.
    Hot,
    /// Asks for exports on twice as many connections as it may.
    Exporter,
}

impl Client {
    pub fn name(&self) -> String {
        format!("client{}", self.number)
    }

    /// The hot clients are a team of their own, which floods its limit and starves no one else.
    pub fn team(&self) -> usize {
        if self.habit == Habit::Hot { TEAMS } else { self.number % TEAMS }
    }

    fn next_request(&self, rng: &mut Rng) -> Request {
        let (route, status, cost) = match rng.u8(..100) {
            _ if self.habit == Habit::Exporter => (Route::Export, 200, 1),
            0..50 => (Route::Read, 200, 1),
            50..55 => (Route::Read, 304, 1),
            55..60 => (Route::Read, 500, 1),
            60..68 => (Route::Search, 200, SEARCH_COST),
            68..70 => (Route::Search, 500, SEARCH_COST),
            70..93 => (Route::Report, 200, rng.u64(..=LARGEST_COST)),
            93..96 => (Route::Login, 200, 1),
            _ => (Route::Login, 401, 1),
        };
        Request { route, client: self.number, status, cost }
    }

    /// One request at a time until `end`.
    fn send(&self, gateways: &Gateways, end: Instant, mut rng: Rng) -> Answers {
        let (rate, moves_one_in) = match self.habit {
            Habit::Spread { rate } => (rate, 1),
            Habit::Hot => (100.0, 100),
            Habit::Exporter => (4.0, 1),
        };
        let (mut connections, mut answers, mut place) = (HashMap::new(), Answers::new(), 0);
        loop {
            thread::sleep(Duration::from_secs_f64(2.0 * rng.f64() / rate));
            if Instant::now() >= end {
                return answers;
            }
            if rng.u32(..moves_one_in) == 0 {
                place = rng.usize(..GATEWAYS);
            }
            let address = gateways.address(place);
            let connect = || {
                let client = rig::Client::connect(address).key(&format!("key-of-{}", self.name()));
                (address, client.header("X-Team", &self.team().to_string()))
            };
            let connection = connections.entry(place).or_insert_with(connect);
            if connection.0 != address {
                *connection = connect();
            }
            let answer =
                match connection.1.request("GET", &self.next_request(&mut rng).target(), b"") {
                    Ok(response) if response.header(MARK).is_some() => Answer::Served,
                    Ok(response) if response.status == 429 => Answer::Refused,
                    Ok(response) => {
                        Answer::Failed(format!("{} {}", response.status, response.json()["code"]))
                    }
                    Err(error) => {
                        connections.remove(&place);
                        Answer::Failed(error.kind().to_string())
                    }
                };
            *answers.entry(answer).or_default() += 1;
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    Served,
    Refused,
    /// Any other answer of the gateway's own, or none.
    Failed(String),
}

/// How often each was given.
pub type Answers = BTreeMap<Answer, u64>;

pub fn clients() -> Vec<Client> {
    let mut kinds = Vec::new();
    for plan in &ORDINARY {
        kinds.push((plan, Habit::Spread { rate: 10.0 }));
        kinds.extend([(plan, Habit::Spread { rate: 1.0 }); 10]);
    }
    kinds.extend([(&LARGE, Habit::Hot), (&AMPLE, Habit::Hot)]);
    kinds.extend([(&TRIAL, Habit::Spread { rate: 5.0 }); 2]);
    kinds.extend([(&AMPLE, Habit::Exporter); 2]);
    let client = |(number, (plan, habit))| Client { number, plan, habit };
    kinds.into_iter().enumerate().map(client).collect()
}

/// Runs every client until `end`.
pub fn send(clients: &[Client], gateways: &Gateways, end: Instant, mut rng: Rng) -> Answers {
    thread::scope(|scope| {
        let mut senders = Vec::new();
        for client in clients {
            let connections = if client.habit == Habit::Exporter { 2 * EXPORTS } else { 1 };
            for _ in 0..connections {
                let rng = rng.fork();
                senders.push(scope.spawn(move || client.send(gateways, end, rng)));
            }
        }
        let mut all = Answers::new();
        for (answer, count) in senders.into_iter().flat_map(|sender| sender.join().unwrap()) {
            *all.entry(answer).or_default() += count;
        }
        all
    })
}
