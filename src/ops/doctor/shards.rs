//! Judges each primary.

use super::FindingSeverity::{Error, Unchecked, Warning};
use super::facts::{DeploymentFacts, ShardFacts};
use super::fleet::names;
use super::{Doctor, DoctorCheck, Finding};
use crate::store::redis::{
    BreakerState, Obstacle, RedisError, ServerInfo, ShardStatus, ShardTimeout, Withheld,
};

/// Clock skew, in milliseconds, that is a warning and an error. The second is all the leeway that
/// a token's expiry gets.
const SKEW_WARNING_MS: u64 = 1000;
const SKEW_ERROR_MS: u64 = 30_000;
/// How full a server may be without a warning.
const FULL_PERCENT: u64 = 90;

const ACL_FIX: &str = "Give the Redis user the ACL in docs/redis.md.";

/// A gateway's name, and how it sees one shard.
type GatewayView<'a> = (&'a str, &'a ShardStatus);

pub fn judge(doctor: &Doctor, facts: &DeploymentFacts) -> Vec<Finding> {
    let mut all = Vec::new();
    if facts.unserved_slots > 0 {
        let summary = format!("No primary serves {} of the cluster's slots.", facts.unserved_slots);
        let fix = "Bring back the lost shard, or run `redis-cli --cluster fix`.";
        all.push(DoctorCheck::Connection.found(Error, summary, fix));
    }
    if facts.is_behind_proxy {
        let summary = "Redis is behind a proxy, so only one of its servers could be examined.";
        let fix = "Run `weir doctor` on each of the others, with its address in `urls`.";
        all.push(DoctorCheck::Connection.found(Unchecked, summary, fix));
    }
    for (address, shard) in &facts.shards {
        let gateways = facts.fleet.iter().flat_map(|fleet| &fleet.gateways);
        let views: Vec<GatewayView> = gateways
            .flat_map(|gateway| gateway.shards.iter().map(|status| (&*gateway.id, status)))
            .filter(|(_, status)| status.address == *address)
            .collect();
        let findings = match shard {
            Ok(shard) => judge_one(doctor, shard, &views),
            Err(error) => vec![unusable(error, &error.reason())],
        };
        all.extend(findings.into_iter().map(|it| Finding { shards: vec![address.clone()], ..it }));
    }
    all
}

fn judge_one(doctor: &Doctor, shard: &ShardFacts, views: &[GatewayView]) -> Vec<Finding> {
    let of_info = |check, judge: fn(&ServerInfo) -> Option<Finding>| match &shard.info {
        Ok(info) => judge(info)
            .unwrap_or_else(|| withheld(check, &Withheld::Otherwise("INFO leaves it out".into()))),
        Err(why) => withheld(check, why),
    };
    let mut findings = vec![
        connection(shard, views),
        round_trip(doctor, shard, views),
        acl(shard),
        of_info(DoctorCheck::Eviction, eviction),
        of_info(DoctorCheck::Memory, memory),
        of_info(DoctorCheck::Persistence, persistence),
        replicas(&shard.replicas),
        clock(shard, views),
    ];
    findings.extend(shard.requires_full_coverage.as_ref().map(coverage));
    findings
}

/// Redis could not be used at all. `cause` is `error` in words.
pub fn unusable(error: &RedisError, cause: &str) -> Finding {
    let fix = match (error.obstacle(), error) {
        (Some(Obstacle::Unreachable), _) => {
            "Check that Redis is running, that this machine can reach it, and `urls` under [redis]."
        }
        (Some(Obstacle::Login), _) => {
            "Correct `username` and `password`, or `password_file`, under [redis]."
        }
        (Some(Obstacle::MaxClients), _) => {
            "Raise `maxclients` in Redis. Allow about six connections for each gateway."
        }
        (Some(Obstacle::Sentinel), _) => {
            "Check the Sentinels, and `urls` and `sentinel` under [redis]. Run three, and list them all."
        }
        (_, RedisError::Refused { error, .. }) if error.code() == "OOM" => {
            "Raise `maxmemory`, or move other data out of this Redis."
        }
        _ if is_denial(error) => ACL_FIX,
        _ => "Look in that server's log.",
    };
    DoctorCheck::Connection.found(Error, sentence(cause), fix)
}

