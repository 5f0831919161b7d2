//! A `redis://` or `rediss://` URL.

use redis::{Client, ClientTlsConfig, IntoConnectionInfo, TlsCertificates};

use super::router::{Address, Router};
use crate::tls::{choose_provider, take_pem};
use crate::url::Url;
use crate::{Error, Options, Result};

/// `HOST:PORT`, where an IPv6 host may be in brackets.
pub(super) fn address(text: &str) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']).into(), port.parse().ok()?))
}

pub(super) fn router(mut url: Url, name: &str, options: &Options) -> Result<Router> {
    let seed = |text: String| address(&text).ok_or_else(|| Error::invalid("write each node in the URL as HOST:PORT"));
    let seeds = std::iter::from_fn(|| url.take("node")).map(seed).collect::<Result<_>>()?;
    let root_cert = take_pem(&mut url, "sslrootcert")?;
    let client_tls = match (take_pem(&mut url, "sslcert")?, take_pem(&mut url, "sslkey")?) {
        (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
        (None, None) => None,
        _ => return Err(Error::invalid("sslcert and sslkey go together")),
    };
    url.finish("namespace, timeout_ms, latest_prefix, node, sslrootcert, sslcert and sslkey")?;

    let form = "write redis://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded";
    // A fragment is refused, since `#insecure` would make the client skip its check of the certificate.
    let plain = Some(format!("{}://{}", url.scheme, url.body)).filter(|text| !text.contains('#'));
    let mut info = plain.and_then(|text| text.into_connection_info().ok()).ok_or_else(|| Error::invalid(form))?;
    choose_provider();
    if root_cert.is_some() || client_tls.is_some() {
        let client = Client::build_with_tls(info, TlsCertificates { client_tls, root_cert });
        let fault = |error| Error::invalid(format!("certificates need rediss:// and PEM files: {error}"));
        info = client.map_err(fault)?.get_connection_info().clone();
    }
    Router::new(&info, seeds, name, options.timeout)
}
