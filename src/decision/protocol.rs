//! What differs between HTTP, gRPC, Twirp and Connect: framing, encodings, deadlines, and the form
//! of an error.

mod encoding;
pub mod envelopes;
mod framing;
pub mod grpc;
mod header_list;
mod http1;
mod refusal;
mod service_error;

use std::time::Duration;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use prost_reflect::{DescriptorPool, MethodDescriptor};

pub use framing::{Framing, Message};
pub use header_list::{fold_lines, has_other_coding, header_list, lists, remove_where};
pub use http1::{last_chunk, put_field};
pub use refusal::Refusal;
pub use service_error::{MAX_ERROR_BYTES, ServiceError};

/// The protocol that a caller speaks on top of HTTP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http,
    /// gRPC proper. gRPC-Web is plain HTTP.
    Grpc,
    Twirp,
    Connect,
    /// A streaming call of Connect, whose messages are JSON or else protobuf.
    ConnectStream {
        is_json: bool,
    },
}

impl Protocol {
    /// Tells gRPC and Connect's streams from the rest.
    pub fn of(headers: &HeaderMap) -> Self {
        Self::of_media_type(media_type(headers))
    }

    fn of_media_type(media_type: &[u8]) -> Self {
        const GRPC: &[u8] = b"application/grpc";
        const CONNECT: &[u8] = b"application/connect+";
        if let Some((name, codec)) = media_type.split_at_checked(CONNECT.len())
            && name.eq_ignore_ascii_case(CONNECT)
        {
            return Self::ConnectStream { is_json: codec.eq_ignore_ascii_case(b"json") };
        }
        match media_type.split_at_checked(GRPC.len()) {
            Some((name, [] | [b'+', ..])) if name.eq_ignore_ascii_case(GRPC) => Self::Grpc,
            _ => Self::Http,
        }
    }

    /// Tells Twirp from Connect, for a request that is not gRPC and shows that it is one of them.
    pub fn of_rpc(headers: &HeaderMap, path: &str) -> Option<Self> {
        let is = |name: &str| media_type(headers).eq_ignore_ascii_case(name.as_bytes());
        if is("application/proto") {
            Some(Self::Connect)
        } else if is("application/protobuf") || path.contains("/twirp/") {
            Some(Self::Twirp)
        } else if headers.contains_key("connect-protocol-version") {
            Some(Self::Connect)
        } else {
            headers.contains_key("twirp-version").then_some(Self::Twirp)
        }
    }

    /// Whether a call may be a stream, in which either side can be quiet for long.
    pub fn has_streams(self) -> bool {
        matches!(self, Self::Grpc | Self::ConnectStream { .. })
    }

    /// How long the caller gives the whole call. A value that is not valid is the service's to judge.
    pub fn timeout(self, headers: &HeaderMap) -> Option<Duration> {
        match self {
            Self::Grpc => grpc::parse_timeout(headers.get("grpc-timeout")?.as_bytes()),
            Self::Connect | Self::ConnectStream { .. } => {
                let millis = headers.get("connect-timeout-ms")?.to_str().ok()?.parse().ok()?;
                Some(Duration::from_millis(millis))
            }
            Self::Http | Self::Twirp => None,
        }
    }
}

/// The RPC that a path ends in. gRPC, Twirp and Connect all write it as `PACKAGE.SERVICE/METHOD`.
pub fn method_at(schema: &DescriptorPool, path: &str) -> Option<MethodDescriptor> {
    let mut segments = path.trim_end_matches('/').rsplit('/');
    let (method, service) = (segments.next()?, schema.get_service_by_name(segments.next()?)?);
    service.methods().find(|it| it.name() == method)
}

/// The `Content-Type` without its parameters.
fn media_type(headers: &HeaderMap) -> &[u8] {
    let value = headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    &value[..memchr::memchr2(b';', b' ', value).unwrap_or(value.len())]
}
