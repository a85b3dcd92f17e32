//! gRPC's deadlines and status codes.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tower_http::classify::{
    ClassifiedResponse, ClassifyEos, ClassifyResponse, GrpcCode, GrpcEosErrorsAsFailures,
    GrpcErrorsAsFailures, GrpcFailureClass,
};

/// The status codes that sordino gives, by their numbers in gRPC. Twirp and Connect have the same
/// ones, by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    Canceled = 1,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
}

impl Code {
    /// What a gRPC client makes of a stream that the service resets for this reason.
    pub fn of_reset(reason: h2::Reason) -> Self {
        match reason {
            h2::Reason::REFUSED_STREAM => Self::Unavailable,
            h2::Reason::CANCEL => Self::Canceled,
            h2::Reason::ENHANCE_YOUR_CALM => Self::ResourceExhausted,
            h2::Reason::INADEQUATE_SECURITY => Self::PermissionDenied,
            _ => Self::Internal,
        }
    }
}

/// The fields that end a call, in its trailers or in a response that has only a head.
pub(super) fn status(code: Code, message: &str) -> HeaderMap {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let message = HeaderValue::try_from(utf8_percent_encode(message, ESCAPED).to_string());
    HeaderMap::from_iter([
        (HeaderName::from_static("grpc-status"), HeaderValue::from(code as u16)),
        (HeaderName::from_static("grpc-message"), message.expect("it is percent-encoded")),
    ])
}

/// A response's status, in which a gRPC status counts as its HTTP equivalent.
#[derive(Debug)]
pub struct ResponseStatus {
    so_far: StatusCode,
    /// Present while a gRPC call's trailers have the last word.
    trailers: Option<GrpcEosErrorsAsFailures>,
}

impl ResponseStatus {
    pub fn of_head<B>(response: &http::Response<B>, is_grpc: bool) -> Self {
        let mut status = Self { so_far: response.status(), trailers: None };
        if is_grpc && status.so_far == StatusCode::OK {
            match GrpcErrorsAsFailures::new().classify_response(response) {
                ClassifiedResponse::Ready(class) => status.settle(class),
                ClassifiedResponse::RequiresEos(trailers) => status.trailers = Some(trailers),
            }
        }
        status
    }

    pub fn read_trailers(&mut self, trailers: &HeaderMap) {
        if let Some(classifier) = self.trailers.take() {
            self.settle(classifier.classify_eos(Some(trailers)));
        }
    }

    fn settle(&mut self, class: Result<(), GrpcFailureClass>) {
        if let Err(failure) = class {
            self.so_far = StatusCode::from_u16(equivalent(&failure)).expect("it has three digits");
        }
    }

    pub fn so_far(&self) -> StatusCode {
        self.so_far
    }
}

/// The mapping of `google.rpc.Code`.
fn equivalent(failure: &GrpcFailureClass) -> u16 {
    let GrpcFailureClass::Status(status) = failure else { return 500 };
    let is_too_large = status.message().is_some_and(says_too_large);
    match status.code().unwrap_or(GrpcCode::Unknown) {
        GrpcCode::InvalidArgument | GrpcCode::FailedPrecondition | GrpcCode::OutOfRange => 400,
        GrpcCode::Unauthenticated => 401,
        GrpcCode::PermissionDenied => 403,
        GrpcCode::NotFound => 404,
        GrpcCode::AlreadyExists | GrpcCode::Aborted => 409,
        GrpcCode::ResourceExhausted if is_too_large => 413,
        GrpcCode::ResourceExhausted => 429,
        GrpcCode::Cancelled => 499,
        GrpcCode::Unimplemented => 501,
        GrpcCode::Unavailable => 503,
        GrpcCode::DeadlineExceeded => 504,
        _ => 500,
    }
}

/// gRPC has one code for "too many" and "too large". Its libraries word the latter in these ways.
pub(super) fn says_too_large(message: &str) -> bool {
    message.contains("larger than") || message.contains("exceeds maximum size")
}

/// Reads a `grpc-timeout`: at most eight digits, and then a unit.
pub fn parse_timeout(value: &[u8]) -> Option<Duration> {
    let (unit, digits) = value.split_last()?;
    let is_plain = digits.len() <= 8 && digits.iter().all(u8::is_ascii_digit);
    let count: u32 = str::from_utf8(digits).ok().filter(|_| is_plain)?.parse().ok()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_at_most_eight_digits_and_a_unit() {
        for (value, micros) in [
            ("20S", 20_000_000),
            ("1500m", 1_500_000),
            ("2M", 120_000_000),
            ("7u", 7),
            ("3000n", 3),
            ("99999999H", 99_999_999 * 3_600_000_000),
        ] {
            assert_eq!(parse_timeout(value.as_bytes()), Some(Duration::from_micros(micros)));
        }
        for invalid in ["", "S", "20", "20s", "+2S", "-2S", "1.5S", "123456789S"] {
            assert_eq!(parse_timeout(invalid.as_bytes()), None, "{invalid}");
        }
    }
}
