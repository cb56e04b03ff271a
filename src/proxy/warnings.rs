//! Faults that can recur with every request, logged so that they cannot flood the log.

use std::fmt;
use std::sync::Once;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use crate::clock;

const QUIET_FOR: Duration = Duration::from_secs(10);

pub struct Warnings {
    pub(super) accept: Recurring,
    pub(super) proxy_protocol: Recurring,
    pub(super) untrusted_proxy: Once,
}

impl Default for Warnings {
    fn default() -> Self {
        let (accept, proxy_protocol) = Default::default();
        Self { accept, proxy_protocol, untrusted_proxy: Once::new() }
    }
}

/// One kind of fault. Holds when it may next be logged, in microseconds since the epoch.
#[derive(Default)]
pub struct Recurring(AtomicI64);

impl Recurring {
    pub fn warn(&self, message: fmt::Arguments) {
        let now = clock::now();
        let claim = |next| (next <= now.micros()).then(|| (now + QUIET_FOR).micros());
        if self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim).is_ok() {
            tracing::warn!("{message}");
        }
    }
}
