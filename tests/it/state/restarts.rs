//! Counts without Redis, through stops, crashes and faults of the disk.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use weir::algorithm::Period;
use weir::clock;

use super::{LONG, passed, start_again};
use crate::support::{Gateway, Reply, Upstream, eventually, output_of};

/// Kills the gateway once a save that began after now has ended.
fn crash_after_a_save(gateway: &mut Gateway) {
    let saves = || gateway.metrics().count("weir_state_save_seconds_count", &[]);
    let enough = saves() + 2;
    eventually("it has saved", || saves() >= enough);
    gateway.signal(Signal::SIGKILL);
    gateway.wait_for_exit();
}

#[test]
fn a_stop_keeps_the_counts_of_every_algorithm_long_and_short() {
    let limits = [
        "rate = '100/month'",
        "rate = '100/hour'",
        "rate = '100/day', algorithm = 'sliding_log'",
        "rate = '100/month', algorithm = 'sliding_window'",
        "rate = '1/hour', burst = 100",
        "rate = '1/day', burst = 90",
    ];
    let route = |(index, limit)| {
        format!("routes.r{index} = {{ path = '/{index}', limits.l = {{ {limit} }} }}\n")
    };
    let rules = String::from_iter(limits.iter().enumerate().map(route));
    let upstream = Upstream::start();
    let mut first =
        Gateway::start(&format!("plans.default.limits.all = '9999/hour'\n{rules}"), &upstream);
    let spend =
        |gateway: &Gateway| [0, 1, 2, 3, 4, 5].map(|it| passed(gateway, &format!("/{it}"), 60));
    assert_eq!(spend(&first), [60; 6]);
    assert!(first.stop().success());
    // A start that sees no request must pass the counts on too.
    assert!(start_again(&first).stop().success());
    assert_eq!(spend(&start_again(&first)), [40, 40, 40, 40, 40, 30]);

    let mode = |name| first.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["weir.state", "weir.state/counts"].map(mode), [0o700, 0o600]);
}

#[test]
fn a_crash_keeps_long_counts_with_their_refunds_and_resets() {
    let upstream =
        Upstream::answering(|it| Reply::status(if it.target == "/fail" { 500 } else { 200 }));
    let rules = "plans.default.limits.long = { rate = '100/day', algorithm = 'sliding_log', refund = ['5xx'] }
                 plans.default.limits.short = '100/hour'
                 customers = { kept.keys = ['key-kept'], reset.keys = ['key-reset'] }";
    let spend = |gateway: &Gateway, key, count| {
        gateway.client().key(key).statuses("/", count).iter().filter(|&&it| it == 200).count()
    };
    let mut first =
        Gateway::with_rules(rules).upstream(&upstream).settings("admin.token = 't'").start();
    assert_eq!([spend(&first, "key-kept", 30), spend(&first, "key-reset", 100)], [30, 100]);
    first.stop();

    let mut second = start_again(&first);
    assert_eq!(spend(&second, "key-kept", 30), 30);
    assert_eq!(second.client().key("key-kept").statuses("/fail", 5), [500; 5]);
    first.admin = second.admin;
    output_of(&mut first.command(&["reset", "reset"]));
    crash_after_a_save(&mut second);

    let third = start_again(&first);
    assert_eq!([spend(&third, "key-kept", 101), spend(&third, "key-reset", 101)], [40, 100]);
    assert!(!third.log().contains("WARN"), "{}", third.log());
}

