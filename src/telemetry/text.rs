//! How callers' text, errors and times are written in lines, spans and pages.

use std::error::Error;
use std::time::SystemTime;

/// The most of a caller's text that a log line or a span holds, in bytes.
pub const MAX_TEXT: usize = 256;

/// A caller's text, cut to a bounded size.
pub fn clipped(text: &str) -> String {
    match text.floor_char_boundary(MAX_TEXT) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}

pub fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    clipped(&text)
}

/// RFC 3339, in UTC.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string()
}
