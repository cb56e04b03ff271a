//! What a gateway does for its operators: the admin API, the record of refusals and resets, and
//! following published rules.

use std::sync::Arc;

use super::counts::Counts;
use super::live::Live;
use crate::admin::{Api, RulesCheck, Traffic};
use crate::admission::{Admission, Reporter};
use crate::config::Settings;
use crate::config::settings::RulesSource;
use crate::fleet::rules::Follower;
use crate::fleet::{self, Courier, FleetNode, History, Member, RulesInUse};
use crate::ops::Ops;
use crate::store::redis::Redis;
use crate::telemetry::Events;
use crate::{Gate, clock};

/// If the rules come from Redis, returns once the best version within reach is in force.
pub fn follow_published_rules(settings: &Settings, live: &Arc<Live>) -> anyhow::Result<()> {
    if let (RulesSource::Redis, Some(redis)) = (settings.rules.source, &settings.redis) {
        let live = live.clone();
        let install = Box::new(move |loaded| live.offer_rules(loaded));
        Follower::new(Redis::new(redis)?, settings.rules.saved.clone(), install).start()?;
    }
    Ok(())
}

/// Starts keeping the history that `weir why` reads. At shutdown, flush the courier.
pub fn keep_history(
    settings: &Settings,
    counts: &Counts,
    events: &Events,
) -> (History, Option<Arc<Courier>>) {
    let length = settings.events.stream_length;
    let Some(FleetNode { redis, membership, .. }) = &counts.node else {
        return (History::in_memory(events, length), None);
    };
    let courier = Arc::new(Courier::new(redis.clone(), events, membership.id(), length));
    tokio::spawn(courier.clone().run());
    tokio::spawn(fleet::log_resets(redis.clone()));
    (History::Redis(redis.clone()), Some(courier))
}

pub fn api(
    settings: &Settings,
    live: &Arc<Live>,
    counts: &Counts,
    admission: &Admission,
    reporter: Reporter,
    history: History,
) -> Api {
    let (rules, limiter) = (live.rules.clone(), counts.limiter.clone());
    let traffic = Traffic::default();
    tokio::spawn(traffic.clone().run(reporter));
    let routing = live.routing.clone();
    let check: RulesCheck = Box::new(move |rules| routing.load().could_serve(rules));
    Api {
        gate: Gate::with_admission(rules.clone(), admission.clone()),
        member: member(live, counts),
        ops: Ops {
            rules,
            limiter,
            history,
            redis: counts.node.clone().map(|node| node.redis),
            region: counts.link.clone().map(|link| link.region),
        },
        traffic,
        check_rules: (settings.rules.source == RulesSource::Redis).then_some(check),
    }
}

fn member(live: &Live, counts: &Counts) -> Box<dyn Fn() -> Member + Send + Sync> {
    let (rules, fleet) = (live.rules.clone(), counts.node.clone());
    let (id, started) = (counts.gateway_id(), clock::now().timestamp());
    Box::new(move || {
        let rules = RulesInUse::of(&rules.load());
        match &fleet {
            Some(node) => node.membership.member(rules),
            None => Member::alone(id.clone(), started, rules),
        }
    })
}
