//! The counts file and the handover, on the real store and a clock that is passed in.

use std::io::{Cursor, Read};

use proptest::prelude::*;
use proptest::sample::Index;

use super::counts_file::{read, write_counts, write_whole};
use super::*;
use crate::algorithm::{Algorithm, Period, Quota};
use crate::clock::{self, Moment, Time};
use crate::rules::{LimitId, Subject};
use crate::store::{Action, Mode, Op, Reach, Reading};

/// 08:00 on 15 January 2027.
const START: Time = Time::from_secs(1_800_000_000);
const ALGORITHMS: [Algorithm; 6] = [
    Algorithm::Gcra,
    Algorithm::FixedWindow,
    Algorithm::SlidingWindow,
    Algorithm::RollingWindow,
    Algorithm::SlidingLog,
    Algorithm::LeakyBucket,
];
const PEEK: Action = Action::Take { need: 1, want: 0, mode: Mode::Shadow };

fn at(time: Time) -> Moment {
    Moment { steady: time, wall: time }
}

fn take(cost: u64) -> Action {
    Action::Take { need: cost, want: cost, mode: Mode::Enforced }
}

/// An op on a limit of 100, which the algorithm and the period name.
fn op(algorithm: Algorithm, period: Period, action: Action) -> Op {
    let quota = Quota::new(algorithm, 100, period, algorithm.is_bucket().then_some(100)).unwrap();
    let limit = LimitId([algorithm as u8, (period == Period::DAY).into(), 0, 0, 0, 0]);
    Op { limit, quota, action, reach: Reach::ThisRegion }
}

fn daily(action: Action) -> Op {
    op(Algorithm::FixedWindow, Period::DAY, action)
}

fn client(number: u32) -> Subject {
    Subject::of(&[&number.to_le_bytes()])
}

fn run(memory: &Memory, subject: Subject, op: Op, now: Time) -> Reading {
    memory.run_ops(subject, &[op], now)[0]
}

/// How every limit stands for the first four clients.
fn readings(memory: &Memory, periods: &[Period], now: Time) -> Vec<Reading> {
    let ops = periods.iter().flat_map(|&period| ALGORITHMS.map(|it| op(it, period, PEEK)));
    ops.flat_map(|op| (0..4).map(move |number| run(memory, client(number), op, now))).collect()
}

fn saved(memory: &Memory, which: Selection, now: Moment) -> Vec<u8> {
    let mut file = Vec::new();
    write_whole(&mut file, memory, which, now).unwrap();
    file
}

fn loaded(file: &[u8], now: Moment) -> (Memory, io::Result<()>) {
    let memory = Memory::with_budget(1 << 20);
    let result = read(Cursor::new(file), &memory, now);
    (memory, result)
}

/// A client that has spent 60 a day by each kind of meter, and 60 a minute by a bucket.
fn spent() -> Memory {
    let memory = Memory::with_budget(1 << 20);
    let long = ALGORITHMS[..4].iter().map(|&algorithm| op(algorithm, Period::DAY, take(60)));
    for op in long.chain([op(Algorithm::Gcra, Period::MINUTE, take(60))]) {
        run(&memory, Subject([0xaa; 12]), op, START);
    }
    memory
}

