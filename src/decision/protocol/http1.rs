//! What both sides write of HTTP/1.1 themselves.

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};

/// Neither the name nor the value may hold a line break, and the `http` types cannot.
#[inline]
pub fn put_field(buffer: &mut Vec<u8>, name: &str, value: &[u8]) {
    buffer.reserve(name.len() + value.len() + 4);
    buffer.extend_from_slice(name.as_bytes());
    buffer.extend_from_slice(b": ");
    buffer.extend_from_slice(value);
    buffer.extend_from_slice(b"\r\n");
}

/// The end of a chunked body.
pub fn last_chunk(trailers: Option<&HeaderMap>) -> Bytes {
    let mut end = b"0\r\n".to_vec();
    for (name, value) in trailers.into_iter().flatten() {
        // A peer that merges trailers into the head must not find framing among them.
        if ![CONTENT_LENGTH, TRANSFER_ENCODING, HOST].contains(name) {
            put_field(&mut end, name.as_str(), value.as_bytes());
        }
    }
    end.extend_from_slice(b"\r\n");
    end.into()
}
