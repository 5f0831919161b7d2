//! The TLS settings, with the meanings that libpq gives them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tokio_postgres::config::SslMode;

use super::settings::{Settings, describe, must_be, users_file};
use super::verifier::{Trust, Verifier};
use crate::{Error, Result};

fn unusable(error: rustls::Error) -> Error {
    Error::invalid(format!("cannot use TLS: {error}"))
}

fn default_file(name: &str) -> Option<PathBuf> {
    users_file(&format!(".postgresql/{name}"), name)
}

fn read(setting: &str, path: &Path) -> Result<Vec<u8>> {
    let fault = |error| Error::invalid(format!("cannot read {} {}: {error}", describe(setting), path.display()));
    std::fs::read(path).map_err(fault)
}

fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&read(setting, path)?).collect::<Result<Vec<_>, _>>();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| must_be(setting, "a PEM file of certificates"))
}

fn system_certificates() -> Vec<CertificateDer<'static>> {
    let found = rustls_native_certs::load_native_certs();
    for error in &found.errors {
        if found.certs.is_empty() {
            tracing::warn!(%error, "cannot read the system's root certificates");
        } else {
            tracing::debug!(%error, "cannot read some of the system's root certificates");
        }
    }
    found.certs
}

/// Whether TLS is used, and which certificates a server may then have. `None` accepts any.
fn take_trust(settings: &mut Settings) -> Result<(SslMode, Option<Trust>)> {
    let root = settings.take("sslrootcert");
    let uses_system = root.as_deref() == Some("system");
    let requires_tls = settings.take("requiressl").as_deref() == Some("1");
    let given = settings.take("sslmode");
    let mode = match given.as_deref() {
        None | Some("verify-full") if uses_system => return Ok((SslMode::Require, Some(system_trust()))),
        Some(_) if uses_system => return Err(must_be("sslmode", "verify-full with sslrootcert=system")),
        Some(mode) => mode,
        None if requires_tls => "require",
        None => "prefer",
    };
    let root = root.map(PathBuf::from);
    let (ssl_mode, root) = match mode {
        "disable" => return Ok((SslMode::Disable, None)),
        "allow" | "prefer" => (SslMode::Prefer, root),
        "require" | "verify-ca" | "verify-full" => (SslMode::Require, root.or_else(|| default_file("root.crt"))),
        _ => return Err(must_be("sslmode", "disable, allow, prefer, require, verify-ca or verify-full")),
    };
    let trust = match root {
        Some(path) => Some(Trust::private(certificates("sslrootcert", &path)?, mode == "verify-full")),
        None => mode.starts_with("verify-").then(system_trust),
    };
    Ok((ssl_mode, trust))
}

fn system_trust() -> Trust {
    Trust::public(system_certificates())
}

fn take_versions(settings: &mut Settings) -> Result<Vec<&'static SupportedProtocolVersion>> {
    const NAMES: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
    let mut take_bound = |setting: &str, default: usize| match settings.take(setting) {
        None => Ok(default),
        Some(given) => {
            let minor = NAMES.iter().position(|name| name.eq_ignore_ascii_case(&given));
            minor.ok_or_else(|| must_be(setting, "TLSv1.2 or TLSv1.3"))
        }
    };
    let allowed = take_bound("ssl_min_protocol_version", 0)?..=take_bound("ssl_max_protocol_version", 3)?;
    let supported = [(3, &TLS13), (2, &TLS12)].into_iter();
    Ok(supported.filter(|(minor, _)| allowed.contains(minor)).map(|(_, version)| version).collect())
}

/// The files of the client's own certificate and key.
fn take_identity(settings: &mut Settings) -> Result<Option<(PathBuf, PathBuf)>> {
    let chain = settings.take("sslcert").map(PathBuf::from).or_else(|| default_file("postgresql.crt"));
    let key = settings.take("sslkey").map(PathBuf::from);
    match settings.take("sslcertmode").as_deref() {
        None | Some("allow") => {}
        Some("disable") => return Ok(None),
        Some(_) => return Err(must_be("sslcertmode", "allow or disable")),
    }
    if chain.is_none() && key.is_none() {
        return Ok(None);
    }
    let both = chain.zip(key.or_else(|| default_file("postgresql.key")));
    both.map(Some).ok_or_else(|| Error::invalid("sslcert and sslkey go together"))
}

/// It leaves the certificate unparsed, since rustls cannot parse one of version 1. The server checks the pair.
fn load_identity(chain: &Path, key: &Path, provider: &CryptoProvider) -> Result<SingleCertAndKey> {
    let key = PrivateKeyDer::from_pem_slice(&read("sslkey", key)?);
    let key = key.map_err(|_| must_be("sslkey", "a PEM key with no passphrase"))?;
    let key = provider.key_provider.load_private_key(key).map_err(unusable)?;
    Ok(CertifiedKey::new(certificates("sslcert", chain)?, key).into())
}

/// Takes all the settings that are about TLS.
pub(super) fn take(settings: &mut Settings) -> Result<(SslMode, ClientConfig)> {
    let provider = Arc::new(crate::tls::provider());
    let (mode, trust) = take_trust(settings)?;
    let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider));
    let builder = builder.with_protocol_versions(&take_versions(settings)?).map_err(unusable)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match take_identity(settings)?.filter(|_| mode != SslMode::Disable) {
        Some((chain, key)) => builder.with_client_cert_resolver(Arc::new(load_identity(&chain, &key, &provider)?)),
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = settings.take("sslsni").as_deref() != Some("0");
    // A server requires this with `sslnegotiation=direct`, and accepts it otherwise.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok((mode, config))
}
