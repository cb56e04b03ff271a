//! Ordinary requests among 5,000 connections that never finish theirs. All settings are defaults.

use std::time::Instant;

use rig::promises::Row;
use rig::{Gateway, Upstream, eventually};

use crate::{AMPLE, megabytes, p99_millis};

const STALLED: u64 = 5000;
const REQUESTS: usize = 1000;

pub fn run() -> Vec<Row> {
    let upstream = Upstream::start();
    let gateway = Gateway::start(AMPLE, &upstream);
    let before = gateway.peak_memory();
    let stall = |_| {
        let mut client = gateway.client();
        client.write("GET / HTTP/1.1\r\nHost: a\r\nX-Never-Ends: ").unwrap();
        client
    };
    let mut stalled: Vec<_> = (0..STALLED).map(stall).collect();
    let open = || gateway.metrics().count("weir_connections", &[]);
    eventually("all are open", || open() == STALLED);

    let timed = |_| {
        let started = Instant::now();
        (gateway.get("/").status == 200).then(|| started.elapsed())
    };
    let served: Vec<_> = (0..REQUESTS).filter_map(timed).collect();
    let holds = served.len() == REQUESTS && open() >= STALLED;
    let each = megabytes(gateway.peak_memory() - before) * 1000.0 / STALLED as f64;
    let timed_out =
        stalled.iter_mut().filter_map(|it| it.receive().ok()).filter(|it| it.status == 408).count();
    vec![Row {
        case: "5,000 stalled connections".into(),
        promise: "other requests are served, and the stalled get 408",
        measured: format!(
            "{} of {REQUESTS} served, p99 {:.1} ms; {timed_out} got 408; {each:.0} kB each",
            served.len(),
            p99_millis(served)
        ),
        holds: holds && timed_out as u64 == STALLED,
    }]
}
