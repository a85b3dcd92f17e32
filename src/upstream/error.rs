//! Why a request has no response, or only part of one.

use crate::config::settings;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub kind: ErrorKind,
    #[source]
    cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// No connection could be made, so the service did not get the request.
    Connect,
    /// The same, because the service refuses every connection. So does sordino by now.
    Down,
    /// The service stopped reading the request.
    NotReading,
    /// The connection ended before the response did.
    Closed,
    /// The service reset the HTTP/2 stream.
    Reset(h2::Reason),
    /// The response is not valid HTTP, or is past a limit.
    Protocol,
    /// No file descriptor is left for one more connection of this caller.
    NoDescriptor,
    /// The request's own body failed.
    RequestBody,
    /// The request cannot be put into HTTP/2.
    InvalidRequest,
    /// The service closed the connection after it was told that the caller had closed.
    CallerLeft,
}

impl ErrorKind {
    pub fn because(self, cause: impl Into<Cause>) -> Error {
        Error { kind: self, cause: cause.into() }
    }

    /// For a request whose time ran out while it waited for another request's attempt to connect.
    pub fn connect_timeout(settings: &settings::Upstream) -> Error {
        Self::Connect.because(format!("cannot connect to {}: timed out", settings.url))
    }
}

impl Error {
    pub fn not_reading() -> Self {
        ErrorKind::NotReading.because("the service did not read for upstream.timeout")
    }
}
