//! TLS to Redis. The files are read for each new connection, so they can be renewed in place.

use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::RedisError;
use crate::config::settings::RedisTls;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// Blocks on the files.
pub fn client_config(tls: &RedisTls) -> Result<ClientConfig, RedisError> {
    let roots = match &tls.ca {
        None => SYSTEM_ROOTS.clone(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            for certificate in certificates("ca", path)? {
                roots.add(certificate).map_err(|cause| unusable("ca", path, cause))?;
            }
            Arc::new(roots)
        }
    };
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("aws-lc supports the default versions")
        .with_root_certificates(roots);
    let (Some(cert), Some(key)) = (&tls.cert, &tls.key) else {
        return Ok(config.with_no_client_auth());
    };
    let chain = certificates("cert", cert)?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable("key", key, cause))?;
    config.with_client_auth_cert(chain, secret).map_err(|cause| unusable("key", key, cause))
}

fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, RedisError> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(unusable(setting, path, "it holds no PEM certificate"))
        }
        found => found.map_err(|cause| unusable(setting, path, cause)),
    }
}

fn unusable(setting: &str, path: &Path, cause: impl Display) -> RedisError {
    RedisError::Settings(format!(
        "cannot use {} as the TLS `{setting}` for Redis: {cause}",
        path.display()
    ))
}
