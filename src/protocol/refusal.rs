//! An answer that sordino writes itself, in the form that each protocol's clients understand.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::{Map, Value, json};

use super::Protocol;
use super::grpc::{self, Code};

const PROBLEM_JSON: &str = "application/problem+json";

/// Tells a caller what kind of thing went wrong. Addresses and causes go to the log only.
#[derive(Debug, Clone)]
pub struct Refusal {
    /// The status in plain HTTP. Metrics count the refusal under it, whatever the protocol.
    pub status: StatusCode,
    pub code: Code,
    pub detail: Cow<'static, str>,
    /// More members for the error's JSON.
    pub more: Map<String, Value>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: Code, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { status, code, detail: detail.into(), more: Map::new() }
    }

    pub fn to_response(&self, protocol: Protocol) -> Response<Bytes> {
        let (status, content_type, body) = match protocol {
            Protocol::Http => (self.status, PROBLEM_JSON, self.problem().to_string()),
            Protocol::Grpc => (StatusCode::OK, "application/grpc", String::new()),
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if protocol == Protocol::Grpc {
            headers.extend(self.to_grpc_trailers());
        } else if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }

    pub fn to_grpc_trailers(&self) -> HeaderMap {
        grpc::status(self.code, &format!("sordino: {}", self.detail))
    }

    /// A whole HTTP/1.1 response, for a connection that is closed before its request is read.
    pub fn to_closing_http1(&self) -> String {
        let (status, body) = (self.status, self.problem().to_string());
        let date = httpdate::fmt_http_date(std::time::SystemTime::now());
        format!(
            "HTTP/1.1 {status}\r\ncontent-type: {PROBLEM_JSON}\r\ncontent-length: {}\r\n\
             date: {date}\r\nretry-after: 1\r\nconnection: close\r\n\r\n{body}",
            body.len()
        )
    }

    /// Problem details, as in RFC 9457.
    fn problem(&self) -> Value {
        let mut problem = json!({
            "type": "about:blank",
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": self.detail,
            "origin": "sordino",
        });
        for (key, value) in &self.more {
            problem[key] = value.clone();
        }
        problem
    }
}
