//! Two regions 150 ms apart, each with five gateways and a Redis of its own.

pub mod cost;
pub mod faults;

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use rig::promises::{Row, percent};
use rig::{Fleet, RedisServer, Relay, Server, eventually};
use weir::algorithm::Algorithm::{Gcra, RollingWindow};
use weir::algorithm::Quota;

use crate::limit::{self, describe, per_minute, per_second};
use crate::traffic::{self, Answer, KeyLoad, Request, Spread, steady};

const ROUND_TRIP: Duration = Duration::from_millis(150);
const IN_EACH: usize = 5;
/// The limit of 1,000 a minute, in requests a second.
const RATE: f64 = 1000.0 / 60.0;
/// The key of a client whose limit is counted per region.
const LOCAL: &str = "local";

struct Site {
    fleet: Fleet,
    redis: RedisServer,
    /// To the other region's Redis.
    outward: Relay,
}

struct Regions {
    eu: Site,
    us: Site,
    _upstream: Server,
}

impl Regions {
    /// With a customer for each client. Any other key has 1,000 a second.
    fn start(clients: &[Client]) -> Self {
        let quotas = clients.iter().map(|client| client.quota);
        let rules = limit::rules(per_second(RollingWindow, 1000), quotas)
            + &format!(
                "customers.local = {{ keys = ['{LOCAL}'], \
                 limits.only = {{ rate = '1000/minute', per_region = true }} }}"
            );
        let (upstream, [eu, us]) = (Server::backend(), [(); 2].map(|()| RedisServer::start()));
        let [to_us, to_eu] = [&us, &eu].map(|redis| Relay::to(redis.address()));
        let sites = [(eu, to_us, ["eu", "us"]), (us, to_eu, ["us", "eu"])];
        let [eu, us] = sites.map(|(redis, outward, names)| {
            outward.delay(ROUND_TRIP);
            let settings =
                redis_settings(&[redis.url()]) + &region_settings(names, &outward.redis_url());
            let fleet = Fleet::start(IN_EACH, &rules, upstream.address, &settings);
            wait_for_link(&fleet);
            Site { fleet, redis, outward }
        });
        Self { eu, us, _upstream: upstream }
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        [self.eu.fleet.addresses(), self.us.fleet.addresses()].concat()
    }
}

/// `WEIR_REDIS_TIMEOUT` is for a machine too busy to keep the default.
fn redis_settings(urls: &[String]) -> String {
    format!("redis = {{ urls = {urls:?}, timeout = '${{WEIR_REDIS_TIMEOUT:-5ms}}' }}\n")
}

fn region_settings([name, peer]: [&str; 2], url: &str) -> String {
    format!("region = {{ name = '{name}', peers.{peer}.urls = ['{url}'] }}\n")
}

fn wait_for_link(fleet: &Fleet) {
    fleet.wait_for_redis();
    eventually("every link is up", || {
        fleet.count("weir_region_link", &[("state", "up")]) == fleet.gateways.len() as u64
    });
}

/// A span of seconds, requests a second, and the part of them that goes to `eu`.
type Phase = (Range<f64>, f64, f64);

struct Client {
    quota: Quota,
    how: String,
    phases: Vec<Phase>,
}

impl Client {
    fn new(quota: Quota, how: &str, phases: impl Into<Vec<Phase>>) -> Self {
        Self { quota, how: format!("{}, {how}", describe(&quota)), phases: phases.into() }
    }

    /// One for a bare rate, and one for `gcra`.
    fn pair(how: &str, phases: &[Phase]) -> [Self; 2] {
        [RollingWindow, Gcra].map(|algorithm| Self::new(per_minute(algorithm, 1000), how, phases))
    }

    fn load(&self, index: usize) -> KeyLoad {
        let requests = self.phases.iter().flat_map(|(seconds, rate, part)| {
            let plan = steady(*rate, seconds.clone(), Spread::Over(IN_EACH));
            plan.into_iter().enumerate().map(move |(number, request)| {
                let to_eu = |requests: usize| (requests as f64 * part) as usize;
                let first = if to_eu(number + 1) > to_eu(number) { 0 } else { IN_EACH };
                // `send` adds the load's index to each gateway's number. With this the sum is a
                // multiple of the number of gateways, so the request stays in its region.
                Request { gateway: first + request.gateway + index * (2 * IN_EACH - 1), ..request }
            })
        });
        let is_fast = self.phases.iter().any(|(_, rate, _)| *rate > 500.0);
        KeyLoad {
            key: limit::key(index),
            plan: requests.collect(),
            parallel: if is_fast { 7 } else { 1 },
        }
    }

