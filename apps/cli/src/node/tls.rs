//! The certificate of a node's API.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::exit::Usage;
use crate::http::Identity;

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc takes minutes to build")]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Those in the PEM file that `flag` names.
pub fn certificates(flag: &str, path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let wrong =
        |cause: &dyn std::fmt::Display| Usage::error(format!("{flag} `{}` can't be used: {cause}", path.display()));
    let text = crate::text_file::read(path).map_err(|error| wrong(&error))?;
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().map_err(|error| wrong(&error))?;
    if found.is_empty() { Err(wrong(&"it has no certificate in PEM form")) } else { Ok(found) }
}

fn load(certificate: &Path, key: &Path) -> anyhow::Result<Arc<ServerConfig>> {
    let wrong =
        |cause: &dyn std::fmt::Display| Usage::error(format!("--tls-key `{}` can't be used: {cause}", key.display()));
    let (chain, text) =
        (certificates("--tls-cert", certificate)?, crate::text_file::read(key).map_err(|error| wrong(&error))?);
    let key =
        PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| wrong(&"it has no unencrypted key in PEM form"))?;
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(chain, key).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => wrong(&"it isn't the key of the first certificate in --tls-cert"),
        error => wrong(&error),
    });
    Ok(Arc::new(config?))
}

/// Reads the files, and again at each SIGHUP. Connections that are open go on.
pub fn follow(certificate: Option<PathBuf>, key: Option<PathBuf>) -> anyhow::Result<Option<Identity>> {
    let (certificate, key) = match (certificate, key) {
        (None, None) => return Ok(None),
        (Some(certificate), Some(key)) => (certificate, key),
        _ => return Err(Usage::error("--tls-cert and --tls-key go together")),
    };
    let ((renew, identity), mut hangups) = (watch::channel(load(&certificate, &key)?), signal(SignalKind::hangup())?);
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match load(&certificate, &key).map(|config| renew.send_replace(config)) {
                Ok(_) => tracing::info!("the certificate was read again"),
                Err(error) => tracing::error!("{error}; the node goes on with the certificate that it had"),
            }
        }
    });
    Ok(Some(identity))
}
