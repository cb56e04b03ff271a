//! Times the commands that read large files, on one core: `make bench-files`.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use fastrand::Rng;
use rig::repository;
use serde_json::Value;
use wait4::Wait4;

use crate::cores::Cores;
use crate::figures::{grouped, median};

const KEYS: u32 = 1_000_000;
const LINES: u32 = 3_000_000;
const ADDRESSES: f64 = 10_000.0;
const LINES_A_SECOND: u32 = 1000;
const RUNS: usize = 5;

pub fn run() -> ExitCode {
    let (folder, example) = (tempfile::env::temp_dir(), repository("config/rules.toml"));
    let [keys, rules, log] = ["keys.csv", "rules.toml", "access.log"].map(|name| folder.join(name));
    let mut random = Rng::with_seed(1);

    write_keys(&keys, &mut random).unwrap();
    fs::write(&rules, fs::read_to_string(&example).unwrap().replace("# file = ", "file = "))
        .unwrap();
    let Timing { seconds, peak_mb, report } =
        time(rig::weir().args(["check", "--json", "--rules"]).arg(rules));
    let keys = grouped(report["keys"].as_u64().unwrap());
    println!("{keys} keys: {seconds:.2} s, {peak_mb:.0} MB (at most 2 s, 100 MB)");

    write_log(&log, &mut random).unwrap();
    let Timing { seconds, peak_mb, report } =
        time(rig::weir().args(["replay", "--json", "--rules"]).args([example, log]));
    let [lines, refused] = ["requests", "refused"].map(|field| report[field].as_u64().unwrap());
    let rate = (lines as f64 / seconds).round() as u64;
    let [lines, refused, rate] = [lines, refused, rate].map(grouped);
    println!(
        "{lines} lines, {refused} refused: {rate} lines a second, {peak_mb:.0} MB \
         (at least 1,000,000)"
    );
    ExitCode::SUCCESS
}

struct Timing {
    /// The median.
    seconds: f64,
    /// The most of any run.
    peak_mb: f64,
    report: Value,
}

fn time(command: &mut Command) -> Timing {
    let output = tempfile::env::temp_dir().join("report.json");
    let once = |()| {
        command.stdout(File::create(&output).unwrap());
        let started = Instant::now();
        let ended = command.spawn().and_then(|child| child.wait4()).unwrap();
        assert!(ended.status.success(), "{command:?}: {:?}", fs::read_to_string(&output));
        (started.elapsed().as_secs_f64(), ended.rusage.maxrss as f64 / 1e6)
    };
    let runs = Cores::GATEWAY.run(|| [(); RUNS].map(once));
    Timing {
        seconds: median(runs.map(|(seconds, _)| seconds)),
        peak_mb: runs.iter().map(|(_, megabytes)| *megabytes).fold(0.0, f64::max),
        report: serde_json::from_slice(&fs::read(output).unwrap()).unwrap(),
    }
}

// Both files are written a line at a time, since a child's peak memory starts at its parent's.

fn write_keys(path: &Path, random: &mut Rng) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    writeln!(file, "key,customer,plan")?;
    for number in 0..KEYS {
        writeln!(file, "ak_live_{:024x},customer-{number},partner", random.u128(..1 << 96))?;
    }
    file.flush()
}

/// Combined format. A few addresses send far more than the rest; a tenth are searches.
fn write_log(path: &Path, random: &mut Rng) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for second in 0..LINES / LINES_A_SECOND {
        let clock = 80_000 + second;
        let (hours, minutes, seconds) = (clock / 3600, clock / 60 % 60, clock % 60);
        let stamp = format!("14/Nov/2023:{hours:02}:{minutes:02}:{seconds:02} +0000");
        let order = format!("/v1/orders/{second}");
        for _ in 0..LINES_A_SECOND {
            let [high, low] = ((ADDRESSES * random.f64().powi(2)) as u16).to_be_bytes();
            let path = if random.f64() < 0.1 { "/search?q=weir" } else { &order };
            let answer = r#"200 512 "-" "python-requests/2.32.3""#;
            writeln!(file, r#"10.0.{high}.{low} - - [{stamp}] "GET {path} HTTP/1.1" {answer}"#)?;
        }
    }
    file.flush()
}