    fn peak(&self, answers: &[Answer]) -> u64 {
        traffic::peak(answers, self.quota.period().duration())
    }
}

fn loads(clients: &[Client]) -> Vec<KeyLoad> {
    clients.iter().enumerate().map(|(index, client)| client.load(index)).collect()
}

/// The most that `measure` gives for any client, and for which.
fn worst<'a>(
    clients: &'a [Client],
    answers: &[Vec<Answer>],
    measure: impl Fn(&Client, &[Answer]) -> f64,
) -> (f64, &'a str) {
    let all = clients.iter().zip(answers).map(|(it, answers)| (measure(it, answers), &*it.how));
    let all = all.inspect(|(value, how)| eprintln!("  {how}: {value:.2}"));
    all.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

fn flood_row(case: &str, clients: &[Client], answers: &[Vec<Answer>]) -> Row {
    let (over, how) = worst(clients, answers, |client, answers| {
        percent(client.peak(answers), client.quota.worst_case()) - 100.0
    });
    let errors = traffic::errors(&answers.concat());
    Row {
        case: case.into(),
        promise: "at most 25% over the worst case; no 5xx",
        measured: format!("{over:+.1}% ({how}); {errors} 5xx"),
        // A flood that the limit never stopped shows nothing.
        holds: over <= 25.0 && errors == 0 && answers.iter().all(|one| traffic::refused(one) > 0),
    }
}

fn never_refused_row(case: &str, answers: &[Vec<Answer>]) -> Row {
    let answers = answers.concat();
    Row {
        case: case.into(),
        promise: "never refused",
        measured: format!("{} of {} refused", traffic::refused(&answers), answers.len()),
        holds: answers.iter().all(|answer| answer.status == 200),
    }
}

pub fn connected() -> Vec<Row> {
    const END: f64 = 100.0;
    let (paced, twice) = (0.9 * RATE, 2.0 * RATE);
    let moving = [(0.0..30.0, paced, 1.0), (30.0..65.0, paced, 0.0), (65.0..END, paced, 1.0)];
    let pairs = [
        Client::pair("split 50/50", &[(0.0..END, paced, 0.5)]),
        Client::pair("split 95/5", &[(0.0..END, paced, 0.95)]),
        Client::pair("moving", &moving),
        Client::pair("twice the rate, 50/50", &[(0.0..END, twice, 0.5)]),
        Client::pair("twice the rate, 95/5", &[(0.0..END, twice, 0.95)]),
        Client::pair("flood", &[(0.0..END, 200.0, 0.5)]),
    ];
    let mut clients: Vec<_> = pairs.into_iter().flatten().collect();
    clients.push(Client::new(
        per_second(RollingWindow, 1000),
        "flood",
        [(10.0..20.0, 2000.0, 0.5)],
    ));
    let (steady, doubled, floods) = (0..6, 6..10, 10..clients.len());

    let (regions, mut loads) = (Regions::start(&clients), loads(&clients));
    loads.push(KeyLoad { key: LOCAL.into(), ..clients[0].load(clients.len()) });
    let answers = traffic::send(&regions.addresses(), &loads, |_| {});

    let (seconds, how) = worst(&clients[doubled.clone()], &answers[doubled], |client, answers| {
        (client.peak(answers) as f64 - client.quota.worst_case() as f64) / twice
    });
    let [shared, local] = [&answers[0], &answers[clients.len()]].map(|answers| latency(answers));
    vec![
        never_refused_row("Two regions; paced at 90%: 50/50, 95/5, or moving", &answers[steady]),
        Row {
            case: "Two regions; a client at twice its rate".into(),
            promise: "at most 1.5 s of its traffic over the worst case",
            measured: format!("{seconds:.2} s ({how})"),
            holds: seconds <= 1.5,
        },
        flood_row("Two regions; a flood on both", &clients[floods.clone()], &answers[floods]),
        Row {
            case: "Two regions 150 ms apart; a shared limit against one counted per region".into(),
            promise: "request latency unchanged",
            measured: format!(
                "median {:.2} against {:.2} ms; p99 {:.1} against {:.1} ms",
                shared[0], local[0], shared[1], local[1]
            ),
            holds: shared[0] <= local[0] + 0.5 && shared[1] <= 2.0 * local[1] + 1.0,
        },
    ]
}

/// The median and the 99th percentile, in milliseconds.
fn latency(answers: &[Answer]) -> [f64; 2] {
    let mut times: Vec<_> = answers.iter().map(|answer| answer.took).collect();
    times.sort();
    [50, 99].map(|rank| times[times.len() * rank / 100].as_secs_f64() * 1000.0)
}
