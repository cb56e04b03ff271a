//! What a request asks of the limiter.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use crate::rules::Limit;

/// One request's claim on one limit.
#[derive(Clone, Debug)]
pub struct Charge {
    pub limit: Arc<Limit>,
    pub subject: Subject,
    /// At least 1.
    pub cost: u64,
}

pub type Charges = SmallVec<[Charge; 4]>;

/// Whom a limit counts: a digest, so that no API key reaches Redis and no text can shape a key.
///
/// Part of the stored format: changing the digest's input orphans every count in Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject(pub [u8; 12]);

impl Subject {
    /// The digest of `parts`, each prefixed by its length so that no two lists are confused.
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut digest = Sha256::new();
        for part in parts {
            digest.update((part.len() as u32).to_be_bytes());
            digest.update(part);
        }
        let digest = digest.finalize();
        Self(std::array::from_fn(|index| digest[index]))
    }
}
