//! What the TLS clients share.

/// The other provider, aws-lc, needs CMake or NASM on some systems and minutes to build.
#[allow(deprecated)]
pub(crate) fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The clients take their cryptography from the process. A choice that the program made stands.
#[cfg(any(feature = "redis", feature = "s3"))]
pub(crate) fn choose_provider() {
    // This fails only if a provider is installed already.
    let _ = provider().install_default();
}

/// The PEM file that a URL's `parameter` names.
#[cfg(feature = "redis")]
pub(crate) fn take_pem(url: &mut crate::url::Url, parameter: &str) -> crate::Result<Option<Vec<u8>>> {
    let read = |path: String| {
        std::fs::read(&path).map_err(|error| crate::Error::invalid(format!("cannot read {parameter} {path}: {error}")))
    };
    url.take(parameter).map(read).transpose()
}
