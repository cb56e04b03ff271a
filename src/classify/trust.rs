//! Stops made-up keys from each getting a fresh budget under `unknown = "trust"`.
//!
//! A request whose key the upstream has not yet accepted is also charged to its address's anonymous
//! budget. This deposit is refunded unless the upstream answers 401 or 403. An address that brings
//! many good keys in a row, such as a partner's proxy, is exempt until one fails: deposits would
//! cap its requests in flight, and double their calls to Redis.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use http::StatusCode;
use quick_cache::sync::Cache;

use super::address::counted_address;
use crate::rules::Subject;

/// How many new keys in a row must be accepted before their address is exempt from deposits.
const GOOD_KEYS_TO_EXEMPT: u8 = 32;
const ADDRESSES: usize = 20_000;

/// One request with an unlisted key.
#[derive(Clone, Copy, Debug)]
pub(super) struct UnlistedKey {
    key: Subject,
    address: IpAddr,
    is_new: bool,
    pub needs_deposit: bool,
}

/// Takes no memory until it is first used.
#[derive(Default)]
pub(super) struct Trust {
    proven: ProvenKeys,
    streaks: OnceLock<Cache<IpAddr, u8>>,
}

impl Trust {
    pub fn assess(&self, key: Subject, address: IpAddr) -> UnlistedKey {
        let address = counted_address(address);
        let is_new = !self.proven.contains(key);
        let needs_deposit = is_new && self.streaks().get(&address) < Some(GOOD_KEYS_TO_EXEMPT);
        UnlistedKey { key, address, is_new, needs_deposit }
    }

    pub fn record_response(&self, unlisted_key: UnlistedKey, status: StatusCode) {
        if is_auth_failure(status) {
            // The key may have been marked as proven by a path that checks no key.
            self.proven.remove(unlisted_key.key);
            self.streaks().remove(&unlisted_key.address);
        } else if unlisted_key.is_new
            && status.as_u16() < 400
            && self.proven.insert(unlisted_key.key)
            && unlisted_key.needs_deposit
        {
            let streak = self.streaks().get(&unlisted_key.address).unwrap_or(0);
            self.streaks().insert(unlisted_key.address, streak.saturating_add(1));
        }
    }

    fn streaks(&self) -> &Cache<IpAddr, u8> {
        self.streaks.get_or_init(|| Cache::new(ADDRESSES))
    }
}

pub(super) fn is_auth_failure(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// Room for two million keys. With one million, about one in 2,000 is evicted and pays a deposit
/// again.
const BUCKETS: usize = 1 << 17;

/// Fingerprints, with 0 for none, in one cache line.
#[derive(Default)]
#[repr(align(64))]
struct FingerprintBucket([AtomicU32; 16]);

/// The keys that an upstream has accepted, in a fixed 8 MB with no lock.
#[derive(Default)]
struct ProvenKeys(OnceLock<Box<[FingerprintBucket]>>);

impl ProvenKeys {
    fn contains(&self, key: Subject) -> bool {
        let (slots, fingerprint) = self.locate(key);
        slots.iter().any(|slot| slot.load(Relaxed) == fingerprint)
    }

    /// Returns whether the key is new.
    fn insert(&self, key: Subject) -> bool {
        let is_new = !self.contains(key);
        if is_new {
            let (slots, fingerprint) = self.locate(key);
            let free = slots.iter().find(|slot| slot.load(Relaxed) == 0);
            free.unwrap_or_else(|| &slots[fastrand::usize(..slots.len())])
                .store(fingerprint, Relaxed);
        }
        is_new
    }

    fn remove(&self, key: Subject) {
        let (slots, fingerprint) = self.locate(key);
        for slot in slots {
            slot.compare_exchange(fingerprint, 0, Relaxed, Relaxed).ok();
        }
    }

    fn locate(&self, Subject([a, b, c, d, e, f, g, h, ..]): Subject) -> (&[AtomicU32], u32) {
        let buckets =
            self.0.get_or_init(|| (0..BUCKETS).map(|_| FingerprintBucket::default()).collect());
        let bucket = &buckets[u32::from_le_bytes([a, b, c, d]) as usize % BUCKETS];
        (&bucket.0, u32::from_le_bytes([e, f, g, h]).max(1))
    }
}