#[test]
fn format_1_has_these_bytes() {
    let le = |number: i64| hex::encode(number.to_le_bytes());
    let (start, second, hour) = (START.micros(), 1_000_000, 3_600_000_000);
    let today = [start - 8 * hour, start + 16 * hour, 60, 0].map(le).concat();
    let subject = "aa".repeat(12);
    let records = [
        format!(
            "010100000000 0100 62 {} {}",
            le((start + 51_840 * second) * 1000),
            le(864_000_000_000)
        ),
        format!("030100000000 0100 66 {today}"),
        format!("040100000000 0100 73 {today}"),
        format!("000100000000 0100 6c {} {} {}", le(1), le(start + 24 * hour), le(60)),
        format!("010000000000 0000 62 {} {}", le((start + 36 * second) * 1000), le(600_000_000)),
    ];
    let expected = [
        hex::encode("weir counts 1\n"),
        format!("54 10000000 {} {} af055b74", le(start), le(start)),
        format!("43 e1000000 {subject}{} db12c9df", records.join(&subject)),
        "45 00000000 24203156".into(),
    ];
    let expected = expected.concat().replace(' ', "");
    assert_eq!(hex::encode(saved(&spent(), Selection::All, at(START))), expected);

    let (memory, result) = loaded(&hex::decode(&expected).unwrap(), at(START));
    result.unwrap();
    assert_eq!(hex::encode(saved(&memory, Selection::All, at(START))), expected);
}

#[test]
fn a_later_format_is_refused_by_name() {
    let error = loaded(b"weir counts 2\nanything", at(START)).1.unwrap_err();
    assert!(error.to_string().contains("format 2, from a later Weir"), "{error}");
}

#[test]
fn slots_and_counts_that_have_run_out_are_not_saved() {
    let memory = spent();
    run(&memory, client(0), op(Algorithm::Concurrency, Period::DAY, take(1)), START);
    let counters = |now| loaded(&saved(&memory, Selection::All, at(now)), at(now)).0.counters();
    let after = |hours: u64| counters(START + Duration::from_secs(3600 * hours));
    assert_eq!([0, 1, 15, 17, 25, 48].map(after), [5, 4, 3, 2, 1, 0]);
}

#[test]
fn a_clock_put_right_before_a_restart_neither_ages_nor_prolongs_a_count() {
    let steady = ALGORITHMS.into_iter().filter(|&it| it != Algorithm::FixedWindow);
    for (algorithm, step) in steady.flat_map(|it| [(it, 613_000_007), (it, -599_999_999)]) {
        let (memory, all) =
            (Memory::with_budget(1 << 20), op(algorithm, Period::MINUTE, take(100)));
        run(&memory, client(0), all, START);
        let mut file = saved(&memory, Selection::All, at(START));
        frame::put_clocks(&mut file, Moment { steady: START, wall: START.shifted(step) });
        let restarted = loaded(&file, at(START.shifted(step) + Duration::from_secs(10))).0;
        for seconds in [10, 50, 70, 110, 130] {
            let (now, some) =
                (START + Duration::from_secs(seconds), Op { action: take(30), ..all });
            let unstopped = run(&memory, client(0), some, now);
            assert_eq!(run(&restarted, client(0), some, now.shifted(step)), unstopped, "{all:?}");
        }
    }
}

#[test]
fn only_what_changed_is_saved_again() {
    let memory = Memory::default();
    let changes = || write_counts(&mut Vec::new(), &memory, Selection::Changed, at(START)).unwrap();
    (0..10_000).for_each(|number| _ = run(&memory, client(number), daily(take(1)), START));
    saved(&memory, Selection::Long, at(START));
    assert_eq!(changes(), 0);
    [7, 7, 9_999, 10_000]
        .into_iter()
        .for_each(|number| _ = run(&memory, client(number), daily(take(1)), START));
    assert_eq!([changes(), changes()], [3, 0]);
}

