//! A `postgres://` URL, with the meaning that libpq gives its `sslmode`.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::with_causes;
use crate::tls::take_pem;
use crate::url::Url;
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Target {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

#[derive(Debug)]
struct Verifier {
    /// `None` takes any certificate.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

fn certificates(pem: &[u8], parameter: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| Error::invalid(format!("{parameter} must name a PEM file of certificates")))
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

fn roots(pem: Option<&[u8]>) -> Result<RootCertStore> {
    let found = match pem {
        Some(pem) => certificates(pem, "sslrootcert")?,
        None => system_certificates(),
    };
    let mut roots = RootCertStore::empty();
    let (_, ignored) = roots.add_parsable_certificates(found);
    if ignored > 0 {
        tracing::debug!(ignored, "some root certificates cannot be parsed");
    }
    Ok(roots)
}

fn tls(url: &mut Url) -> Result<(SslMode, ClientConfig)> {
    let (mode, root) = (url.take("sslmode"), take_pem(url, "sslrootcert")?);
    let (mode, checks_issuer, checks_name) = match mode.as_deref() {
        Some("disable") => (SslMode::Disable, false, false),
        None | Some("allow" | "prefer") => (SslMode::Prefer, root.is_some(), false),
        Some("require") => (SslMode::Require, root.is_some(), false),
        // The system's roots vouch for anybody's name, so with them the name is checked too.
        Some("verify-ca") => (SslMode::Require, true, root.is_none()),
        Some("verify-full") => (SslMode::Require, true, true),
        Some(_) => return Err(Error::invalid("sslmode must be disable, prefer, require, verify-ca or verify-full")),
    };
    let (provider, fault) = (crate::tls::provider(), |error| Error::invalid(format!("cannot use TLS: {error}")));
    let roots = checks_issuer.then(|| roots(root.as_deref())).transpose()?;
    let verifier = Verifier { roots, checks_name, algorithms: provider.signature_verification_algorithms };
    let builder =
        ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions().map_err(fault)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match (take_pem(url, "sslcert")?, take_pem(url, "sslkey")?) {
        (None, None) => builder.with_no_client_auth(),
        (Some(chain), Some(key)) => {
            let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| Error::invalid("sslkey must name a PEM key"))?;
            builder.with_client_auth_cert(certificates(&chain, "sslcert")?, key).map_err(fault)?
        }
        _ => return Err(Error::invalid("sslcert and sslkey go together")),
    };
    Ok((mode, config))
}

impl Target {
    pub fn parse(mut url: Url) -> Result<Self> {
        let (mode, tls) = tls(&mut url)?;
        let text = format!("postgres://{}?{}", url.body, url.parameters.join("&"));
        let mut config: Config = text.trim_end_matches('?').parse().map_err(|error| {
            // The cause may quote part of a password that was not escaped.
            let cause = if url.parameters.concat().contains('@') {
                String::new()
            } else {
                format!(" ({})", with_causes(&error))
            };
            Error::invalid(format!(
                "write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded{cause}"
            ))
        })?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(Error::invalid("the postgres:// URL has no host; give one, or ?host=DIRECTORY for a socket"));
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("retide");
        }
        config.ssl_mode(mode);
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
