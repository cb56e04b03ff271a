//! The unlisted keys that an upstream has been seen to accept, in a fixed 8 MB with no lock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::rules::Subject;

/// Room for two million keys. With one million, about one in 2,000 is crowded out and has to prove
/// itself again.
const BUCKETS: usize = 1 << 17;

/// Fingerprints, with 0 for none, in one cache line.
#[derive(Default)]
#[repr(align(64))]
struct Bucket([AtomicU32; 16]);

#[derive(Default)]
pub(super) struct Proven(OnceLock<Box<[Bucket]>>);

impl Proven {
    pub fn contains(&self, key: Subject) -> bool {
        let (slots, print) = self.place(key);
        slots.iter().any(|slot| slot.load(Relaxed) == print)
    }

    pub fn insert(&self, key: Subject) {
        if !self.contains(key) {
            let (slots, print) = self.place(key);
            let free = slots.iter().find(|slot| slot.load(Relaxed) == 0);
            free.unwrap_or_else(|| &slots[fastrand::usize(..slots.len())]).store(print, Relaxed);
        }
    }

    pub fn remove(&self, key: Subject) {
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