fn connection(shard: &ShardFacts, views: &[GatewayView]) -> Finding {
    if let Err(error) = &shard.write {
        return unusable(error, &format!("It does not run Weir's script; {}", error.reason()));
    }
    let cut_off: Vec<_> = views.iter().filter(|(_, it)| it.breaker == BreakerState::Open).collect();
    let Some((_, first)) = cut_off.first() else {
        return DoctorCheck::Connection.ok("It answers, and runs Weir's script.");
    };
    let gateways = names(cut_off.iter().map(|(gateway, _)| *gateway));
    let problem = first.problem.as_deref().unwrap_or("its breaker is open");
    let summary = format!("It answers here, but not to {gateways}: {problem}.");
    let fix = "Check the network from there, and the [redis] settings there.";
    DoctorCheck::Connection.found(Error, summary, fix)
}

/// By the gateways' own figures if any is running, since this machine may be somewhere else.
fn round_trip(doctor: &Doctor, shard: &ShardFacts, views: &[GatewayView]) -> Finding {
    let check = DoctorCheck::RoundTrip;
    let measured = views.iter().filter_map(|(gateway, status)| {
        Some((*gateway, status.round_trip_ms?, status.timeout_ms?))
    });
    let tightest = measured.max_by(|(_, a, of_a), (_, b, of_b)| (a / of_a).total_cmp(&(b / of_b)));
    let (from, round_trip, timeout) = match (tightest, &shard.clock) {
        (Some(measured), _) => measured,
        (None, Ok(reading)) => {
            let timeout = ShardTimeout::at_distance(doctor.timeout, reading.round_trip);
            ("here", reading.round_trip.as_secs_f64() * 1e3, timeout.as_secs_f64() * 1e3)
        }
        (None, Err(error)) => return no_clock(check, error),
    };
    let summary = format!("{round_trip:.2} ms from {from}, against a timeout of {timeout:.0} ms.");
    let severity = match round_trip / timeout {
        ..=0.5 => return check.ok(summary),
        ..1.0 => Warning,
        _ => Error,
    };
    let needed = (3.0 * round_trip).ceil();
    let fix = if needed <= ShardTimeout::CEILING.as_secs_f64() * 1e3 {
        "Remove `timeout` from [redis], so that it follows the round trip.".into()
    } else {
        format!(
            "Move Redis nearer to the gateways, or set `timeout = \"{needed}ms\"` under [redis]."
        )
    };
    check.found(severity, summary, fix)
}

fn acl(shard: &ShardFacts) -> Finding {
    let check = DoctorCheck::Acl;
    match (&shard.missing_permissions, &shard.write) {
        (Ok(missing), _) if !missing.is_empty() => {
            let missing = missing.join(" ");
            let fix = format!("Run `ACL SETUSER NAME {missing}` on every node.");
            check.found(Error, format!("The Redis user lacks {missing}."), fix)
        }
        (Err(error), _) | (_, Err(error)) if is_denial(error) => {
            check.found(Error, sentence(&error.reason()), ACL_FIX)
        }
        (Err(error), _) => {
            let summary = format!("Could not ask what the Redis user may do; {}.", error.reason());
            check.found(Unchecked, summary, "Compare its ACL with the one in docs/redis.md.")
        }
        (Ok(_), _) => check.ok("The Redis user may do all that limiting needs."),
    }
}

fn eviction(info: &ServerInfo) -> Option<Finding> {
    let (check, policy) = (DoctorCheck::Eviction, info.eviction_policy.as_ref()?);
    let fix = "Set `maxmemory-policy noeviction`; on a managed service, in its parameters. If this \
               Redis is also a cache, give Weir one of its own.";
    let evicted = info.evicted_keys.filter(|keys| *keys > 0);
    let evicted =
        evicted.map_or(String::new(), |keys| format!(" Keys evicted since it started: {keys}."));
    Some(if info.may_evict() {
        let summary = format!(
            "When full it evicts keys ({policy}), and an evicted count is a fresh budget.{evicted}"
        );
        check.found(Error, summary, fix)
    } else if policy != "noeviction" {
        let summary =
            format!("It will evict counts ({policy}) as soon as `maxmemory` is set.{evicted}");
        check.found(Warning, summary, fix)
    } else {
        check.ok(format!("It evicts nothing.{evicted}"))
    })
}

fn memory(info: &ServerInfo) -> Option<Finding> {
    let check = DoctorCheck::Memory;
    Some(match info.used_memory?.saturating_mul(100).checked_div(info.max_memory?) {
        None => check.found(
            Warning,
            "It has no memory limit, so a flood of new clients could exhaust its machine.",
            "Set `maxmemory`, to three quarters of the machine's memory or less.",
        ),
        Some(percent @ FULL_PERCENT..) => check.found(
            Warning,
            format!("It is {percent}% full."),
            "Raise `maxmemory`, or move other data out of this Redis.",
        ),
        Some(percent) => check.ok(format!("It is {percent}% full.")),
    })
}

