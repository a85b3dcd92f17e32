//! Puts a request's head into the version of HTTP that the service is spoken to in.

use http::header::{COOKIE, HOST};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderValue, Uri, Version, request};

use super::{Error, ErrorKind, Request};
use crate::decision::protocol::fold_lines;

/// `is_last` asks the service to close the connection behind its response.
pub fn for_http1(request: &mut Request, is_last: bool) {
    let Request { head, more_headers, settings, takes_trailers, .. } = request;
    // Some servers read only the first line of `Connection`, and only if it is one word.
    if is_last {
        more_headers.push(("connection", "close".into()));
    }
    if *takes_trailers {
        more_headers.extend([("connection", "te".into()), ("te", "trailers".into())]);
    }
    // The host of a request whose version lets it have none.
    let fallback = &settings.target.authority;
    // RFC 9113, section 8.3.1: `:authority` replaces any `Host`.
    let has_authority = head.version == Version::HTTP_2 && head.uri.authority().is_some();
    let lacks_a_host = head.version != Version::HTTP_11 && !head.headers.contains_key(HOST);
    if has_authority || lacks_a_host {
        let host = HeaderValue::from_str(head.uri.authority().unwrap_or(fallback).as_str());
        head.headers.insert(HOST, host.expect("an authority is a valid header value"));
    }
    if head.version == Version::HTTP_2 {
        head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        fold_lines(&mut head.headers, &COOKIE, "; ");
    }
    head.version = Version::HTTP_11;
}

pub fn for_http2(head: &mut request::Parts, fallback: &Authority) -> Result<(), Error> {
    let invalid = || ErrorKind::InvalidRequest.because("the Host header is not valid");
    let host = head.headers.remove(HOST).filter(|host| !host.is_empty());
    let mut uri = std::mem::take(&mut head.uri).into_parts();
    if uri.authority.is_none() {
        uri.authority = Some(match host {
            Some(host) => Authority::try_from(host.as_bytes()).map_err(|_| invalid())?,
            None => fallback.clone(),
        });
    }
    uri.scheme.get_or_insert(Scheme::HTTP);
    uri.path_and_query.get_or_insert(PathAndQuery::from_static("/"));
    head.uri = Uri::from_parts(uri).map_err(|_| invalid())?;
    head.version = Version::HTTP_2;
    Ok(())
}
