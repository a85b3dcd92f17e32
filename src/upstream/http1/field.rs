//! One line of a head, or of trailers.

use http::{HeaderName, HeaderValue};
use httparse::Header;

/// A folded value is put on one line.
pub fn field(header: &Header<'_>) -> Option<(HeaderName, HeaderValue)> {
    let value = HeaderValue::from_bytes(header.value).or_else(|_| {
        let lines = header.value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        HeaderValue::from_bytes(&lines.collect::<Vec<_>>().join(&b' '))
    });
    HeaderName::from_bytes(header.name.as_bytes()).ok().zip(value.ok())
}
