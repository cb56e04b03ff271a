//! The link is cut for five minutes; or one region dies, and is declared down.

use std::time::{Duration, Instant};

use rig::promises::Row;
use rig::{Gateway, eventually};
use weir::algorithm::Algorithm::RollingWindow;

use super::{Client, RATE, Regions, flood_row, loads, never_refused_row};
use crate::limit::per_second;
use crate::traffic::{self, sleep_until};

pub fn link_cut() -> Vec<Row> {
    const CUT: f64 = 20.0;
    const HEALED: f64 = CUT + 300.0;
    const END: f64 = HEALED + 65.0;
    const FLOOD: f64 = 100.0;
    let pairs = [
        Client::pair("paced", &[(0.0..END, 0.7 * RATE, 0.5)]),
        Client::pair("flood", &[(0.0..END, FLOOD, 0.5)]),
        Client::pair("flood from after the cut", &[(CUT + 10.0..END, FLOOD, 0.5)]),
        Client::pair(
            "in one region, then a flood",
            &[(0.0..CUT, RATE, 1.0), (CUT..END, FLOOD, 0.5)],
        ),
    ];
    let mut clients: Vec<_> = pairs.into_iter().flatten().collect();
    clients.extend([("flood as it is cut", CUT), ("flood as it heals", HEALED)].map(
        |(how, time)| {
            Client::new(
                per_second(RollingWindow, 1000),
                how,
                [(time - 4.0..time + 6.0, 2000.0, 0.5)],
            )
        },
    ));

    let regions = Regions::start(&clients);
    let relays = [&regions.eu.outward, &regions.us.outward];
    let answers = traffic::send(&regions.addresses(), &loads(&clients), |start| {
        sleep_until(start, CUT);
        relays.iter().for_each(|relay| relay.cut());
        sleep_until(start, HEALED);
        relays.iter().for_each(|relay| relay.heal());
    });
    vec![
        flood_row("The link cut for five minutes under a flood", &clients[2..], &answers[2..]),
        never_refused_row("The same cut and its healing; paced at 70%, 50/50", &answers[..2]),
    ]
}

pub fn peer_declared_down() -> Vec<Row> {
    const DIES: f64 = 10.0;
    const DECLARED: f64 = 20.0;
    const IN_FORCE: f64 = DECLARED + 2.0;
    let moves_over = [(0.0..DIES - 1.0, 0.5 * RATE, 0.5), (IN_FORCE..90.0, 0.9 * RATE, 1.0)];
    let mut clients = Vec::from(Client::pair("paced", &moves_over));
    let fast = [(0.0..DIES - 1.0, 300.0, 0.5), (IN_FORCE..IN_FORCE + 10.0, 800.0, 1.0)];
    clients.push(Client::new(per_second(RollingWindow, 1000), "paced", fast));

    let mut regions = Regions::start(&clients);
    let (mut before, mut took) = (0, Duration::MAX);
    let answers = traffic::send(&regions.addresses(), &loads(&clients), |start| {
        let Regions { eu, us, .. } = &mut regions;
        sleep_until(start, DIES);
        us.fleet.gateways.clear();
        us.redis.kill();
        eu.outward.cut();
        sleep_until(start, DECLARED);
        before = budget_of_a_new_client(&eu.fleet.gateways[0]);
        let began = Instant::now();
        let declared = eu.fleet.gateways[0].command(&["region", "down", "us"]).output().unwrap();
        assert!(declared.status.success(), "{declared:?}");
        for gateway in &eu.fleet.gateways {
            eventually("budgets are whole", || budget_of_a_new_client(gateway) == 1000);
        }
        took = began.elapsed();
    });
    vec![
        Row {
            case: "One region dies and is declared down".into(),
            promise: "whole budgets on every gateway within 2 s",
            measured: format!("from {before} to 1000 a second in {:.2} s", took.as_secs_f64()),
            holds: before < 1000 && took <= Duration::from_secs(2),
        },
        never_refused_row("From 2 s after that; paced at 80 to 90% in the survivor", &answers),
    ]
}

fn budget_of_a_new_client(gateway: &Gateway) -> u64 {
    let key = format!("new-{}", fastrand::u64(..));
    gateway.client().key(&key).get("/").number("ratelimit-remaining") + 1
}
