//! What a check costs a shard that fifty gateways keep busy, beside a PING.
//!
//! Fifty gateways do not fit on one core, so one gateway's call is recorded and then repeated.

use std::io::{BufRead, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{fmt, str};

use rig::{Client, PATIENCE, RedisServer};

use super::contestants::{Store, Weir};
use super::cost::WARM_UP_SECONDS;
use super::report::{self, row};
use super::rules::Rules;
use super::schedule::{Run, Schedule};
use crate::cores::Cores;
use crate::figures::{grouped, median};

const CONNECTIONS: usize = 50;
const SUBJECTS: u32 = 1_000_000;
/// What precedes the subject in a counter's key: see docs/storage.md.
const KEY_START: &[u8] = b"w1{";
/// The plans: a name, whether it has a monthly quota, and the most PINGs that a check may cost.
const PLANS: [(&str, bool, f64); 2] = [("one limit", false, 1.7), ("two limits", true, 2.0)];
/// Calls a second on each of five shards, at 200,000 requests a second.
const SHARD_RATE: f64 = 40_000.0;
const MOST_SHARD_LOAD: f64 = 0.7;

struct CallCost {
    us: f64,
    per_second: f64,
}

impl fmt::Display for CallCost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.1} µs of Redis", self.us)
    }
}

pub fn run(schedule: &Schedule, builds: &[(&str, Weir)]) {
    let (mut entries, mut targets) = (vec![("PING".to_owned(), None)], vec![(None, None)]);
    for (plan, has_quota, most_pings) in PLANS {
        for (at, (build, weir)) in builds.iter().enumerate() {
            // One key is enough to record a call, and a short key file loads at once.
            let rules = Rules { has_quota, ordinary_keys: 1, ..weir.rules };
            let weir = Weir { rules, store: Store::PersistentShard, ..weir.clone() };
            entries.push((format!("{plan}, {build}"), Some(weir)));
            let is_judged = at == 0;
            let most_load = (is_judged && has_quota).then_some(MOST_SHARD_LOAD);
            targets.push((is_judged.then_some(most_pings), most_load));
        }
    }
    let results = schedule.run(&entries, |weir| measure(weir.as_ref(), schedule.seconds));

    let median_us = |runs: &[CallCost]| median(runs.iter().map(|run| run.us));
    let rows = entries.iter().zip(&results).zip(targets).map(|(((name, _), runs), targets)| {
        let (us, per_second) = (median_us(runs), median(runs.iter().map(|run| run.per_second)));
        let cells = [
            format!("{us:.1}"),
            grouped(per_second as u64),
            format!("{:.0}%", us * per_second / 1e4),
            schedule.targets.at_most(
                &format!("PINGs with {name}"),
                us / median_us(&results[0]),
                targets.0,
            ),
            schedule.targets.at_most("a shard's load", us * SHARD_RATE / 1e6, targets.1),
        ];
        row(name, cells)
    });
    let columns =
        ["CPU µs", "Calls/s", "Busy", "PINGs", "Cores on each of five shards, at 200,000/s"];
    let title = format!("A persistent shard, per call from {CONNECTIONS} connections");
    report::table(&title, row("", columns), rows);
}

/// Measures this Weir's check, or else a PING.
fn measure(weir: Option<&Weir>, seconds: u32) -> Run<CallCost> {
    let (redis, mut call) = match weir {
        Some(weir) => record(weir)?,
        None => {
            let shard = Cores::GATEWAY.run(|| Store::PersistentShard.start()).remove(0);
            (shard, Call::new(&[b"PING".into()]))
        }
    };
    let connect = |_| TcpStream::connect(redis.address()).unwrap();
    let mut connections = Vec::from_iter((0..CONNECTIONS).map(connect));
    let mut repeat = |seconds| Cores::LOAD.run(|| repeat(&mut call, &mut connections, seconds));
    let writes = || redis.info_sum("persistence", &["rdb_changes_since_last_save"]);
    repeat(WARM_UP_SECONDS)?;

    let (written, used) = (writes(), redis.cpu_seconds());
    let calls = f64::from(repeat(seconds)?);
    let (used, written) = (redis.cpu_seconds() - used, writes() - written);
    if weir.is_some() && written < calls {
        return Err(format!("{calls} calls made {written} writes"));
    }
    Ok(CallCost { us: used * 1e6 / calls, per_second: calls / f64::from(seconds) })
}

