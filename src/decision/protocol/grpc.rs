//! gRPC's deadlines and status codes.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tower_http::classify::{
    ClassifiedResponse, ClassifyEos, ClassifyResponse, GrpcEosErrorsAsFailures,
    GrpcErrorsAsFailures, GrpcFailureClass,
};

/// The status codes, by their numbers in gRPC. Twirp and Connect have the same ones, by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    Ok = 0,
    Canceled = 1,
    Unknown = 2,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    AlreadyExists = 6,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    OutOfRange = 11,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    DataLoss = 15,
    Unauthenticated = 16,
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

    /// Its name as gRPC itself spells it.
    pub fn grpc_name(self) -> String {
        match self {
            Self::Canceled => "CANCELLED".into(),
            _ => <&str>::from(self).to_uppercase(),
        }
    }

    /// Its equivalent in HTTP, as `google.rpc.Code` gives it.
    pub fn http_status(self) -> StatusCode {
        let status = match self {
            Self::Ok => 200,
            Self::InvalidArgument | Self::FailedPrecondition | Self::OutOfRange => 400,
            Self::Unauthenticated => 401,
            Self::PermissionDenied => 403,
            Self::NotFound => 404,
            Self::AlreadyExists | Self::Aborted => 409,
            Self::ResourceExhausted => 429,
            Self::Canceled => 499,
            Self::Unknown | Self::Internal | Self::DataLoss => 500,
            Self::Unimplemented => 501,
            Self::Unavailable => 503,
            Self::DeadlineExceeded => 504,
        };
        StatusCode::from_u16(status).expect("it has three digits")
    }
}

/// The fields that end a call, in its trailers or in a response that has only a head.
pub fn status(code: Code, message: &str) -> HeaderMap {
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
    /// Present once a gRPC call has its status.
    code: Option<Code>,
    /// Present while a gRPC call's trailers have the last word.
    trailers: Option<GrpcEosErrorsAsFailures>,
}

impl ResponseStatus {
    pub fn of_head<B>(response: &http::Response<B>, is_grpc: bool) -> Self {
        let mut status = Self { so_far: response.status(), code: None, trailers: None };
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
        let (code, message) = match &class {
            Ok(()) => (Code::Ok, None),
            Err(GrpcFailureClass::Status(status)) => {
                let known = usize::try_from(status.code_raw()).ok().and_then(Code::from_repr);
                (known.unwrap_or(Code::Unknown), status.message())
            }
            Err(_) => (Code::Unknown, None),
        };
        self.code = Some(code);
        self.so_far = if code == Code::ResourceExhausted && message.is_some_and(says_too_large) {
            StatusCode::PAYLOAD_TOO_LARGE
        } else {
            code.http_status()
        };
    }

    pub fn so_far(&self) -> StatusCode {
        self.so_far
    }

    pub fn code(&self) -> Option<Code> {
        self.code
    }
}

/// gRPC has one code for "too many" and "too large". Its libraries word the latter in these ways.
pub fn says_too_large(message: &str) -> bool {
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
