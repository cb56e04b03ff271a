//! Weir, with one limit counted in memory, beside nginx with none, on each protocol.

use std::process::Command;

use rig::{Authority, Gateway, Server, fill_in, output_of};

use super::contestants::{Proxy, Weir};
use super::report::{self, row};
use super::schedule::{Run, Schedule};
use crate::cores::Cores;
use crate::figures::median;

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Http1,
    Http1Tls,
    Http2Tls,
}

const CASES: [(&str, Protocol, &str); 5] = [
    ("HTTP/1.1", Protocol::Http1, "/"),
    ("HTTP/1.1 over TLS", Protocol::Http1Tls, "/"),
    ("HTTP/2 over TLS", Protocol::Http2Tls, "/"),
    ("A 1 MB response", Protocol::Http1, "/large"),
    ("A 1 MB response, HTTP/2 over TLS", Protocol::Http2Tls, "/large"),
];

pub fn run(schedule: &Schedule, weir: &Weir) {
    rig::script("need", &["h2load"]);
    let entries = CASES.map(|(case, protocol, path)| {
        [("nginx", None), ("Weir", Some(weir))]
            .map(|(proxy, weir)| (format!("{case} {proxy}"), (weir, protocol, path)))
    });
    let results = schedule.run(entries.as_flattened(), |&(weir, protocol, path)| {
        let large = Server::setup().file("large", "x".repeat(1_000_000));
        let backend = Cores::LOAD.run(|| large.nginx("protocols-backend.conf", &[]));
        let proxy = Cores::GATEWAY.run(|| start(weir, protocol, backend.address.port()));
        micros_per_request(&proxy, protocol, path, schedule.seconds)
    });
    let rows = CASES.iter().zip(results.chunks(2)).map(|((case, ..), pair)| {
        let [nginx, weir] = [0, 1].map(|at| median(pair[at].clone()));
        row(case, [format!("{nginx:.1}"), format!("{weir:.1}"), format!("{:.2}", weir / nginx)])
    });
    let header = row("", ["nginx", "Weir", "Weir / nginx"]);
    report::table("Microseconds of the proxy's CPU per request", header, rows);
}

/// Starts this Weir, or else nginx.
fn start(weir: Option<&Weir>, protocol: Protocol, backend: u16) -> Proxy {
    let issued = Authority::new().issue(&["127.0.0.1"]);
    let with_tls = |options| if protocol == Protocol::Http1 { "" } else { options };
    let Some(weir) = weir else {
        let setup = Server::setup().file("cert.pem", issued.cert).file("key.pem", issued.key);
        let options = with_tls("ssl http2");
        let nginx =
            setup.nginx("protocols-nginx.conf", &[("backend", &backend), ("options", &options)]);
        return Proxy::Peer(nginx);
    };
    let options = with_tls("tls = { cert = 'cert.pem', key = 'key.pem' }");
    let settings = fill_in(
        "protocols-weir.toml",
        &[("port", &0), ("backend", &backend), ("options", &options)],
    );
    let setup = Gateway::with_rules("plans.default.limits.minute = '100000000/minute'");
    let setup = setup.file("cert.pem", issued.cert).file("key.pem", issued.key);
    Proxy::Weir(setup.binary(&weir.binary).settings(&settings).start())
}

fn micros_per_request(proxy: &Proxy, protocol: Protocol, path: &str, seconds: u32) -> Run<f64> {
    let is_http2 = protocol == Protocol::Http2Tls;
    let scheme = if protocol == Protocol::Http1 { "http" } else { "https" };
    let mut h2load = Command::new("h2load");
    // 64 requests are in flight either way.
    h2load.args(if is_http2 { &["-c", "8", "-m", "8"][..] } else { &["--h1", "-c", "64"] });
    h2load.args(["--tls13-ciphers", "TLS_AES_128_GCM_SHA256", "-D", &seconds.to_string()]);
    h2load.arg(format!("{scheme}://{}{path}", proxy.address()));

    let before = proxy.process().cpu_seconds();
    let output = Cores::LOAD.run(|| output_of(&mut h2load));
    let used = proxy.process().cpu_seconds() - before;
    let succeeded = output
        .split_once(" succeeded, 0 failed, 0 errored")
        .and_then(|(before, _)| before.rsplit(' ').next()?.parse::<u32>().ok());
    match succeeded {
        Some(requests @ 1..) if output.contains("protocol: h2\n") == is_http2 => {
            Ok((used * 1e7 / f64::from(requests)).round() / 10.0)
        }
        _ => Err(output),
    }
}
