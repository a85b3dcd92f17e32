//! The template that a request's path is likely to belong to, where no config says so.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

const MAX_PATH_BYTES: usize = 256;
/// What a config's path would read as something else.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'{').add(b'}').add(b'%').add(b'?').add(b'#');

/// A path as a config would have it, with a name in place of each segment that reads like an id.
pub fn template_of(path: &str) -> Option<String> {
    if !path.starts_with('/') || path.len() > MAX_PATH_BYTES {
        return None;
    }
    let decoded: Vec<u8> = percent_decode_str(path).collect();
    let mut ids = 0;
    let segments = decoded.strip_suffix(b"/").unwrap_or(&decoded).split(|&byte| byte == b'/');
    let segments = segments.skip(1).map(|segment| {
        let is_number = !segment.is_empty() && segment.iter().all(u8::is_ascii_digit);
        if !is_number && !is_long_id(segment) {
            return percent_encode(segment, ESCAPED).to_string();
        }
        ids += 1;
        if ids == 1 { "{id}".into() } else { format!("{{id{ids}}}") }
    });
    Some(format!("/{}", segments.collect::<Vec<_>>().join("/")))
}

/// Whether a segment of a path is a UUID, or as long and hexadecimal.
pub fn is_long_id(segment: &[u8]) -> bool {
    segment.len() >= 16 && segment.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-')
}