#[test]
fn a_flood_pushes_out_no_customer_s_long_count_and_what_it_does_push_out_is_counted() {
    let memory = Memory::with_budget(4 << 20);
    let flood = |op, now| (1000..61_000).for_each(|it| _ = run(&memory, client(it), op, now));
    let have_left =
        |left| (0..1000).all(|it| run(&memory, client(it), daily(PEEK), START).remaining == left);
    (0..1000).for_each(|number| _ = run(&memory, client(number), daily(take(60)), START));
    let mut file = saved(&memory, Selection::Long, at(START));

    flood(op(Algorithm::Gcra, Period::MINUTE, take(1)), START);
    assert!(have_left(40) && memory.forgotten() == 0);

    // The flood moves counts about within their partitions, and their changes are still saved.
    (0..1000).for_each(|number| _ = run(&memory, client(number), daily(take(10)), START));
    flood(daily(take(1)), START);
    write_counts(&mut file, &memory, Selection::Changed, at(START)).unwrap();
    assert!(have_left(30));
    assert_eq!(memory.forgotten(), 61_000 - (4 << 20) / 128);
    let restarted = Memory::default();
    read(Cursor::new(file), &restarted, at(START)).unwrap();
    assert!((0..1000).all(|it| run(&restarted, client(it), daily(PEEK), START).remaining == 30));

    // Yesterday's counts make room for today's, and none of them is a loss.
    write_counts(&mut Vec::new(), &memory, Selection::Changed, at(START)).unwrap();
    let (before, tomorrow) = (memory.forgotten(), START + Period::DAY.duration());
    (100_000..120_000).for_each(|it| _ = run(&memory, client(it), daily(take(1)), tomorrow));
    assert_eq!(memory.forgotten(), before);
}

/// The old process's half of an upgrade, with `new_process` on the other end.
fn upgrade<T: Send>(
    old: &Memory,
    meanwhile: impl FnOnce(),
    new_process: impl FnOnce(UnixStream) -> T + Send,
) -> (io::Result<()>, T) {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    std::thread::scope(|scope| {
        let new = scope.spawn(|| new_process(theirs));
        let mut request = [0];
        ours.read_exact(&mut request).unwrap();
        (handover::hand_over(request[0], ours, Some(old), meanwhile), new.join().unwrap())
    })
}

#[test]
fn through_a_handover_two_processes_spend_one_budget() {
    let (old, new, now) = (Memory::default(), Memory::default(), clock::now());
    let log = |action| op(Algorithm::SlidingLog, Period::HOUR, action);
    let left = |memory| run(memory, client(0), log(PEEK), now + Duration::from_secs(1)).remaining;
    run(&old, client(0), log(take(10)), now);
    let while_copying = || _ = run(&old, client(0), log(take(20)), now);
    upgrade(&old, while_copying, |socket| handover::take_over(socket, Some(&new)).unwrap())
        .0
        .unwrap();
    assert_eq!(left(&new), 70);

    assert_eq!(run(&new, client(0), log(take(70)), now).granted, 70);
    let slot = op(Algorithm::Concurrency, Period::MINUTE, take(1));
    let mixed = old.run_ops(client(0), &[slot, log(take(1))], now);
    assert_eq!([mixed[0].over, mixed[1].over], [false, true]);
    assert_eq!(run(&new, client(0), Op { action: PEEK, ..slot }, now).remaining, 100);

    run(&old, client(0), log(Action::Adjust { amount: -10, at: now }), now);
    assert_eq!([left(&old), left(&new)], [10, 10]);
}

#[test]
fn a_successor_that_dies_while_it_takes_over_costs_no_count() {
    let old = Memory::default();
    run(&old, client(0), daily(take(10)), START);
    let while_copying = || _ = run(&old, client(0), daily(take(20)), START);
    let (handed_over, ()) = upgrade(&old, while_copying, |mut socket| {
        io::Write::write_all(&mut socket, b"C").unwrap();
        while frame::Frame::require(&mut socket).unwrap().kind != frame::COMPLETE {}
    });
    assert!(handed_over.is_err());
    old.dismiss_successor();
    assert_eq!(run(&old, client(0), daily(PEEK), START).remaining, 70);
}

