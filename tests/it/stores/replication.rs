//! Counters that span regions, in batches.

use weir::store::{ReplicationStep, UsageEntry};

use super::*;

#[test]
fn a_batch_answers_as_its_calls_would_one_by_one() {
    let (local, bucket) = (per_minute(Algorithm::FixedWindow, 9), per_minute(Algorithm::Gcra, 900));
    let second = limit(Algorithm::RollingWindow, 100, Period::SECOND, None);
    let shared = |limit, action| Op { reach: Reach::BothRegions, ..op(limit, action) };
    let of = |client: u8, ops: &[Op]| call(Subject([client; 12]), ops.iter().copied());
    // This leaves a replication queue and no counter: a client that is idle here, with a small share.
    let heard =
        Action::Replicate(ReplicationStep::Apply(UsageEntry { number: 1, at: START, amount: 500 }));
    let mut calls = vec![of(3, &[shared(&second, heard)])];
    for client in [1, 2, 3, 4, 1] {
        calls.push(of(client, &[shared(&second, take(1))]));
        calls.push(of(client, &[op(&local, take(1))]));
        calls.push(of(client, &[shared(&bucket, take(50))]));
        calls.push(of(client, &[op(&local, take(2)), shared(&bucket, take(1))]));
    }

    let alone = Store::redis();
    let expected: Vec<_> = calls.chunks(1).flat_map(|call| alone.run(call, START)).collect();
    assert_ne!(expected[5], expected[9]);
    assert_eq!(Store::redis().run(&calls, START), expected);
}
