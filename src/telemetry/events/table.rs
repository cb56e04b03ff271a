//! Refusals that are counted and not yet reported.

use std::fmt::Display;
use std::hash::{BuildHasher, Hash};
use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::quality::RandomState;
use hashbrown::HashTable;
use parking_lot::Mutex;

use super::{Event, Refusal};
use crate::clock::{self, Time};

const STRIPES: usize = 16;
const ROWS_PER_STRIPE: usize = 512;

/// A client still being refused is reported this often.
const INTERVAL: Duration = Duration::from_secs(5);
/// A client not refused for this long has stopped, and its remainder is reported.
const QUIET: Duration = Duration::from_secs(1);
/// A client not refused for this long gives up its row.
const IDLE: Duration = Duration::from_secs(10);

/// A number of refusals, and the time that they span.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Run {
    pub count: u64,
    pub first: Time,
    pub last: Time,
}

impl Run {
    pub fn join(&mut self, other: Run) {
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            self.count += other.count;
            self.first = self.first.min(other.first);
            self.last = self.last.max(other.last);
        }
    }

    fn event(self, shadow: bool, gateway: &Arc<str>) -> Event {
        Event {
            time: self.last.timestamp(),
            since: self.first.timestamp(),
            count: self.count,
            shadow,
            gateway: gateway.clone(),
            ..Event::default()
        }
    }
}

/// Refusals that have lost their client's name: the enforced, and the shadow.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Others([Run; 2]);

impl Others {
    pub fn add(&mut self, shadow: bool, run: Run) {
        self.0[usize::from(shadow)].join(run);
    }

    pub fn take(&mut self) -> impl Iterator<Item = (bool, Run)> + use<> {
        [false, true].into_iter().zip(mem::take(&mut self.0)).filter(|(_, run)| run.count > 0)
    }

    pub fn take_events(&mut self, gateway: &Arc<str>) -> Vec<Event> {
        self.take().map(|(shadow, run)| run.event(shadow, gateway)).collect()
    }
}

struct Row {
    /// A hash stands for the client, limit and route. Two of 8,192 rows share one about once in
    /// 10^11 full tables, and then only the name on a count is wrong.
    key: u64,
    client: Arc<str>,
    limit: Arc<str>,
    rule: Arc<str>,
    route: Option<Arc<str>>,
    shadow: bool,
    address: Option<IpAddr>,
    retry_after: Duration,
    unreported: Run,
    /// The client's first refusal has had its event.
    is_announced: bool,
}

impl Row {
    fn is_due(&self, now: Time) -> bool {
        let Run { count, first, last } = self.unreported;
        count > 0
            && (!self.is_announced || now.since(last) >= QUIET || now.since(first) >= INTERVAL)
    }
}

#[derive(Default)]
struct Stripe {
    rows: HashTable<Row>,
    others: Others,
}

/// Bounded. When it is full the clients in it keep their rows, and new ones count as others.
#[derive(Default)]
pub(super) struct Table {
    hasher: RandomState,
    stripes: [Mutex<Stripe>; STRIPES],
}

impl Table {
    pub fn add(&self, refusal: &Refusal<'_, impl Hash + Display + ?Sized>) {
        let &Refusal { at, client, address, limit, rule, route, shadow, retry_after } = refusal;
        let key = self.hasher.hash_one((client, rule, route, shadow));
        let run = Run { count: 1, first: at, last: at };
        let mut stripe = self.stripe(key).lock();
        if let Some(row) = stripe.rows.find_mut(key, |row| row.key == key) {
            row.unreported.join(run);
            row.address = address;
            row.retry_after = retry_after;
        } else if stripe.rows.len() < ROWS_PER_STRIPE {
            let row = Row {
                key,
                client: client.to_string().into(),
                limit: limit.into(),
                rule: rule.into(),
                route: route.map(Arc::from),
                shadow,
                address,
                retry_after,
                unreported: run,
                is_announced: false,
            };
            stripe.rows.insert_unique(key, row, |row| row.key);
        } else {
            stripe.others.add(shadow, run);
        }
    }

    /// The keys of the `most` rows with most to report: of those due at `now`, or else of all.
    pub fn heaviest(&self, most: usize, now: Option<Time>) -> Vec<u64> {
        if most == 0 {
            return Vec::new();
        }
        let is_wanted = |row: &&Row| now.map_or(row.unreported.count > 0, |now| row.is_due(now));
        let mut rows = Vec::new();
        for stripe in &self.stripes {
            let stripe = stripe.lock();
            let wanted = stripe.rows.iter().filter(is_wanted);
            rows.extend(wanted.map(|row| (row.unreported.count, row.key)));
        }
        if rows.len() > most {
            rows.select_nth_unstable_by(most, |a, b| b.cmp(a));
            rows.truncate(most);
        }
        rows.into_iter().map(|(_, key)| key).collect()
    }

    /// Empties a row into an event. Unless `whole`, a client's first refusal gets one to itself.
    pub fn report(&self, key: u64, whole: bool, gateway: &Arc<str>) -> Option<Event> {
        let mut stripe = self.stripe(key).lock();
        let row = stripe.rows.find_mut(key, |row| row.key == key)?;
        let run = if whole || row.is_announced {
            row.unreported
        } else {
            Run { count: 1, last: row.unreported.first, ..row.unreported }
        };
        row.is_announced = true;
        row.unreported.count -= run.count;
        Some(Event {
            client: Some(row.client.clone()),
            limit: Some(row.limit.clone()),
            rule: Some(row.rule.clone()),
            route: row.route.clone(),
            address: row.address,
            retry_after_ms: Some(clock::millis_up(row.retry_after)),
            ..run.event(row.shadow, gateway)
        })
    }

    /// Frees the rows idle at `now`, or else all rows, and hands over what has no row.
    pub fn sweep(&self, now: Option<Time>) -> Others {
        let is_idle = |row: &mut Row| now.is_none_or(|now| now.since(row.unreported.last) >= IDLE);
        let mut others = Others::default();
        for stripe in &self.stripes {
            let mut stripe = stripe.lock();
            stripe.rows.extract_if(is_idle).for_each(|row| others.add(row.shadow, row.unreported));
            stripe.others.take().for_each(|(shadow, run)| others.add(shadow, run));
        }
        others
    }

    fn stripe(&self, key: u64) -> &Mutex<Stripe> {
        // `HashTable` uses the lowest and the highest bits.
        &self.stripes[(key >> 32) as usize % STRIPES]
    }
}
