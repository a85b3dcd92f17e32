//! Tells the service who the caller is.
//!
//! Behind sordino the service's peer is its own host, so it can no longer tell its ingress from
//! anyone else. sordino makes that distinction for it.

use std::net::IpAddr;

use http::header::FORWARDED;
use http::{HeaderName, HeaderValue};

use super::Exchange;
use super::trust::Trust;
use crate::decision::protocol::remove_where;
use crate::telemetry::Fault;
use crate::upstream::Request;

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// Gives whether the request has forwarding headers that are believed.
pub fn name_the_peer(message: &mut Request, exchange: &Exchange) -> bool {
    let Request { head, more_headers, .. } = message;
    let (headers, caller) = (&mut head.headers, &exchange.caller);
    let has_claims = headers.keys().any(is_claim);
    let is_believed = has_claims && caller.trust(&exchange.config) == Trust::Trusted;
    if has_claims && !is_believed {
        exchange.telemetry().fault(Fault::UntrustedHeaders, &Untrusted(caller.address()));
        let had_forwarded = headers.contains_key(FORWARDED);
        let had_real_ip = headers.contains_key(&X_REAL_IP);
        remove_where(headers, is_claim);
        if had_forwarded {
            headers.insert(FORWARDED, forwarded_for(caller.address()));
        }
        if had_real_ip {
            more_headers.push(("x-real-ip", caller.address_text().clone()));
        }
    }
    if !(is_believed && headers.contains_key(&X_FORWARDED_FOR)) {
        more_headers.push(("x-forwarded-for", caller.address_text().clone()));
    }
    is_believed
}

#[derive(Debug, thiserror::Error)]
#[error("{0} sent forwarding headers, and forwarded.trusted does not name it")]
struct Untrusted(IpAddr);

/// The headers that servers believe of a trusted proxy. WSGI servers read `_` as `-`.
fn is_claim(name: &HeaderName) -> bool {
    const CLAIMS: [&str; 9] =
        ["for", "proto", "protocol", "scheme", "ssl", "host", "server", "port", "prefix"];
    // Every header of every request comes here, and few begin as one of these does.
    if !matches!(name.as_str().as_bytes(), [b'x', _, b'f' | b'r', ..] | [b'f' | b's' | b'p', ..]) {
        return false;
    }
    let mut words = name.as_str().split(['-', '_']);
    match std::array::from_fn(|_| words.next()) {
        [Some("x"), Some("forwarded"), Some(claim), None] => CLAIMS.contains(&claim),
        [Some("x"), Some("real"), Some("ip"), None] | [Some("forwarded"), None, ..] => true,
        [Some("script"), Some("name"), None, _] | [Some("path"), Some("info"), None, _] => true,
        _ => false,
    }
}

/// A `Forwarded` header's value, as RFC 7239 writes it.
fn forwarded_for(address: IpAddr) -> HeaderValue {
    let element = match address {
        IpAddr::V4(address) => format!("for={address}"),
        IpAddr::V6(address) => format!("for=\"[{address}]\""),
    };
    element.try_into().expect("an IP address is a valid header value")
}
