//! The processes of one scenario: a cluster, an upstream, and gateways with default settings.

use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;

use crate::percent;
use crate::support::{Fleet, Port, Process, RedisCluster, eventually};

pub const GATEWAYS: usize = 50;
pub const SHARDS: usize = 5;

pub type Nginx = (Process, Port, TempDir);

pub struct Rig {
    pub fleet: Fleet,
    pub cluster: RedisCluster,
    _upstream: Nginx,
}

impl Rig {
    pub fn start(gateways: usize, cluster: RedisCluster, rules: &str) -> Self {
        let upstream = nginx();
        let settings = format!("redis.urls = {:?}", cluster.urls());
        let start = || Fleet::start(gateways, rules, upstream.1.address(), &settings);
        let fleet = if gateways > 1 { behind_redis(start) } else { start() };
        fleet.wait_for_redis();
        Self { fleet, cluster, _upstream: upstream }
    }

    /// Of all decisions so far, in percent.
    pub fn fallback_share(&self) -> f64 {
        percent(
            self.fleet.decisions_from("fallback"),
            self.fleet.count("weir_decisions_total", &[]),
        )
    }
}

/// Runs `start` so that the threads and processes it starts give way to Redis, which in a real
/// fleet would not be queueing with fifty gateways and their clients for a processor.
pub fn behind_redis<T: Send>(start: impl FnOnce() -> T + Send) -> T {
    let lowered = || {
        let thread = nix::unistd::gettid().to_string();
        let renice = Command::new("renice").args(["-n", "15", "-p", &thread]).output().unwrap();
        assert!(renice.status.success(), "{renice:?}");
        start()
    };
    std::thread::scope(|scope| scope.spawn(lowered).join().unwrap())
}

pub fn nginx() -> Nginx {
    let (port, directory) = (Port::reserve(), TempDir::new().unwrap());
    let config = include_str!("../../loadtest/conf/backend.conf")
        .replace("@{conf}", concat!(env!("CARGO_MANIFEST_DIR"), "/loadtest/conf"))
        .replace("@{port}", &port.address().port().to_string());
    std::fs::write(directory.path().join("nginx.conf"), config).unwrap();
    let mut command = Command::new("nginx");
    command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory.path());
    let process = Process::spawn(command.args(["-g", "daemon off; master_process off; pid pid;"]));
    eventually("nginx listens", || TcpStream::connect(port.address()).is_ok());
    (process, port, directory)
}