fn persistence(info: &ServerInfo) -> Option<Finding> {
    Some(match info.append_only? {
        true => DoctorCheck::Persistence.ok("It keeps an append-only file."),
        false => DoctorCheck::Persistence.found(
            Warning,
            "It keeps no append-only file, so a crash forgets all that was spent since its last \
             snapshot, monthly quotas included.",
            "Run `CONFIG SET appendonly yes`, and then put `appendonly yes` in redis.conf.",
        ),
    })
}

fn replicas(replicas: &Result<u64, Withheld>) -> Finding {
    let check = DoctorCheck::Replicas;
    match replicas {
        Ok(0) => check.found(
            Warning,
            "It has no replica, so nothing can take over its counts if it fails.",
            "Add a replica, with Sentinel or a cluster to promote it.",
        ),
        Ok(1) => check.ok("It has a replica."),
        Ok(replicas) => check.ok(format!("It has {replicas} replicas.")),
        Err(why) => withheld(check, why),
    }
}

fn coverage(requires_full_coverage: &Result<bool, Withheld>) -> Finding {
    let check = DoctorCheck::Coverage;
    match requires_full_coverage {
        Ok(false) => check.ok("It keeps serving when another shard is lost."),
        Ok(true) => check.found(
            Warning,
            "It stops serving when any other shard is lost.",
            "Set `cluster-require-full-coverage no` on every node.",
        ),
        Err(why) => withheld(check, why),
    }
}

/// By the gateways' own clocks if any has reported, as with the round trip.
fn clock(shard: &ShardFacts, views: &[GatewayView]) -> Finding {
    let check = DoctorCheck::Clock;
    let skews =
        views.iter().filter_map(|(gateway, status)| Some((*gateway, status.clock_skew_ms?)));
    let (whose, skew_ms, all) =
        match (skews.max_by_key(|(_, skew)| skew.unsigned_abs()), &shard.clock) {
            (Some((gateway, skew_ms)), _) => (gateway, skew_ms, "the gateways'"),
            (None, Ok(reading)) => ("this machine", reading.skew_ms, "this machine's"),
            (None, Err(error)) => return no_clock(check, error),
        };
    let severity = match skew_ms.unsigned_abs() {
        ..SKEW_WARNING_MS => return check.ok(format!("Its clock is within a second of {all}.")),
        SKEW_WARNING_MS..SKEW_ERROR_MS => Warning,
        SKEW_ERROR_MS.. => Error,
    };
    let side = if skew_ms > 0 { "ahead of" } else { "behind" };
    let summary = format!(
        "The clock of {whose} is {:.0} s {side} this shard's. Tokens expire by the one, and days \
         and months begin by the other.",
        skew_ms.unsigned_abs() as f64 / 1e3
    );
    check.found(severity, summary, "Run NTP on both machines.")
}

fn no_clock(check: DoctorCheck, error: &RedisError) -> Finding {
    let summary = format!("Could not read its clock; {}.", error.reason());
    check.found(Unchecked, summary, "Allow the Redis user `+time` and the keys `~weir:1:*`.")
}

fn withheld(check: DoctorCheck, why: &Withheld) -> Finding {
    let by_hand = match check {
        DoctorCheck::Eviction => "`maxmemory-policy` is `noeviction`",
        DoctorCheck::Memory => "`maxmemory` is set, with room to spare",
        DoctorCheck::Persistence => "`appendonly` is `yes`",
        DoctorCheck::Coverage => "`cluster-require-full-coverage` is `no`",
        _ => "each primary has a replica",
    };
    let fix = match why {
        Withheld::ByAcl(rule) => format!("Allow `{rule}`, or see for yourself that {by_hand}."),
        Withheld::Otherwise(_) => format!("See for yourself that {by_hand}."),
    };
    check.found(Unchecked, sentence(&why.to_string()), fix)
}

/// Whether the ACL forbade a command. Inside a script, Redis 7.0 gives that the code ERR.
fn is_denial(error: &RedisError) -> bool {
    let RedisError::Refused { error, .. } = error else { return false };
    let details = error.details().unwrap_or_default();
    error.code() == "NOPERM"
        || ["ACL failure", "The user executing"].iter().any(|it| details.starts_with(it))
}

/// With a capital and a full stop.
fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches(['.', ' ', ',']).chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}
