//! The guard against made-up keys under `unknown = "trust"`.
//!
//! A key not yet seen to work puts down a deposit from its address's anonymous budget, and forfeits
//! it if the upstream turns the key away. An address that brings one good key after another, such
//! as a partner's proxy, is excused until one fails: deposits would cap how many of its requests
//! can be in flight, and double their calls to Redis.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use http::StatusCode;
use quick_cache::sync::Cache;

use super::address::counted_address;
use crate::rules::Subject;

/// How many new keys in a row must work before their address is excused.
const GOOD_RUN: u8 = 32;
const ADDRESSES: usize = 20_000;

/// One request with an unlisted key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trial {
    key: Subject,
    address: IpAddr,
    is_new: bool,
    pub needs_deposit: bool,
}

/// Takes no memory until it is first used.
#[derive(Default)]
pub(super) struct Trust {
    proven: Proven,
    runs: OnceLock<Cache<IpAddr, u8>>,
}

impl Trust {
    pub fn trial(&self, key: Subject, address: IpAddr) -> Trial {
        let address = counted_address(address);
        let is_new = !self.proven.contains(key);
        let needs_deposit = is_new && self.runs().get(&address) < Some(GOOD_RUN);
        Trial { key, address, is_new, needs_deposit }
    }

    pub fn conclude(&self, trial: Trial, status: StatusCode) {
        if is_turned_away(status) {
            // A key that once passed on a path that checks none is found out here.
            self.proven.remove(trial.key);
            self.runs().remove(&trial.address);
        } else if trial.is_new
            && status.as_u16() < 400
            && self.proven.insert(trial.key)
            && trial.needs_deposit
        {
            let run = self.runs().get(&trial.address).unwrap_or(0);
            self.runs().insert(trial.address, run.saturating_add(1));
        }
    }

    fn runs(&self) -> &Cache<IpAddr, u8> {
        self.runs.get_or_init(|| Cache::new(ADDRESSES))
    }
}

pub(super) fn is_turned_away(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// Room for two million keys. With one million, about one in 2,000 is crowded out and has to prove
/// itself again.
const BUCKETS: usize = 1 << 17;

/// Fingerprints, with 0 for none, in one cache line.
#[derive(Default)]
#[repr(align(64))]
struct Bucket([AtomicU32; 16]);

/// The keys seen to work, in a fixed 8 MB with no lock.
#[derive(Default)]
struct Proven(OnceLock<Box<[Bucket]>>);

impl Proven {
    fn contains(&self, key: Subject) -> bool {
        let (slots, print) = self.place(key);
        slots.iter().any(|slot| slot.load(Relaxed) == print)
    }

    /// Returns whether the key is new.
    fn insert(&self, key: Subject) -> bool {
        let is_new = !self.contains(key);
        if is_new {
            let (slots, print) = self.place(key);
            let free = slots.iter().find(|slot| slot.load(Relaxed) == 0);
            free.unwrap_or_else(|| &slots[fastrand::usize(..slots.len())]).store(print, Relaxed);
        }
        is_new
    }

    fn remove(&self, key: Subject) {
        let (slots, print) = self.place(key);
        for slot in slots {
            slot.compare_exchange(print, 0, Relaxed, Relaxed).ok();
        }
    }

    fn place(&self, Subject([a, b, c, d, e, f, g, h, ..]): Subject) -> (&[AtomicU32], u32) {
        let buckets = self.0.get_or_init(|| (0..BUCKETS).map(|_| Bucket::default()).collect());
        let bucket = &buckets[u32::from_le_bytes([a, b, c, d]) as usize % BUCKETS];
        (&bucket.0, u32::from_le_bytes([e, f, g, h]).max(1))
    }
}
