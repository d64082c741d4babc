//! Whom a TLS client trusts.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};

use crate::ConnectorError;

pub(crate) fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc takes minutes to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().expect("ring has them")
}

/// Checks a server's certificate and name against the authorities in `ca_file`, or else the system's.
pub(crate) fn verifying(ca_file: Option<&Path>) -> Result<ClientConfig, ConnectorError> {
    static SYSTEM: LazyLock<Arc<RootCertStore>> =
        LazyLock::new(|| Arc::new(store(rustls_native_certs::load_native_certs().certs)));
    let roots = match ca_file {
        Some(path) => Arc::new(read(path)?),
        None => SYSTEM.clone(),
    };
    Ok(builder().with_root_certificates(roots).with_no_client_auth())
}

fn read(path: &Path) -> Result<RootCertStore, ConnectorError> {
    let wrong = |cause: String| ConnectorError::invalid(format!("can't use the CA file {}: {cause}", path.display()));
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let roots = store(certificates.map_err(|error| wrong(error.to_string()))?);
    if roots.is_empty() { Err(wrong("it has no certificate in PEM form".to_owned())) } else { Ok(roots) }
}

fn store(certificates: Vec<CertificateDer<'_>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots
}
