//! An answer that sordino writes itself, in the form that each protocol's clients understand.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::{Map, Value, json};

use super::Protocol;
use super::envelopes::end_of_stream;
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
            Protocol::Http => (self.status, PROBLEM_JSON, self.problem().to_string().into()),
            Protocol::Grpc => (StatusCode::OK, "application/grpc", Bytes::new()),
            Protocol::ConnectStream { is_json } => {
                let content_type =
                    if is_json { "application/connect+json" } else { "application/connect+proto" };
                (StatusCode::OK, content_type, self.to_end_of_stream())
            }
            Protocol::Twirp => {
                (self.rpc_status(protocol), "application/json", self.twirp().to_string().into())
            }
            Protocol::Connect => {
                (self.rpc_status(protocol), "application/json", self.connect().to_string().into())
            }
        };
        let mut response = Response::new(body);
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
        grpc::status(self.code, &self.message())
    }

    /// The last message of a Connect stream.
    pub fn to_end_of_stream(&self) -> Bytes {
        end_of_stream(&json!({"error": self.connect()}).to_string())
    }

    fn connect(&self) -> Value {
        json!({"code": <&str>::from(self.code), "message": self.message()})
    }

    fn message(&self) -> String {
        format!("sordino: {}", self.detail)
    }

    /// The HTTP status that Twirp's or Connect's specification gives the code.
    fn rpc_status(&self, protocol: Protocol) -> StatusCode {
        match (self.code, protocol) {
            (Code::Canceled | Code::DeadlineExceeded, Protocol::Twirp) => {
                StatusCode::REQUEST_TIMEOUT
            }
            (code, _) => code.http_status(),
        }
    }

    /// Twirp's metadata holds only strings.
    fn twirp(&self) -> Value {
        let mut meta = json!({"origin": "sordino"});
        for (key, value) in &self.more {
            meta[key] = match value {
                Value::String(_) => value.clone(),
                Value::Array(items) => {
                    items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",").into()
                }
                other => other.to_string().into(),
            };
        }
        json!({"code": <&str>::from(self.code), "msg": self.message(), "meta": meta})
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
