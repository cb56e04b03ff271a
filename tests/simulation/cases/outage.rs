//! The bounds that hold while Redis is slow or gone.

use std::time::Duration;

use weir::algorithm::{Algorithm, Period};

use super::{Cast, Scale, describe, measure, plans};
use crate::network::{Fault, Outage};
use crate::report::{Row, at_least, at_most};
use crate::traffic::{Spread, flood, paced, seconds};
use crate::world::{Size, World, home_path, limit};

fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1000.0
}

/// The first shard suffers each fault in turn.
pub fn one_shard(size: Size, _: Scale) -> Vec<Row> {
    let faults = [Fault::Frozen, Fault::Killed, Fault::Slow(Duration::from_millis(1500))];
    let outage =
        |(fault, start)| Outage { fault, shards: 0..1, during: seconds(start..start + 4.0) };
    let outages: Vec<_> = faults.into_iter().zip([2.0, 10.0, 18.0]).map(outage).collect();
    let mut world = World::new(size, home_path(0.0, outages.clone()));
    let (mut stricken, mut spared) = (Cast::new(), Cast::new());
    for limit in [&plans()[0], &limit(Algorithm::Gcra, 480_000, Period::MINUTE, None)] {
        let phase = || [flood(0.0..26.0, 2500.0)];
        stricken.push((
            world.client_where(|shard| shard == 0, limit, phase()),
            describe(limit, "on the shard"),
        ));
        spared.push((
            world.client_where(|shard| shard != 0, limit, phase()),
            describe(limit, "elsewhere"),
        ));
    }
    world.run_until(26.0);

    let wait_once_open = measure(&stricken, |record| {
        let is_open = |sent| {
            outages.iter().any(|outage| {
                (outage.during.start + Duration::from_secs(2)..outage.during.end).contains(sent)
            })
        };
        record
            .fallbacks
            .iter()
            .filter(|(sent, _)| is_open(sent))
            .map(|(_, wait)| millis(*wait))
            .fold(0.0, f64::max)
    });
    let case = |what| format!("One shard frozen, killed or 1.5 s slow: {what}");
    vec![
        at_most(&case("5xx"), 0.0, "", measure(&stricken, |record| record.unavailable as f64)),
        at_most(
            &case("longest wait"),
            10.0,
            " ms",
            measure(&stricken, |record| millis(record.longest_wait)),
        ),
        at_most(&case("longest wait with the breaker open"), 0.0, " ms", wait_once_open),
        at_most(
            &case("fallback decisions on other shards"),
            0.0,
            "",
            measure(&spared, |record| record.fallbacks.len() as f64),
        ),
    ]
}

/// Redis is gone from 80 s to 215 s, and comes back empty. Clients start at different times, so
/// that the fault meets each at another point of its window.
pub fn all_shards(size: Size, scale: Scale) -> Vec<Row> {
    const FAULT: f64 = 80.0;
    const BACK: f64 = 215.0;
    const END: f64 = 280.0;
    let outage =
        Outage { fault: Fault::Killed, shards: 0..size.shards, during: seconds(FAULT..BACK) };
    let mut world = World::new(size, home_path(0.0, vec![outage]));
    let (rate, starts): (_, &[f64]) = match scale {
        Scale::Quick => (100.0, &[15.0]),
        Scale::Full => (1000.0, &[0.0, 10.0, 19.5, 20.5, 35.0, 50.0, 65.0, 79.0]),
    };
    let (mut flooders, mut pinned, mut schemers) = (Cast::new(), Cast::new(), Cast::new());
    for plan in &plans() {
        for &start in starts {
            let flooder = world.client(plan, [flood(start..END, rate)]);
            flooders.push((flooder, describe(plan, format!("from {start} s"))));
        }
        let steady = paced(0.0..END, 400.0 / 60.0).over(Spread::Pinned(1));
        pinned.push((world.client(plan, [steady]), describe(plan, "pinned")));

        let before = [
            ("pinned at half", paced(0.0..FAULT, 500.0 / 60.0).over(Spread::Pinned(1))),
            ("pinned to two", paced(0.0..FAULT, 980.0 / 60.0).over(Spread::Pinned(2))),
            ("pinned to ten", flood(0.0..FAULT, rate).over(Spread::Pinned(10))),
            ("all at once on one", flood(FAULT - 1.0..FAULT, 2000.0).over(Spread::Pinned(1))),
        ];
        let costs: &[&'static [u64]] = if scale == Scale::Full {
            &[&[1], &[10], &[1, 1, 10], &[7, 12]]
        } else {
            &[&[1, 1, 10]]
        };
        for (how, before) in before {
            for &costs in costs {
                let after = flood(FAULT..END, rate).costing(costs);
                let at_home = flood(FAULT..END, 30.0).over(before.spread);
                let schemer = world.client(plan, [before.clone(), after, at_home]);
                schemers.push((
                    schemer,
                    describe(plan, format!("{how}, then spread at costs {costs:?}")),
                ));
            }
        }
    }
    world.run_until(END);

    let back = Duration::from_secs_f64(BACK);
    let resumed = measure(&flooders, |record| {
        record
            .fallbacks
            .last()
            .map_or(f64::MAX, |(sent, _)| sent.saturating_sub(back).as_secs_f64())
    });
    let served = measure(&flooders, |record| {
        record.total_during(seconds(BACK - 120.0..BACK)) as f64 / 2000.0
    });
    let times_the_limit = |cast| measure(cast, |record| record.times_the_limit());
    vec![
        at_most(
            "All of Redis gone: a spread flooder's worst minute",
            1.25,
            " x",
            times_the_limit(&flooders),
        ),
        at_least("All of Redis gone: a spread flooder's mean minute", 0.75, " x", served),
        at_most(
            "All of Redis gone: refusals of a client pinned at 40%",
            0.0,
            "",
            measure(&pinned, |record| record.refused as f64),
        ),
        at_most(
            "All of Redis gone: changing spread and costs, worst minute",
            1.6,
            " x",
            times_the_limit(&schemers),
        ),
        at_most("Redis returns: shared counting resumes after", 2.0, " s", resumed),
    ]
}