fn any_op() -> impl Strategy<Value = Op> {
    let mode = prop::sample::select(&[Mode::Enforced, Mode::CountRefused, Mode::Shadow][..]);
    let action = prop_oneof![
        6 => (0..40u64, mode).prop_map(|(cost, mode)| Action::Take { need: cost, want: cost, mode }),
        2 => (-30..30i64, 0..90_000u64).prop_map(|(amount, secs)| Action::Adjust { amount, at: START + Duration::from_secs(secs) }),
        1 => Just(Action::Reset),
    ];
    let period = prop::sample::select(&[Period::MINUTE, Period::DAY][..]);
    (prop::sample::select(&ALGORITHMS[..]), period, action)
        .prop_map(|(algorithm, period, action)| op(algorithm, period, action))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        cases: 128,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_stop_keeps_every_count_and_a_crash_every_long_one_that_was_saved(
        steps in prop::collection::vec((any_op(), 0..4u32, prop_oneof![0..5u64, 0..9000u64], any::<bool>()), 0..60),
        downtime in 0..100u64,
    ) {
        let (memory, mut now) = (Memory::with_budget(1 << 20), START);
        let mut journal = saved(&memory, Selection::Long, at(now));
        for (op, number, secs, saves) in steps {
            now = now + Duration::from_secs(secs);
            run(&memory, client(number), op, now);
            if saves {
                write_counts(&mut journal, &memory, Selection::Changed, at(now))?;
            }
        }
        write_counts(&mut journal, &memory, Selection::Changed, at(now))?;
        let whole = saved(&memory, Selection::All, at(now));
        let restart = now + Duration::from_secs(downtime);
        for (file, periods) in [(whole, &[Period::DAY, Period::MINUTE][..]), (journal, &[Period::DAY])] {
            let (restarted, result) = loaded(&file, at(restart));
            result?;
            prop_assert_eq!(readings(&restarted, periods, restart), readings(&memory, periods, restart));
        }
    }

    #[test]
    fn a_damaged_file_is_always_noticed_and_never_yields_another_count(place: Index, flip in 1..=255u8, is_cut: bool) {
        let mut file = saved(&spent(), Selection::All, at(START));
        let place = place.index(file.len());
        if is_cut { file.truncate(place) } else { file[place] ^= flip }
        let (memory, result) = loaded(&file, at(START));
        prop_assert!(result.is_err());
        let left = run(&memory, Subject([0xaa; 12]), daily(PEEK), START).remaining;
        prop_assert!([40, 100].contains(&left));
    }

    /// These get past the checksum, as the output of a faulty writer would.
    #[test]
    fn no_numbers_in_a_record_make_the_arithmetic_panic(
        kind in 0..4usize,
        numbers in prop::collection::vec(prop_oneof![any::<i64>(), 0..200i64, Just(START.micros()), Just(i64::MAX)], 4),
        clocks in prop_oneof![Just([START.micros(); 2]), any::<[i64; 2]>()],
        action in any_op(),
    ) {
        let op = op(ALGORITHMS[kind], Period::DAY, action.action);
        let numbers = match kind { 0 => numbers[..2].to_vec(), 3 => [&[2], &numbers[..]].concat(), _ => numbers };
        let mut file = b"weir counts 1\n".to_vec();
        let [steady, wall] = clocks.map(Time::from_micros);
        frame::put_clocks(&mut file, Moment { steady, wall });
        frame::put(&mut file, frame::COUNTS, |out| {
            out.extend([&client(0).0[..], &op.limit.0, &[1, 0, b"bfsl"[kind]]].concat());
            out.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
        });
        let (memory, _) = loaded(&file, at(START));
        prop_assert!(run(&memory, client(0), op, START).remaining <= 100);
        let all = Op { action: take(100), ..op };
        prop_assert!(run(&memory, client(0), all, START).granted <= 100);
    }

    #[test]
    fn a_call_crosses_between_processes_unchanged(ops in prop::collection::vec(any_op(), 1..5)) {
        let mut bytes = Vec::new();
        calls::put_call(&mut bytes, client(1), &ops, START);
        prop_assert_eq!(format!("{:?}", calls::call(&bytes, 0)), format!("{:?}", Some((client(1), ops, START))));
    }
}
