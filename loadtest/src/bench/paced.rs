//! Load at a fixed average rate, whatever the gateway could take.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use super::schedule::Run;
use super::workload::Load;
use crate::cores::Cores;

const KEYS: u32 = 1_000_000;

/// Sends the requests of `many` as a Poisson process: the sum of one for each connection.
pub fn send_at_random(
    to: SocketAddr,
    connections: u32,
    per_second: u32,
    seconds: u32,
    seed: u64,
) -> Run<Load> {
    let mean_gap = Duration::from_secs(connections.into()) / per_second;
    let length = Duration::from_secs(seconds.into());
    let mut seeds = fastrand::Rng::with_seed(seed);
    let clients = Vec::from_iter((0..connections).map(|_| (Connection::open(to), seeds.fork())));
    Cores::LOAD.run(|| {
        let began = Instant::now();
        let send = move |mut connection: Connection, mut random: fastrand::Rng| -> Run<u64> {
            let times = arrivals(random.fork(), mean_gap).take_while(|&due| due < length);
            times
                .map(|due| {
                    thread::sleep(due.saturating_sub(began.elapsed()));
                    connection.exchange(&request(&mut random)).map(|()| 1)
                })
                .sum()
        };
        let spawn = |(connection, random)| thread::spawn(move || send(connection, random));
        let senders = Vec::from_iter(clients.into_iter().map(spawn));
        let requests = senders.into_iter().map(|sender| sender.join().unwrap()).sum::<Run<_>>()?;
        let microseconds = began.elapsed().as_micros() as u64;
        let statuses = [(200, requests)].into();
        Ok(Load { requests, microseconds, refused: 0, broken: 0, statuses })
    })
}

/// Times from the start, with exponential gaps. No answer moves them, so the load is open-loop.
fn arrivals(mut random: fastrand::Rng, mean_gap: Duration) -> impl Iterator<Item = Duration> {
    let mut due = Duration::ZERO;
    std::iter::repeat_with(move || {
        due += mean_gap.mul_f64(-(1.0 - random.f64()).ln());
        due
    })
}

/// A request from any of a million keys.
pub fn request(random: &mut fastrand::Rng) -> String {
    let key = random.u32(1..=KEYS);
    format!("GET /items HTTP/1.1\r\nHost: bench\r\nX-Api-Key: key-{key}\r\n\r\n")
}

/// A client for requests that must pass.
pub struct Connection(TcpStream);

impl Connection {
    pub fn open(to: SocketAddr) -> Self {
        let stream = TcpStream::connect(to).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        Self(stream)
    }

    /// Reads up to the end of the JSON body, and parses no header: that would be timed too, and a
    /// checked request's response has more of them.
    pub fn exchange(&mut self, request: &str) -> Run<()> {
        self.0.write_all(request.as_bytes()).map_err(|error| error.to_string())?;
        let (mut answer, mut buffer) = (Vec::new(), [0; 4096]);
        while !answer.ends_with(b"}") {
            let length = self.0.read(&mut buffer).map_err(|error| error.to_string())?;
            answer.extend_from_slice(&buffer[..length]);
            if length == 0 || !answer.starts_with(b"HTTP/1.1 200") {
                let answer = answer.escape_ascii().to_string();
                return Err(format!("a request was answered \"{answer:.40}\""));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrivals_have_the_mean_and_the_spread_of_a_poisson_process() {
        let mean_gap = Duration::from_millis(16);
        let times = Vec::from_iter(arrivals(fastrand::Rng::with_seed(1), mean_gap).take(10_000));
        assert!((155..165).contains(&times[9999].as_secs()));
        // One gap in e is longer than the mean.
        let long = times.windows(2).filter(|pair| pair[1] - pair[0] > mean_gap).count();
        assert!((3500..3850).contains(&long), "{long}");
    }
}
