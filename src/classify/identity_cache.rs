//! What a gateway has learned about credentials: signing keys, verified tokens, and the unlisted
//! keys that upstreams accept. It survives reloads of the rules.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::token::{FetchedKeys, Tokens};
use super::trust::Trust;
use crate::rules::{SigningKeys, Subject};

#[derive(Default)]
pub struct IdentityCache {
    pub(super) tokens: Tokens,
    pub(super) trust: Trust,
}

impl IdentityCache {
    /// Takes `jwks` as the key set at `url`. A set that cannot be used leaves the last one in
    /// place.
    pub fn set_signing_keys(&self, url: &str, jwks: &str) -> Result<(), String> {
        let keys = SigningKeys::from_jwks(jwks)?;
        let Subject(version) = Subject::of(&[jwks.as_bytes()]);
        self.tokens.fetched.store(Arc::new(FetchedKeys { url: url.into(), version, keys }));
        Ok(())
    }

    /// Whether a token has named a signing key that is not known, since this was last asked.
    pub fn take_missing_key(&self) -> bool {
        self.tokens.is_key_missing.swap(false, Ordering::Relaxed)
    }
}
