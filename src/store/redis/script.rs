//! How calls are written for the Lua script, and its replies read. `lua/calls.lua` has the format.

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::{Buf, BufMut};
use redis::{Cmd, Value};

use crate::algorithm::{Algorithm, Period, Quota};
use crate::classify::Subject;
use crate::clock::Time;
use crate::store::{Action, Call, Counter, Mode, Op, Reading, Reply};

/// Wraps a file as a function, so that Redis builds only the algorithms that a batch uses.
macro_rules! chunk {
    ($name:literal) => {
        concat!(
            "local function ",
            $name,
            "()\n",
            include_str!(concat!("../../../lua/", $name, ".lua")),
            "end\n"
        )
    };
}

const SOURCE: &str = concat!(
    include_str!("../../../lua/prelude.lua"),
    chunk!("bucket"),
    chunk!("rolling"),
    chunk!("window"),
    chunk!("log"),
    chunk!("slots"),
    include_str!("../../../lua/calls.lua"),
);

static DIGEST: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().into());

/// The most ops for one command, and so for one call. Redis runs that many in about a millisecond.
pub const MAX_OPS: usize = 255;

const OP_BYTES: usize = 3 + 5 * 8;
const READING_BYTES: usize = 1 + 4 * 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    ByDigest,
    /// After NOSCRIPT.
    WithSource,
}

/// The hash tag of all of a subject's keys.
pub fn tag(subject: Subject) -> [u8; 16] {
    text(&subject.0)
}

/// `w1{subject}limit`, where 1 is the version of the stored format. At 28 bytes it fits one of
/// Redis's 32-byte allocations.
pub fn key(counter: Counter) -> [u8; 28] {
    let mut key = *b"w1{................}........";
    key[3..19].copy_from_slice(&tag(counter.subject));
    key[20..].copy_from_slice(&text::<8>(&counter.limit.0));
    key
}

fn text<const LENGTH: usize>(digest: &[u8]) -> [u8; LENGTH] {
    let mut text = [0; LENGTH];
    URL_SAFE_NO_PAD.encode_slice(digest, &mut text).expect("three bytes make four characters");
    text
}

/// One command that runs `calls` on Redis's clock. On a cluster they must share a slot.
pub fn command(calls: &[Call], load: Load) -> Cmd {
    let count = op_count(calls);
    let mut command = Cmd::with_capacity(count + 4, 64 + count * (28 + OP_BYTES));
    match load {
        Load::ByDigest => command.arg("EVALSHA").arg(DIGEST.as_str()),
        Load::WithSource => command.arg("EVAL").arg(SOURCE),
    };
    command.arg(count);
    let mut ops = Vec::with_capacity(count * OP_BYTES);
    for call in calls {
        for (index, op) in call.ops.iter().enumerate() {
            command.arg(&key(Counter { subject: call.subject, limit: op.limit })[..]);
            ops.put_u8((call.ops.len() - index) as u8);
            put_op(&mut ops, op);
        }
    }
    command.arg(&ops[..]);
    command
}

/// The same command on a clock that is passed in, to hold the script against `algorithm`.
pub fn command_at(calls: &[Call], now: Time) -> Cmd {
    let mut command = command(calls, Load::WithSource);
    command.arg(now.micros());
    command
}

fn put_op(ops: &mut Vec<u8>, Op { quota, action, .. }: &Op) {
    const ADJUST: u8 = 4;
    const RESET: u8 = 5;
    let take = |mode| match mode {
        Mode::Enforced => 1,
        Mode::CountRefused => 2,
        Mode::Shadow => 3,
    };
    let most = Quota::MAX_AMOUNT as f64;
    let (code, amount, need_or_at, slot) = match *action {
        Action::Take { need, want, mode } => (take(mode), want as f64, need as f64, None),
        Action::Adjust { amount, at } => (ADJUST, amount as f64, at.micros() as f64, None),
        Action::Acquire { slot, mode } => (take(mode), 1.0, 1.0, Some(slot)),
        Action::Renew(slot) => (ADJUST, 1.0, 0.0, Some(slot)),
        Action::Release(slot) => (ADJUST, -1.0, 0.0, Some(slot)),
        Action::Read => (take(Mode::Shadow), 0.0, 0.0, None),
        Action::Reset => (RESET, 0.0, 0.0, None),
    };
    let monthly = if quota.period() == Period::Month { 2 } else { 0 };
    let (algorithm, interval) = match quota.algorithm() {
        Algorithm::Gcra | Algorithm::LeakyBucket => (1, quota.interval_nanos()),
        Algorithm::RollingWindow => (2, 0),
        Algorithm::FixedWindow => (3, monthly),
        Algorithm::SlidingWindow => (3, monthly + 1),
        Algorithm::SlidingLog => (4, 0),
        Algorithm::Concurrency => (5, slot.map_or(0, |slot| slot.0 as i64)),
    };
    ops.put_slice(&[code, algorithm]);
    ops.put_f64_le(quota.capacity() as f64);
    ops.put_f64_le(quota.period().micros() as f64);
    ops.put_f64_le(interval as f64);
    ops.put_f64_le(amount.clamp(-most, most));
    ops.put_f64_le(need_or_at);
}

/// One reply for each call, or `None` if `value` is not the script's answer to them.
pub fn replies(calls: &[Call], value: Value) -> Option<Vec<Reply>> {
    let Value::BulkString(bytes) = value else { return None };
    if bytes.len() != 8 + op_count(calls) * READING_BYTES {
        return None;
    }
    let mut bytes = &bytes[..];
    let at = Time::from_micros(bytes.get_f64_le() as i64);
    let reply = |call: &Call| Reply {
        at,
        readings: call.ops.iter().map(|_| get_reading(&mut bytes)).collect(),
    };
    Some(calls.iter().map(reply).collect())
}

fn get_reading(bytes: &mut &[u8]) -> Reading {
    let over = bytes.get_u8() != 0;
    // Bounded, so that no reply can overflow the sums that the limiter makes of it.
    let mut number = || (bytes.get_f64_le() as u64).min(1 << 53);
    Reading {
        over,
        granted: number(),
        remaining: number(),
        wait: Duration::from_micros(number()),
        reset: Duration::from_micros(number()),
    }
}

fn op_count(calls: &[Call]) -> usize {
    calls.iter().map(|call| call.ops.len()).sum()
}
