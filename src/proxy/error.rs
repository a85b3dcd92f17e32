//! The one error type of the request path. It says whose fault it is, and what the caller is told.

use std::io;

use http::StatusCode;
use serde_json::json;

use super::exchange::{Exchange, Upload};
use crate::decision::policy::{State, Verdict};
use crate::decision::protocol::Refusal;
use crate::decision::protocol::grpc::Code;
use crate::telemetry::{CallerFault, Fault, Telemetry};
use crate::upstream::{self, ErrorKind};

#[derive(Debug)]
pub struct Error {
    pub blame: Blame,
    pub refusal: Box<Refusal>,
    /// The caller gets no response, but the closest thing to a refused connection that is left.
    pub hangs_up: bool,
}

#[derive(Debug)]
pub enum Blame {
    /// It is counted, and never logged.
    Caller(CallerFault),
    /// It is counted, and logged with its cause at a limited rate.
    Service(Fault, io::Error),
    /// sordino is at one of its limits, or the caller is an outsider. It is reported like a fault
    /// of the service.
    Refused(Fault, io::Error),
    /// The panic hook has already reported it.
    Bug,
    /// A rule rejects the request, and its verdict has already been counted.
    Rule,
}

impl Error {
    fn new(blame: Blame, status: u16, code: Code, detail: impl Into<String>) -> Self {
        let status = StatusCode::from_u16(status).expect("each status here is valid");
        Self { blame, refusal: Refusal::new(status, code, detail.into()).into(), hangs_up: false }
    }

    pub fn bad_request(detail: &str) -> Self {
        Self::new(Blame::Caller(CallerFault::BadRequest), 400, Code::Internal, detail)
    }

    pub fn unsupported(detail: &str) -> Self {
        Self::new(Blame::Caller(CallerFault::BadRequest), 501, Code::Unimplemented, detail)
    }

    fn of_caller(fault: CallerFault) -> Self {
        let (status, code, detail) = match fault {
            CallerFault::BodyTimeout => {
                (408, Code::DeadlineExceeded, "The request's body did not arrive in time.")
            }
            CallerFault::ExpectContinue => (
                417,
                Code::Unimplemented,
                "sordino cannot send 100 Continue in HTTP/2. Send the request without Expect.",
            ),
            // nginx's status for this. Only a caller that has merely half-closed can read it.
            CallerFault::Left => (
                499,
                Code::Canceled,
                "The client closed its side of the connection, and the service gave up the request.",
            ),
            _ => (400, Code::Internal, "The request's body is cut short or badly framed."),
        };
        Self::new(Blame::Caller(fault), status, code, detail)
    }

    pub fn timeout(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let blame = Blame::Service(Fault::Timeout, io::Error::other(cause));
        Self::new(blame, 504, Code::DeadlineExceeded, "The service did not answer in time.")
    }

    /// `fault` names the limit.
    pub fn overloaded(fault: Fault, cause: impl Into<String>) -> Self {
        let detail = match fault {
            Fault::ConnectionLimit => "Too many connections are open.",
            _ => "sordino is overloaded. The service did not get the request.",
        };
        let blame = Blame::Refused(fault, io::Error::other(cause.into()));
        Self::new(blame, 503, Code::Unavailable, detail)
    }

    pub fn outsider(reason: String) -> Self {
        let blame = Blame::Refused(Fault::Outsider, io::Error::other(reason.clone()));
        Self::new(blame, 403, Code::PermissionDenied, reason)
    }

    pub fn out_of_memory() -> Self {
        Self::overloaded(Fault::MemoryLimit, "limits.max_memory_bytes is nearly used up")
    }

    pub fn panicked() -> Self {
        Self::new(Blame::Bug, 500, Code::Internal, "sordino has a bug.")
    }

    /// `item` is its index in a batch.
    pub fn rejected(item: Option<usize>, verdict: &Verdict<'_>) -> Self {
        let whose = item.map(|index| format!(" of item {index}")).unwrap_or_default();
        let detail = match verdict.state {
            State::Malformed => format!("The posteriors{whose} are malformed."),
            _ => format!("The posteriors{whose} lack these actions: {}.", verdict.missing),
        };
        let mut error = Self::new(Blame::Rule, 422, Code::InvalidArgument, detail);
        error.refusal.more.insert("posteriors".into(), json!(verdict.state));
        error.refusal.more.insert("missing".into(), verdict.missing_actions().collect());
        error.refusal.more.extend(item.map(|index| ("item".into(), index.into())));
        error
    }

    /// When the caller's body has failed, the service is not to blame for what follows.
    pub fn of_upstream(error: upstream::Error, exchange: &Exchange) -> Self {
        if let Some(&Upload::Failed(fault)) = exchange.upload.get() {
            return Self::of_caller(fault);
        }
        let no_answer = "The service gave no valid answer. It may have got the request.";
        let (fault, code, detail) = match error.kind {
            ErrorKind::RequestBody => return Self::of_caller(CallerFault::BodyBroken),
            ErrorKind::CallerLeft => return Self::of_caller(CallerFault::Left),
            ErrorKind::InvalidRequest => return Self::bad_request("The Host header is not valid."),
            ErrorKind::Reset(h2::Reason::CANCEL) if exchange.is_at_its_deadline() => {
                return Self::timeout("the service cancelled the call at its deadline");
            }
            ErrorKind::NotReading => return Self::timeout(error),
            ErrorKind::NoDescriptor => {
                return Self::overloaded(Fault::DescriptorLimit, error.to_string());
            }
            ErrorKind::Connect | ErrorKind::Down => (
                Fault::Connect,
                Code::Unavailable,
                "The service could not be reached. It did not get the request.",
            ),
            ErrorKind::Closed => (Fault::Closed, Code::Unavailable, no_answer),
            ErrorKind::Reset(reason) => (Fault::Closed, Code::of_reset(reason), no_answer),
            ErrorKind::Protocol => (Fault::Protocol, Code::Unavailable, no_answer),
        };
        let hangs_up = error.kind == ErrorKind::Down;
        Self {
            hangs_up,
            ..Self::new(Blame::Service(fault, io::Error::other(error)), 502, code, detail)
        }
    }

    /// The same error, met after the response's head has been passed on.
    pub fn within_response(mut self) -> Self {
        if let Blame::Service(fault, _) = &mut self.blame {
            *fault = Fault::Body;
        }
        self
    }

    /// Counts and logs an error that ends a connection before it has a request.
    pub fn report_alone(&self, telemetry: &Telemetry) {
        if let Blame::Service(fault, cause) | Blame::Refused(fault, cause) = &self.blame {
            telemetry.fault(*fault, cause);
        }
        telemetry.refused_unread(self.refusal.status);
    }

    pub fn report(&self, exchange: &Exchange) {
        let (telemetry, mut observation) =
            (exchange.telemetry(), exchange.observation.borrow_mut());
        match &self.blame {
            Blame::Caller(fault) => telemetry.caller_failed(*fault),
            Blame::Service(fault, cause) | Blame::Refused(fault, cause) => {
                observation.failed(telemetry, *fault, cause);
            }
            Blame::Bug | Blame::Rule => {}
        }
    }
}
