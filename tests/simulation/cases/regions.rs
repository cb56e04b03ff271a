//! One budget across two regions, 150 ms apart.

use std::time::Duration;

use weir::algorithm::{Algorithm, Period};
use weir::rules::Limit;

use super::{Cast, Scale, describe, measure, plans};
use crate::network::{Fault, Outage, Path};
use crate::report::{Row, at_least, at_most};
use crate::traffic::{Spread, flood, paced, seconds};
use crate::world::{Size, World, limit};

const RATE: f64 = 1000.0 / 60.0;

fn world(size: Size, cut: Option<std::ops::Range<f64>>) -> World {
    let outage = |span| Outage { fault: Fault::Cut, shards: 0..size.shards, during: seconds(span) };
    let link = Path {
        delay: Duration::from_millis(75),
        timeout: Duration::from_secs(1),
        // Lost replies make gateways send again what has already arrived.
        loss: 0.002,
        outages: cut.map(outage).into_iter().collect(),
    };
    // The crowd counts in the memory store, which knows of no regions, so it would show nothing.
    World::two_regions(Size { crowd: (0.0, 1), ..size }, link)
}

fn per_second() -> Limit {
    limit(Algorithm::RollingWindow, 1000, Period::SECOND, None)
}

fn splits(scale: Scale) -> &'static [f64] {
    if scale == Scale::Full { &[0.5, 0.7, 0.95, 1.0] } else { &[0.5, 0.95] }
}

pub fn connected(size: Size, scale: Scale) -> Vec<Row> {
    let mut world = world(size, None);
    let (end, flood_rate, brief) =
        if scale == Scale::Full { (200.0, 2000.0, 30.0) } else { (75.0, 100.0, 3.0) };
    let (mut steady, mut twice, mut floods) = (Cast::new(), Cast::new(), Cast::new());
    for plan in &plans() {
        for &part in splits(scale) {
            let how = describe(plan, format!("split {part}"));
            steady.push((
                world.client(plan, [paced(0.0..end, 0.9 * RATE).over(Spread::Split(part))]),
                how.clone(),
            ));
            twice.push((
                world.client(plan, [paced(0.0..end, 2.0 * RATE).over(Spread::Split(part))]),
                how,
            ));
        }
        let moves = [(0.0..25.0, 1.0), (25.0..50.0, 0.0), (50.0..end, 1.0)];
        let moving = moves.map(|(span, part)| paced(span, 0.9 * RATE).over(Spread::Split(part)));
        steady.push((world.client(plan, moving), describe(plan, "moving")));
        for (how, phase) in [
            ("steady", flood(0.0..end, flood_rate)),
            ("in volleys", flood(0.0..end, flood_rate).in_volleys_of(1000)),
        ] {
            floods.push((world.client(plan, [phase]), describe(plan, how)));
        }
    }
    floods.push((
        world.client(&per_second(), [flood(0.0..brief, 4000.0)]),
        describe(&per_second(), "on both"),
    ));
    let one_then_both =
        [flood(0.0..brief, 2000.0).over(Spread::Split(1.0)), flood(brief..2.0 * brief, 4000.0)];
    floods.push((
        world.client(&per_second(), one_then_both),
        describe(&per_second(), "on one, then on both"),
    ));
    world.run_until(end);

    let seconds_over = measure(&twice, |record| {
        (record.worst_period() as f64 - record.quota.worst_case() as f64) / (2.0 * RATE)
    });
    let of_exact = measure(&twice, |record| 100.0 * record.total() as f64 / record.exact as f64);
    let wait = measure(&steady, |record| record.longest_wait.as_secs_f64() * 1000.0);
    vec![
        at_most(
            "Two regions: refusals of a client paced at 90%",
            0.0,
            "",
            measure(&steady, |record| record.refused as f64),
        ),
        at_most("Two regions: its longest wait for a decision", 1.0, " ms", wait),
        at_most(
            "Two regions, twice the rate: traffic over the worst case",
            1.5,
            " s",
            seconds_over,
        ),
        at_least(
            "Two regions, twice the rate: of what one exact counter admits",
            95.0,
            "%",
            of_exact,
        ),
        at_most(
            "Two regions, a flood on both: over the worst case",
            25.0,
            "%",
            measure(&floods, |record| record.percent_over()),
        ),
    ]
}

pub fn link_cut(size: Size, scale: Scale) -> Vec<Row> {
    let (cut, flood_rate, starts): (_, _, &[f64]) = match scale {
        Scale::Full => (70.0..370.0, 1000.0, &[0.0, 9.5, 11.0, 40.0, 68.0, 100.0]),
        Scale::Quick => (20.0..90.0, 60.0, &[0.0]),
    };
    let end = cut.end + 70.0;
    let mut world = world(size, Some(cut.clone()));
    let (mut floods, mut steady) = (Cast::new(), Cast::new());
    for plan in &plans() {
        for &start in starts {
            floods.push((
                world.client(plan, [flood(start..end, flood_rate)]),
                describe(plan, format!("from {start} s")),
            ));
        }
        let pinned_then_both = [
            paced(0.0..cut.start, RATE).over(Spread::Split(1.0)),
            flood(cut.start..end, flood_rate),
        ];
        floods.push((
            world.client(plan, pinned_then_both),
            describe(plan, "in one region before the cut"),
        ));
        for part in [0.5, 1.0] {
            let client =
                world.client(plan, [paced(0.0..end, 0.7 * RATE).over(Spread::Split(part))]);
            steady.push((client, describe(plan, format!("split {part}"))));
        }
    }
    let across = |time: f64| flood(time - 2.0..time + 4.0, 3000.0);
    floods.push((
        world.client(&per_second(), [across(cut.start), across(cut.end)]),
        describe(&per_second(), "on both"),
    ));
    world.run_until(end);
    vec![
        at_most(
            "The link cut under a flood: over the worst case",
            25.0,
            "%",
            measure(&floods, |record| record.percent_over()),
        ),
        at_most(
            "The link cut and healed: refusals of a client paced at 70%",
            0.0,
            "",
            measure(&steady, |record| record.refused as f64),
        ),
    ]
}

pub fn peer_declared_down(size: Size, _: Scale) -> Vec<Row> {
    const DECLARED: f64 = 30.0;
    let mut world = world(size, Some(10.0..1000.0));
    let mut cast = Cast::new();
    for plan in plans().into_iter().chain([per_second()]) {
        let period = plan.quota.period().duration().as_secs_f64();
        let rate = 0.9 * 1000.0 / period;
        let before = paced(8.0..10.0, rate / 2.0);
        let after =
            paced(DECLARED + 2.0..DECLARED + 2.0 + 1.5 * period, rate).over(Spread::Split(1.0));
        cast.push((world.client(&plan, [before, after]), describe(&plan, "paced at 90%")));
    }
    world.run_until(DECLARED);
    world.replicators.iter().for_each(|replicator| replicator.set_peer_down(true));
    world.run_until(DECLARED + 95.0);
    let refused = measure(&cast, |record| record.refused as f64);
    vec![at_most("A region declared down: refusals at 90% in the other", 0.0, "", refused)]
}