/// The command that a gateway sends for one request, and the shard, which now has its script.
fn record(weir: &Weir) -> Run<(RedisServer, Call)> {
    let mut running = weir.start();
    let redis = running.redis.remove(0);
    let request = |key| Client::connect(running.proxy.address()).key(key).get("/items");
    // Another key's request goes first, since a gateway's first call may carry the script.
    request("big-1");

    let mut monitor = Client::connect(redis.address());
    monitor.write("MONITOR\r\n").unwrap();
    monitor.stream.read_line(&mut String::new()).unwrap();
    request("key-1");
    redis.run::<String>(&["ECHO", "recorded"]);

    let lines = monitor.stream.lines().map(Result::unwrap);
    let sent = lines.take_while(|line| !line.ends_with(r#""ECHO" "recorded""#));
    let calls = sent.filter(|line| !line.contains(" lua] ")).map(|line| Call::new(&words(&line)));
    match <[Call; 1]>::try_from(Vec::from_iter(calls.filter(|call| !call.subjects.is_empty()))) {
        Ok([call]) => Ok((redis, call)),
        Err(calls) => Err(format!("one request made {} calls", calls.len())),
    }
}

/// The quoted words of a line from MONITOR.
fn words(line: &str) -> Vec<Vec<u8>> {
    let (mut bytes, mut words) = (line.bytes(), Vec::new());
    while bytes.any(|byte| byte == b'"') {
        let mut next = || bytes.next().unwrap();
        let unescaped = std::iter::from_fn(|| match next() {
            b'"' => None,
            b'\\' => Some(match next() {
                b'x' => u8::from_str_radix(str::from_utf8(&[next(), next()]).unwrap(), 16).unwrap(),
                b'a' => 7,
                b'b' => 8,
                b't' => b'\t',
                b'n' => b'\n',
                b'r' => b'\r',
                quoted => quoted,
            }),
            plain => Some(plain),
        });
        words.push(unescaped.collect());
    }
    words
}

/// A command, as it is sent.
struct Call {
    bytes: Vec<u8>,
    /// Where the subject starts in each of its keys.
    subjects: Vec<usize>,
}

impl Call {
    fn new(words: &[Vec<u8>]) -> Self {
        let (mut bytes, mut subjects) = (format!("*{}\r\n", words.len()).into_bytes(), Vec::new());
        for word in words {
            bytes.extend(format!("${}\r\n", word.len()).bytes());
            if word.starts_with(KEY_START) {
                subjects.push(bytes.len() + KEY_START.len());
            }
            bytes.extend(word.iter().chain(b"\r\n"));
        }
        Self { bytes, subjects }
    }

    fn for_any_subject(&mut self) -> &[u8] {
        // Always seven digits, so that the keys keep their length.
        let digits = fastrand::u32(SUBJECTS..2 * SUBJECTS).to_string();
        for &at in &self.subjects {
            self.bytes[at..at + digits.len()].copy_from_slice(digits.as_bytes());
        }
        &self.bytes
    }
}

/// Keeps one call in flight on each connection, and returns how many were answered.
fn repeat(call: &mut Call, connections: &mut [TcpStream], seconds: u32) -> Run<u32> {
    let (end, mut answered) = (Instant::now() + Duration::from_secs(seconds.into()), 0);
    for connection in &mut *connections {
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        connection.write_all(call.for_any_subject()).unwrap();
    }
    let mut buffer = [0; 1024];
    loop {
        let is_last_turn = Instant::now() >= end;
        for connection in &mut *connections {
            // Redis writes a short reply whole.
            let length = connection.read(&mut buffer).unwrap();
            let reply = &buffer[..length];
            if reply.starts_with(b"-") || !reply.ends_with(b"\r\n") {
                return Err(format!("a call was answered \"{}\"", reply.escape_ascii()));
            }
            answered += 1;
            if !is_last_turn {
                connection.write_all(call.for_any_subject()).unwrap();
            }
        }
        if is_last_turn {
            return Ok(answered);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_monitored_command_is_read_back_byte_for_byte() {
        let line = r#"+1.5 [0 127.0.0.1:7] "GET" "" "\x00\xfe\"\\ \a\b\t\n\r""#;
        assert_eq!(words(line), [&b"GET"[..], b"", b"\x00\xfe\"\\ \x07\x08\t\n\r"]);
    }
}
