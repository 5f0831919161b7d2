//! Checks a server's certificate.
//!
//! rustls applies the rules of the web. The recipes in PostgreSQL's manual make certificates that break three of them,
//! and that libpq accepts. So under roots that the user has named, and only there, these are accepted too:
//!
//! - a certificate that is itself one of the roots;
//! - a certificate of X.509 version 1, which has no extensions;
//! - a host's name that is only in the subject's common name.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::{Certificate, Version};

/// The most certificates that may stand between one of version 1 and its root.
const MAX_INTERMEDIATES: usize = 8;

type Algorithms = [&'static dyn SignatureVerificationAlgorithm];

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts any certificate.
    pub trust: Option<Trust>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub(super) struct Trust {
    roots: RootCertStore,
    /// The same roots, if the user has named them. It is empty if they are the system's.
    private_roots: Vec<CertificateDer<'static>>,
    checks_name: bool,
}

fn bad_encoding<E>(_: E) -> Error {
    CertificateError::BadEncoding.into()
}

fn parse(certificate: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(certificate).map_err(bad_encoding)
}

fn key_of(certificate: &Certificate) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(certificate.tbs_certificate.subject_public_key_info.to_der().map_err(bad_encoding)?.into())
}

fn server_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    match ParsedCertificate::try_from(certificate) {
        Ok(parsed) => Ok(parsed.subject_public_key_info()),
        Err(_) => key_of(&parse(certificate)?),
    }
}

fn is_signed(key: &SubjectPublicKeyInfoDer<'_>, message: &[u8], signature: &[u8], algorithms: &Algorithms) -> bool {
    let Ok(key) = webpki::RawPublicKeyEntity::try_from(key) else { return false };
    algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), Error> {
    let validity = &certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }
    Ok(())
}

/// Whether `issuer` may sign a certificate that has `below` intermediates under it, itself included.
/// An issuer with a restriction that is not checked here may not.
fn may_issue(issuer: &Certificate, below: usize, is_root: bool) -> bool {
    let content = &issuer.tbs_certificate;
    let is_authority = match content.get::<BasicConstraints>() {
        Ok(Some((_, basic))) => basic.ca && basic.path_len_constraint.is_none_or(|most| below <= most.into()),
        Ok(None) => is_root && content.version == Version::V1,
        Err(_) => false,
    };
    let signs = content.get::<KeyUsage>().is_ok_and(|usage| usage.is_none_or(|(_, usage)| usage.key_cert_sign()));
    let is_restricted = content.extensions.iter().flatten().any(|extension| {
        let is_checked = [BasicConstraints::OID, KeyUsage::OID].contains(&extension.extn_id);
        let restricts = [NameConstraints::OID, ExtendedKeyUsage::OID].contains(&extension.extn_id);
        restricts || (extension.critical && !is_checked)
    });
    is_authority && signs && !is_restricted
}

fn has_signed(issuer: &Certificate, certificate: &Certificate, algorithms: &Algorithms) -> bool {
    let content = &certificate.tbs_certificate;
    let (Ok(key), Ok(message)) = (key_of(issuer), content.to_der()) else { return false };
    content.issuer == issuer.tbs_certificate.subject
        && is_signed(&key, &message, certificate.signature.raw_bytes(), algorithms)
}

fn may_constrain_names(issuer: &CertificateDer<'_>) -> bool {
    !parse(issuer).is_ok_and(|issuer| matches!(issuer.tbs_certificate.get::<NameConstraints>(), Ok(None)))
}

/// Whether `name` is the common name, in which a leading `*` stands for one label. Alternative names overrule it.
fn has_common_name(certificate: &Certificate, name: &ServerName<'_>) -> bool {
    let content = &certificate.tbs_certificate;
    if !matches!(content.get::<SubjectAltName>(), Ok(None)) {
        return false;
    }
    let mut attributes = content.subject.0.iter().flat_map(|part| part.0.iter());
    let Some(common) = attributes.find(|attribute| attribute.oid == COMMON_NAME) else { return false };
    let host = name.to_str();
    match (common.value.value().strip_prefix(b"*."), name) {
        (Some(domain), ServerName::DnsName(_)) => {
            host.split_once('.').is_some_and(|(_, rest)| rest.as_bytes().eq_ignore_ascii_case(domain))
        }
        _ => host.as_bytes().eq_ignore_ascii_case(common.value.value()),
    }
}

impl Trust {
    /// The system's roots vouch for anybody's name, so with them the name is always checked.
    pub fn public(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        let (_, ignored) = roots.add_parsable_certificates(certificates);
        if ignored > 0 {
            tracing::debug!(ignored, "some root certificates cannot be parsed");
        }
        Self { roots, private_roots: Vec::new(), checks_name: true }
    }

    pub fn private(certificates: Vec<CertificateDer<'static>>, checks_name: bool) -> Self {
        Self { private_roots: certificates.clone(), checks_name, ..Self::public(certificates) }
    }

    fn check_issuer(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &Algorithms,
    ) -> Result<(), Error> {
        if self.private_roots.iter().any(|root| root[..] == certificate[..]) {
            return check_dates(&parse(certificate)?, now);
        }
        match ParsedCertificate::try_from(certificate) {
            Ok(parsed) => {
                verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms)
            }
            Err(error) => match parse(certificate)? {
                old if old.tbs_certificate.version == Version::V1 && old.tbs_certificate.extensions.is_none() => {
                    self.check_version_1(old, intermediates, now, algorithms)
                }
                _ => Err(error),
            },
        }
    }

    /// Follows the issuers of a certificate of version 1 up to a private root.
    fn check_version_1(
        &self,
        mut certificate: Certificate,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &Algorithms,
    ) -> Result<(), Error> {
        check_dates(&certificate, now)?;
        let intermediates = &intermediates[..intermediates.len().min(MAX_INTERMEDIATES)];
        for below in 0..=intermediates.len() {
            let find_issuer = |candidates: &[CertificateDer<'_>], is_root: bool| {
                candidates.iter().filter_map(|candidate| parse(candidate).ok()).find(|issuer| {
                    may_issue(issuer, below, is_root)
                        && check_dates(issuer, now).is_ok()
                        && has_signed(issuer, &certificate, algorithms)
                })
            };
            if find_issuer(&self.private_roots, true).is_some() {
                return Ok(());
            }
            let Some(issuer) = find_issuer(intermediates, false) else { break };
            certificate = issuer;
        }
        Err(CertificateError::UnknownIssuer.into())
    }

    fn check_name(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
    ) -> Result<(), Error> {
        // rustls applies an issuer's name constraints only to alternative names, so a common name would escape them.
        let mut issuers = intermediates.iter().chain(&self.private_roots);
        let trusts_common_name = !self.private_roots.is_empty() && !issuers.any(may_constrain_names);
        if trusts_common_name && parse(certificate).is_ok_and(|parsed| has_common_name(&parsed, name)) {
            return Ok(());
        }
        let parsed = ParsedCertificate::try_from(certificate).map_err(|_| CertificateError::NotValidForName)?;
        verify_server_name(&parsed, name)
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
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            trust.check_issuer(certificate, intermediates, now, self.algorithms.all)?;
            if trust.checks_name {
                trust.check_name(certificate, intermediates, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = server_key(certificate)?;
        let of_scheme = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        if of_scheme.is_some_and(|(_, algorithms)| is_signed(&key, message, signed.signature(), algorithms)) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &server_key(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
