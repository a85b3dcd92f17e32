//! What the proxy tells the safeguard about a request that has ended.

use std::time::{Duration, Instant};

use crate::decision::codec::Decision;

/// How a request's first attempt ended. A resend does not change it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Success,
    Failure(Failure),
    /// It says nothing about edits, as when the service never got the request.
    Unknown,
}

impl Outcome {
    pub fn failure(self) -> Option<Failure> {
        match self {
            Self::Failure(failure) => Some(failure),
            Self::Success | Self::Unknown => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Failure {
    /// The service's status, or sordino's own where the service gave none.
    pub status: u16,
    pub kind: FailureKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// The service refused the request. As far as is known, a resend saves such a caller.
    Refused,
    /// The service broke the connection off, so the request may have crashed it.
    ConnectionLost,
    Other,
}

#[derive(Debug, Clone, Copy)]
pub struct Report<'a> {
    pub outcome: Outcome,
    /// What the answer has at `fields.decision`, for each item. It is empty if none was read.
    pub decisions: &'a [Decision],
    /// The time until the headers of the first answer.
    pub took: Duration,
    pub now: Instant,
}
