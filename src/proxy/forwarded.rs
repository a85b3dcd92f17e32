//! Tells the service who the caller is.
//!
//! Behind sordino the service's peer is always loopback, so it can no longer tell its ingress from
//! anyone else. With `forwarded.trusted`, sordino makes that distinction for it.

use std::net::IpAddr;

use http::header::FORWARDED;
use http::{HeaderName, HeaderValue};
use ipnet::IpNet;

use super::Caller;
use super::headers::remove_where;
use crate::protocol::fold_lines;
use crate::upstream::Request;

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

pub(super) fn name_the_peer(message: &mut Request, caller: &Caller, trusted: Option<&[IpNet]>) {
    let headers = &mut message.head.headers;
    if trusted.is_none() && !headers.keys().any(|name| name == X_FORWARDED_FOR) {
        return message.more_headers.push(("x-forwarded-for", caller.address_text.clone()));
    }
    let peer = HeaderValue::from_str(&caller.address_text);
    let peer = peer.expect("an IP address is a valid header value");
    let Some(trusted) = trusted else {
        if headers.append(&X_FORWARDED_FOR, peer) {
            fold_lines(headers, &X_FORWARDED_FOR, ", ");
        }
        return;
    };
    if !trusted.iter().any(|network| network.contains(&caller.address)) {
        let sent = [&FORWARDED, &X_REAL_IP].map(|name| headers.contains_key(name));
        remove_where(headers, is_forwarding_header);
        if sent[0] {
            headers.insert(FORWARDED, forwarded_for(caller.address));
        }
        if sent[1] {
            headers.insert(&X_REAL_IP, peer.clone());
        }
    }
    // Without the header, the service would take loopback for the caller.
    headers.entry(&X_FORWARDED_FOR).or_insert(peer);
}

/// The headers that servers believe of a trusted proxy. WSGI servers read `_` as `-`.
fn is_forwarding_header(name: &HeaderName) -> bool {
    const CLAIMS: [&str; 9] =
        ["for", "proto", "protocol", "scheme", "ssl", "host", "server", "port", "prefix"];
    let mut words = name.as_str().split(['-', '_']);
    match std::array::from_fn(|_| words.next()) {
        [Some("x"), Some("forwarded"), Some(claim), None] => CLAIMS.contains(&claim),
        [Some("x"), Some("real"), Some("ip"), None] | [Some("forwarded"), None, ..] => true,
        _ => false,
    }
}

/// As in RFC 7239.
fn forwarded_for(address: IpAddr) -> HeaderValue {
    let element = match address {
        IpAddr::V4(address) => format!("for={address}"),
        IpAddr::V6(address) => format!("for=\"[{address}]\""),
    };
    element.try_into().expect("an IP address is a valid header value")
}
