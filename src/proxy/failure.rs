//! Every answer that sordino writes itself, as `application/problem+json`.
//!
//! Callers learn what kind of thing went wrong. Addresses and causes go to the log only.

use std::error::Error;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, DATE};
use http::{HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use crate::policy::{State, Verdict};
use crate::telemetry::{CallerError, Fault};

pub type Cause = Box<dyn Error + Send + Sync>;

/// Why a request has no response from the service. Each kind says whose fault that is.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{1}")]
    Upstream(Fault, #[source] Cause),
    #[error("the request's body broke off or stalled")]
    Body(CallerError),
    #[error("{1}")]
    Refused(StatusCode, &'static str),
    #[error("the posteriors are incomplete")]
    Rejected(Box<Value>),
}

impl Failure {
    pub fn upstream(fault: Fault, cause: impl Into<Cause>) -> Self {
        Self::Upstream(fault, cause.into())
    }

    pub fn not_reading() -> Self {
        Self::upstream(Fault::Timeout, "the service did not read for upstream.timeout")
    }

    pub fn rejecting(verdict: &Verdict<'_>) -> Self {
        let detail = match verdict.state {
            State::Malformed => "The posteriors are malformed.".into(),
            _ => format!("The posteriors lack these actions: {}.", verdict.missing),
        };
        let mut problem = problem(StatusCode::UNPROCESSABLE_ENTITY, &detail);
        problem["posteriors"] = json!(verdict.state);
        problem["missing"] = verdict.missing_actions().collect();
        Self::Rejected(problem.into())
    }

    pub fn into_response(self) -> Response<Bytes> {
        let (status, detail) = match self {
            Self::Rejected(problem) => return respond(StatusCode::UNPROCESSABLE_ENTITY, &problem),
            Self::Refused(status, detail) => (status, detail),
            Self::Body(CallerError::BodyTimeout) => {
                (StatusCode::REQUEST_TIMEOUT, "The request's body did not arrive in time.")
            }
            Self::Body(_) => {
                (StatusCode::BAD_REQUEST, "The request's body is cut short or badly framed.")
            }
            Self::Upstream(Fault::Timeout, _) => {
                (StatusCode::GATEWAY_TIMEOUT, "The service did not answer in time.")
            }
            Self::Upstream(Fault::Connect, _) => (
                StatusCode::BAD_GATEWAY,
                "The service could not be reached. It did not get the request.",
            ),
            Self::Upstream(..) => (
                StatusCode::BAD_GATEWAY,
                "The service gave no valid answer. It may have got the request.",
            ),
        };
        respond(status, &problem(status, detail))
    }
}

const PROBLEM_JSON: &str = "application/problem+json";

fn problem(status: StatusCode, detail: &str) -> Value {
    json!({
        "type": "about:blank",
        "title": status.canonical_reason(),
        "status": status.as_u16(),
        "detail": detail,
        "origin": "sordino",
    })
}

fn respond(status: StatusCode, problem: &Value) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from(problem.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(PROBLEM_JSON));
    if let Ok(date) = httpdate::fmt_http_date(SystemTime::now()).try_into() {
        response.headers_mut().insert(DATE, date);
    }
    response
}

/// A whole HTTP/1.1 response, for a connection that is refused before it is read.
pub fn too_many_connections() -> String {
    let body =
        problem(StatusCode::SERVICE_UNAVAILABLE, "Too many connections are open.").to_string();
    format!(
        "HTTP/1.1 503 Service Unavailable\r\ncontent-type: {PROBLEM_JSON}\r\n\
         content-length: {}\r\nretry-after: 1\r\nconnection: close\r\n\r\n{body}",
        body.len()
    )
}
