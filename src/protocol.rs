//! What differs between plain HTTP and gRPC: encodings, deadlines, and the form of an error.

mod encoding;
pub mod grpc;
mod header_list;
mod refusal;

use http::HeaderMap;
use http::header::CONTENT_TYPE;

pub use encoding::Encoding;
pub use header_list::{fold_lines, has_other_coding, header_list, lists};
pub use refusal::Refusal;

/// The protocol that a caller speaks on top of HTTP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http,
    /// gRPC proper. gRPC-Web is plain HTTP.
    Grpc,
}

impl Protocol {
    pub fn of(headers: &HeaderMap) -> Self {
        const GRPC: &[u8] = b"application/grpc";
        let content_type = headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        match content_type.split_at_checked(GRPC.len()) {
            Some((name, [] | [b'+' | b';' | b' ', ..])) if name.eq_ignore_ascii_case(GRPC) => {
                Self::Grpc
            }
            _ => Self::Http,
        }
    }
}
