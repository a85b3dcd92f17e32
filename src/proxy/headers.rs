//! What changes in a message's head from one hop to the next.

use http::header::{CONNECTION, COOKIE, EXPECT, HOST, TE, UPGRADE};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Uri, Version, request,
};
use smallvec::SmallVec;

use super::failure::Failure;
use crate::protocol::{has_other_coding, header_list, lists};

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection" | "keep-alive" | "proxy-connection" | "te" | "transfer-encoding" | "upgrade"
    )
}

/// WSGI servers read `sordino_policy` as `sordino-policy`, so both spellings are sordino's.
fn is_own(name: &HeaderName) -> bool {
    name.as_str().strip_prefix("sordino").is_some_and(|rest| rest.starts_with(['-', '_']))
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let names: SmallVec<[_; 4]> = headers.keys().filter(|name| unwanted(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// Drops what a caller must not be able to say to the service, in a head or in trailers.
pub fn remove_own(headers: &mut HeaderMap) {
    remove_where(headers, is_own);
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named =
        header_list(headers, &CONNECTION).filter(|item| !item.eq_ignore_ascii_case(b"keep-alive"));
    let named: SmallVec<[_; 2]> =
        named.filter_map(|item| HeaderName::from_bytes(item).ok()).collect();
    for name in named {
        headers.remove(name);
    }
    remove_where(headers, is_hop_by_hop);
}

/// Makes the caller's head the one that the service will see, but for its framing and version.
///
/// Returns the protocols that the caller asks to switch to, if that is to be passed on.
pub fn take_from_caller(
    head: &mut request::Parts,
    peer: &HeaderValue,
) -> Result<Option<HeaderValue>, Failure> {
    let headers = &mut head.headers;
    if head.method == Method::CONNECT {
        return Err(Failure::Refused(StatusCode::NOT_IMPLEMENTED, "CONNECT is not supported."));
    }
    if headers.len() > headers.keys_len() && headers.get_all(HOST).into_iter().nth(1).is_some() {
        return Err(Failure::Refused(StatusCode::BAD_REQUEST, "There are several Host headers."));
    }
    let mut upgrade = None;
    if headers.keys().any(|name| is_hop_by_hop(name) || is_own(name) || name == EXPECT) {
        if has_other_coding(headers) {
            let detail = "The only Transfer-Encoding that is supported is chunked.";
            return Err(Failure::Refused(StatusCode::NOT_IMPLEMENTED, detail));
        }
        // h2c is declined: inside such a tunnel, requests would pass uninspected.
        if head.version == Version::HTTP_11
            && lists(headers, &CONNECTION, "upgrade")
            && !lists(headers, &UPGRADE, "h2c")
        {
            upgrade = headers.get(UPGRADE).cloned();
        }
        // hyper has met this expectation by the time that the body is passed on.
        if lists(headers, &EXPECT, "100-continue") {
            headers.remove(EXPECT);
        }
        let takes_trailers = lists(headers, &TE, "trailers");
        remove_hop_by_hop(headers);
        remove_own(headers);
        if takes_trailers {
            headers.insert(TE, HeaderValue::from_static("trailers"));
        }
    }
    if headers.append(&X_FORWARDED_FOR, peer.clone()) {
        fold_lines(headers, &X_FORWARDED_FOR, ", ");
    }
    Ok(upgrade)
}

/// Many servers read only one line of these headers.
fn fold_lines(headers: &mut HeaderMap, name: &HeaderName, glue: &str) {
    let lines: Vec<_> = headers.get_all(name).into_iter().map(HeaderValue::as_bytes).collect();
    if lines.len() > 1 {
        let line = HeaderValue::from_bytes(&lines.join(glue.as_bytes()));
        headers.insert(name, line.expect("header values joined by punctuation are a header value"));
    }
}

pub fn ask_to_upgrade(headers: &mut HeaderMap, protocols: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocols);
}

/// `fallback` is the host of a request whose version lets it have none.
pub fn for_http1(head: &mut request::Parts, fallback: &Authority) {
    if head.version != Version::HTTP_11 && !head.headers.contains_key(HOST) {
        let host = HeaderValue::from_str(head.uri.authority().unwrap_or(fallback).as_str());
        head.headers.insert(HOST, host.expect("an authority is a valid header value"));
    }
    if head.version == Version::HTTP_2 {
        head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        fold_lines(&mut head.headers, &COOKIE, "; ");
    }
    head.version = Version::HTTP_11;
}

pub fn for_http2(head: &mut request::Parts, fallback: &Authority) -> Result<(), Failure> {
    let invalid = || Failure::Refused(StatusCode::BAD_REQUEST, "The Host header is not valid.");
    let host = head.headers.remove(HOST).filter(|host| !host.is_empty());
    let mut uri = std::mem::take(&mut head.uri).into_parts();
    if uri.authority.is_none() {
        let host = host.map(|host| Authority::try_from(host.as_bytes())).transpose();
        uri.authority = Some(host.map_err(|_| invalid())?.unwrap_or_else(|| fallback.clone()));
    }
    uri.scheme.get_or_insert(Scheme::HTTP);
    uri.path_and_query.get_or_insert(PathAndQuery::from_static("/"));
    head.uri = Uri::from_parts(uri).map_err(|_| invalid())?;
    head.version = Version::HTTP_2;
    Ok(())
}

/// Makes the service's head the one that the caller will see.
pub fn take_from_service<B>(response: &mut Response<B>) {
    let status = response.status();
    // hyper steps down by itself for an HTTP/1.0 caller.
    *response.version_mut() = Version::HTTP_11;
    let headers = response.headers_mut();
    if !headers.keys().any(is_hop_by_hop) {
        return;
    }
    let switched = headers.get(UPGRADE).filter(|_| status == StatusCode::SWITCHING_PROTOCOLS);
    let switched = switched.cloned();
    remove_hop_by_hop(headers);
    if let Some(protocol) = switched {
        ask_to_upgrade(headers, protocol);
    }
}
