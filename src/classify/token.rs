//! Verifies bearer tokens, and remembers those that passed so that each is checked once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use jsonwebtoken::Validation;
use quick_cache::sync::Cache;
use serde_json::Value;

use crate::clock::Time;
use crate::rules::{Jwt, Rules, Signer, SigningKeys, Subject, is_customer_name};

/// About 30 MB when full.
const CACHED_TOKENS: usize = 100_000;
/// For an issuer whose clock differs from ours.
const LEEWAY_SECS: i64 = 30;

/// What a verified token says.
#[derive(Debug)]
pub(super) struct Claims {
    pub customer: Arc<str>,
    pub subject: Subject,
    pub plan: Option<String>,
    /// The claims that limits count by, and their values.
    counted: Vec<(Box<str>, String)>,
    /// In Unix seconds.
    valid: std::ops::Range<i64>,
}

impl Claims {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.counted.iter().find(|(claim, _)| **claim == *name).map(|(_, value)| &**value)
    }
}

/// The key set that was last fetched.
#[derive(Default)]
pub(super) struct FetchedKeys {
    pub url: String,
    /// The digest of its text.
    pub version: [u8; 12],
    pub keys: SigningKeys,
}

#[derive(Default)]
pub(super) struct Tokens {
    pub fetched: ArcSwap<FetchedKeys>,
    /// A token named a key that the fetched set lacks, as happens when keys are rotated.
    pub is_key_missing: AtomicBool,
    /// Keyed by a digest of the token, the rules and the signing keys, so that after a change of
    /// rules or keys a token is verified again.
    verified: OnceLock<Cache<Subject, Arc<Claims>>>,
}

impl Tokens {
    pub fn verify(&self, rules: &Rules, token: &[u8], now: Time) -> Option<Arc<Claims>> {
        let jwt = rules.jwt.as_ref()?;
        let fetched = self.fetched.load();
        let keys = match &jwt.signer {
            Signer::Known(keys) => keys,
            Signer::Remote { url, .. } if *url == fetched.url => &fetched.keys,
            Signer::Remote { .. } => return None,
        };
        let verified = self.verified.get_or_init(|| Cache::new(CACHED_TOKENS));
        let entry = Subject::of(&[rules.digest().as_bytes(), &fetched.version, token]);
        let claims = verified.get(&entry).or_else(|| {
            let claims = Arc::new(claims(jwt, &self.decode(jwt, keys, token)?)?);
            verified.insert(entry, claims.clone());
            Some(claims)
        })?;
        claims.valid.contains(&now.secs()).then_some(claims)
    }

    /// The payload of a token that is rightly signed and meant for us. The library refuses an
    /// algorithm of another family than the key's, and `none`.
    fn decode(&self, jwt: &Jwt, keys: &SigningKeys, token: &[u8]) -> Option<Value> {
        let token = str::from_utf8(token).ok()?;
        let header = jsonwebtoken::decode_header(token).ok()?;
        let mut validation = Validation::new(header.alg);
        // Times are checked on each use, by the request's clock.
        validation.validate_exp = false;
        validation.validate_aud = !jwt.audiences.is_empty();
        validation.required_spec_claims.clear();
        if !jwt.audiences.is_empty() {
            validation.set_audience(&jwt.audiences);
            validation.required_spec_claims.insert("aud".into());
        }
        if !jwt.issuers.is_empty() {
            validation.set_issuer(&jwt.issuers);
            validation.required_spec_claims.insert("iss".into());
        }
        let mut candidates = keys.candidates(header.kid.as_deref()).peekable();
        if candidates.peek().is_none() {
            self.is_key_missing.store(true, Ordering::Relaxed);
        }
        candidates.find_map(|key| Some(jsonwebtoken::decode(token, key, &validation).ok()?.claims))
    }
}

fn claims(jwt: &Jwt, payload: &Value) -> Option<Claims> {
    // A name with dots is a claim of that name, or else a way into nested objects.
    let text = |name: &str| {
        let nested = || name.split('.').try_fold(payload, |value, key| value.get(key));
        match payload.get(name).or_else(nested)? {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    };
    let time =
        |name, absent| payload.get(name).map_or(Some(absent), |time| Some(time.as_f64()? as i64));
    let customer = text(&jwt.client_claim).filter(|name| is_customer_name(name))?;
    Some(Claims {
        subject: Subject::customer(&customer),
        customer: customer.into(),
        plan: jwt.plan_claim.as_deref().and_then(text),
        counted: jwt.counted_claims.iter().filter_map(|c| Some((c.clone(), text(c)?))).collect(),
        valid: time("nbf", i64::MIN)?.saturating_sub(LEEWAY_SECS)
            ..time("exp", i64::MAX)?.saturating_add(LEEWAY_SECS),
    })
}
