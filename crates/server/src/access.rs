//! Who may ask for what.

use std::net::IpAddr;

use axum::http::{HeaderMap, HeaderName, Method, header};
use axum::{Extension, Json};
use serde::Serialize;
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use crate::problem::{Problem, Result};
use crate::settings::Settings;
use crate::site;

/// What a request's token allows.
#[derive(Clone, Copy, Serialize, ToSchema)]
pub(crate) struct Access {
    /// It is false for the read-only token.
    can_write: bool,
}

/// What the token of this request allows.
#[utoipa::path(get, path = "/v1/access", tag = "server", responses((status = 200, body = Access)))]
pub(crate) async fn get_access(Extension(access): Extension<Access>) -> Json<Access> {
    Json(access)
}

fn text_of(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Whether the `Host` is a loopback address, and any `Origin` is this server. A page from another site can make a
/// browser send requests here, either across origins or by DNS rebinding, and those must be refused.
fn is_local(headers: &HeaderMap) -> bool {
    let host = text_of(headers, header::HOST).filter(|host| is_loopback(host));
    host.is_some() && text_of(headers, header::ORIGIN).is_none_or(|origin| origin.strip_prefix("http://") == host)
}

fn has_bearer_token(headers: &HeaderMap, token: Option<&str>) -> bool {
    let given = text_of(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    given.zip(token).is_some_and(|((scheme, given), token)| {
        scheme.eq_ignore_ascii_case("bearer") && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
    })
}

/// Any request that is not known to be harmless counts as a change, so a new route is closed to the read-only token
/// from the start. It follows that no GET may ever change anything.
fn may_change_something(method: &Method, route: &str) -> bool {
    !(method == Method::GET || method == Method::HEAD || site::is_stateless(route))
}

/// Lets a request in, or says why not.
pub(crate) fn admit(settings: &Settings, method: &Method, route: &str, headers: &HeaderMap) -> Result<Access> {
    if settings.token.is_none() && settings.read_token.is_none() {
        if is_local(headers) {
            return Ok(Access { can_write: true });
        }
        let detail = "the Host or Origin is foreign; start the server with a token to serve others";
        return Err(Problem::new("forbidden", detail));
    }
    if has_bearer_token(headers, settings.token.as_deref()) {
        return Ok(Access { can_write: true });
    }
    if has_bearer_token(headers, settings.read_token.as_deref()) {
        if may_change_something(method, route) {
            return Err(Problem::new("forbidden", "this token is read-only; a change needs the server's other token"));
        }
    } else if !site::is_public(route) {
        return Err(Problem::new("unauthorized", "send the server's token, as Authorization: Bearer TOKEN"));
    }
    Ok(Access { can_write: false })
}
