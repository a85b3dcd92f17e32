//! What changes in a message's head from one hop to the next.

use http::header::{CONNECTION, EXPECT, HOST, TE, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version};
use smallvec::SmallVec;

use super::layer::Inner;
use super::request::{Cleaned, Routed};
use super::{Error, Request, forwarded};
use crate::decision::protocol::{has_other_coding, header_list, lists, remove_where};
use crate::upstream::{self, ErrorKind, Response};

pub async fn headers(
    mut request: Request<Routed>,
    mut inner: impl Inner<Cleaned>,
) -> Result<Response, Error> {
    let Request { message, exchange, stage: Routed(found) } = &mut request;
    // Inside a tunnel, further decision requests would pass uninspected.
    let upgrade = take_from_caller(message)?.filter(|_| found.is_none());
    if forwarded::name_the_peer(message, exchange) {
        exchange
            .observation
            .borrow_mut()
            .came_by_proxy(exchange.telemetry(), &message.head.headers);
    }
    let upgrading = upgrade.map(|protocols| {
        message.is_last = false;
        name_upgrade(&mut message.head.headers, protocols);
        exchange.clone()
    });

    let mut response = inner.call(request.map(|Routed(found)| Cleaned(found))).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS
        && let Some(exchange) = upgrading
    {
        let tunnel = response.body_mut().take_tunnel();
        let unusable = || ErrorKind::Protocol.because("a 101 in HTTP/2");
        exchange.caller.switch_to(tunnel.ok_or_else(|| Error::of_upstream(unusable(), &exchange))?);
    }
    take_from_service(&mut response);
    Ok(response)
}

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

/// Drops what a caller must not be able to say to the service, in a head or in trailers.
pub fn remove_own(headers: &mut HeaderMap) {
    remove_where(headers, is_own);
}

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named =
        header_list(headers, &CONNECTION).filter(|item| !item.eq_ignore_ascii_case(b"keep-alive"));
    let named: SmallVec<[_; 2]> =
        named.filter_map(|item| HeaderName::from_bytes(item).ok()).collect();
    // `Host` is meant for every recipient, whatever the sender claims, and HTTP/1.1 needs it.
    for name in named.into_iter().filter(|name| name != HOST) {
        headers.remove(name);
    }
    remove_where(headers, is_hop_by_hop);
}

/// Returns the protocols that the caller asks to switch to, if that is to be passed on.
fn take_from_caller(message: &mut upstream::Request) -> Result<Option<HeaderValue>, Error> {
    let upstream::Request { head, is_last, takes_trailers, .. } = message;
    let headers = &mut head.headers;
    *is_last = head.version == Version::HTTP_10;
    if head.method == Method::CONNECT {
        return Err(Error::unsupported("CONNECT is not supported."));
    }
    if headers.len() > headers.keys_len() && headers.get_all(HOST).into_iter().nth(1).is_some() {
        return Err(Error::bad_request("There are several Host headers."));
    }
    if !headers.keys().any(|name| is_hop_by_hop(name) || is_own(name) || name == EXPECT) {
        return Ok(None);
    }
    if has_other_coding(headers) {
        return Err(Error::unsupported("The only Transfer-Encoding that is supported is chunked."));
    }
    // h2c is declined: inside such a tunnel, requests would pass uninspected.
    let upgrades = head.version == Version::HTTP_11
        && lists(headers, &CONNECTION, "upgrade")
        && !lists(headers, &UPGRADE, "h2c");
    let upgrade = if upgrades { headers.get(UPGRADE).cloned() } else { None };
    // hyper has met this expectation by the time that the body is passed on.
    if lists(headers, &EXPECT, "100-continue") {
        headers.remove(EXPECT);
    }
    *takes_trailers = lists(headers, &TE, "trailers");
    *is_last = lists(headers, &CONNECTION, "close")
        || *is_last && !lists(headers, &CONNECTION, "keep-alive");
    remove_hop_by_hop(headers);
    remove_own(headers);
    Ok(upgrade)
}

fn name_upgrade(headers: &mut HeaderMap, protocols: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocols);
}

fn take_from_service(response: &mut Response) {
    // RFC 9110 has both of these responses name their protocols.
    let names_upgrade = [StatusCode::SWITCHING_PROTOCOLS, StatusCode::UPGRADE_REQUIRED]
        .contains(&response.status());
    // hyper steps down by itself for an HTTP/1.0 caller.
    *response.version_mut() = Version::HTTP_11;
    let headers = response.headers_mut();
    if !headers.keys().any(is_hop_by_hop) {
        return;
    }
    if names_upgrade {
        crate::decision::protocol::fold_lines(headers, &UPGRADE, ", ");
    }
    let protocols = headers.get(UPGRADE).filter(|_| names_upgrade).cloned();
    remove_hop_by_hop(headers);
    if let Some(protocols) = protocols {
        name_upgrade(headers, protocols);
    }
}
