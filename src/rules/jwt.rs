//! How bearer tokens are verified, and the keys that sign them.

use std::time::Duration;

use http::HeaderName;
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use serde::Deserialize;
use serde_json::Value;
use ureq::tls::{Certificate, TlsConfig};

pub struct Jwt {
    pub header: HeaderName,
    pub signer: Signer,
    /// Empty for any.
    pub issuers: Vec<String>,
    /// Empty for any.
    pub audiences: Vec<String>,
    pub client_claim: String,
    pub plan_claim: Option<String>,
    /// The claims that limits count by.
    pub counted_claims: Vec<Box<str>>,
}

pub enum Signer {
    /// From a secret or a file.
    Known(SigningKeys),
    Remote {
        url: String,
        refresh: Duration,
    },
}

#[derive(Default)]
pub struct SigningKeys {
    /// Each with its `kid`.
    keys: Vec<(Option<String>, DecodingKey)>,
}

impl SigningKeys {
    pub(super) fn from_secret(secret: &[u8]) -> Self {
        Self { keys: vec![(None, DecodingKey::from_secret(secret))] }
    }

    /// Reads a JSON Web Key Set. As RFC 7517 asks, keys of kinds that are not known are passed
    /// over.
    pub fn from_jwks(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let set: Set = serde_json::from_str(text).map_err(|error| {
            format!(
                "this is not a JSON Web Key Set (line {}, column {})",
                error.line(),
                error.column()
            )
        })?;
        let signing_key = |key: Value| {
            let key: Jwk = serde_json::from_value(key).ok()?;
            // A key set is public, so a shared secret in one would let anyone sign.
            if matches!(key.algorithm, AlgorithmParameters::OctetKey(_))
                || key.common.public_key_use == Some(PublicKeyUse::Encryption)
            {
                return None;
            }
            Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))
        };
        let keys: Vec<_> = set.keys.into_iter().filter_map(signing_key).collect();
        if keys.is_empty() {
            return Err("the key set has no RSA, EC or Ed25519 signing key".into());
        }
        Ok(Self { keys })
    }

    /// The keys that may have signed a token with this `kid`.
    pub fn candidates(&self, kid: Option<&str>) -> impl Iterator<Item = &DecodingKey> {
        let fits = move |id: &Option<String>| id.as_deref().zip(kid).is_none_or(|(a, b)| a == b);
        self.keys.iter().filter(move |(id, _)| fits(id)).map(|(_, key)| key)
    }
}

/// Fetches the text of a key set. It blocks, for five seconds at most.
pub fn fetch_jwks(url: &str) -> Result<String, String> {
    const MAX_BYTES: u64 = 1 << 20;
    // The system's roots, so that an issuer under a company's own authority is trusted.
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    let agent = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(roots.into()).build())
        .https_only(url.to_ascii_lowercase().starts_with("https:"))
        .timeout_global(Some(Duration::from_secs(5)))
        .build()
        .new_agent();
    let body = agent.get(url).call().map(ureq::http::Response::into_body);
    body.and_then(|body| body.into_with_config().limit(MAX_BYTES).read_to_string())
        .map_err(|error| error.to_string())
}

/// The environment variable that a `secret` written as `${NAME}` is read from.
pub(super) fn variable_named_by(secret: &str) -> Option<&str> {
    secret.strip_prefix("${")?.strip_suffix('}')
}