#[test]
fn a_file_that_cannot_be_read_is_set_aside_and_the_gateway_serves() {
    let upstream = Upstream::start();
    let mut first = Gateway::start(LONG, &upstream);
    assert_eq!(passed(&first, "/", 60), 60);
    first.stop();
    let good = fs::read(first.path("weir.state/counts")).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for (bytes, fault, left) in [
        (flipped, "it is damaged", 100),
        (good[..good.len() / 2].to_vec(), "it is cut short", 100),
        ([&good[..], b"C\x40\0"].concat(), "it is cut short", 40),
        (b"weir counts 2\n".to_vec(), "format 2, from a later Weir", 100),
        (Vec::new(), "it is damaged", 100),
    ] {
        fs::write(first.path("weir.state/counts"), &bytes).unwrap();
        let mut gateway = start_again(&first);
        assert_eq!(passed(&gateway, "/", 101), left);
        gateway.stop();
        let log = gateway.log();
        assert!(log.contains(fault), "{log}");
        let aside = log.split_once("set aside as ").unwrap().1.split_once(',').unwrap().0;
        assert_eq!(fs::read(aside).unwrap(), bytes);
    }
}

#[test]
fn a_directory_that_is_held_or_cannot_be_made_is_a_warning() {
    let upstream = Upstream::start();
    let mut holder = Gateway::start(LONG, &upstream);
    assert_eq!(passed(&holder, "/", 60), 60);
    let setup = Gateway::with_rules(LONG).upstream(&upstream);
    for (mut gateway, cause) in [
        (start_again(&holder), "another gateway holds it"),
        (setup.settings("state_dir = 'rules.toml/state'").start(), "Not a directory"),
    ] {
        let log = gateway.log();
        assert!(log.contains("cannot keep state in") && log.contains(cause), "{log}");
        assert_eq!(passed(&gateway, "/", 101), 100);
        assert_eq!(gateway.metrics().count("weir_state_saving", &[]), 0);
        assert!(gateway.stop().success());
    }
    holder.stop();
    assert_eq!(passed(&start_again(&holder), "/", 101), 40);
}

#[test]
fn saving_fails_aloud_and_catches_up_when_the_disk_is_mended() {
    let upstream = Upstream::start();
    let mut gateway = Gateway::start(LONG, &upstream);
    eventually("it saves", || gateway.metrics().count("weir_state_saving", &[]) == 1);
    let obstacle = gateway.path("weir.state/counts.new");
    fs::create_dir(&obstacle).unwrap();
    fs::remove_file(gateway.path("weir.state/counts")).unwrap();
    gateway.wait_for_log("cannot save the state");
    assert_eq!(passed(&gateway, "/", 60), 60);
    assert!(gateway.metrics().count("weir_state_save_failures_total", &[]) > 0);

    fs::remove_dir(obstacle).unwrap();
    gateway.wait_for_log("is being saved");
    gateway.signal(Signal::SIGKILL);
    gateway.wait_for_exit();
    assert_eq!(passed(&start_again(&gateway), "/", 101), 40);
}

#[test]
fn long_counts_past_the_bound_are_counted_and_logged_and_a_customer_s_is_not_among_them() {
    let upstream = Upstream::start();
    let mut first = Gateway::start(LONG, &upstream);
    assert_eq!(passed(&first, "/", 60), 60);
    first.stop();

    // A frame of 850,000 clients with one request each, as if they had come since.
    let full_at = (clock::wall() + Period::DAY.duration()).micros() * 1000;
    let rest = [&[0; 14][..], &[1, 0, b'b'], &full_at.to_le_bytes(), &[0; 8]].concat();
    let records =
        Vec::from_iter((0..850_000u32).map(|it| [&it.to_le_bytes()[..], &rest].concat())).concat();
    let frame = [b"C", &(records.len() as u32).to_le_bytes()[..], &records].concat();
    let mut file = fs::File::options().append(true).open(first.path("weir.state/counts")).unwrap();
    file.write_all(&frame).unwrap();
    file.write_all(&crc32fast::hash(&frame).to_le_bytes()).unwrap();

    let gateway = start_again(&first);
    gateway.wait_for_log("were forgotten");
    let metrics = gateway.metrics();
    let [kept, forgotten] =
        ["weir_tracked_counters", "weir_forgotten_counts_total"].map(|it| metrics.count(it, &[]));
    assert!(kept >= 700_000 && kept + forgotten == 850_001, "{kept} and {forgotten}");
    assert_eq!(passed(&gateway, "/", 101), 40);
}
