//! Headers whose value is a list.

use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

/// The items of a comma-separated header, over all its lines.
pub fn header_list<'h>(
    headers: &'h HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'h [u8]> + use<'h> {
    let lines = headers.get_all(name).into_iter();
    let items = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// Whether `wanted` is one of a header's items, in any case.
pub fn lists(headers: &HeaderMap, name: &HeaderName, wanted: &str) -> bool {
    header_list(headers, name).any(|item| item.eq_ignore_ascii_case(wanted.as_bytes()))
}

/// Whether a transfer coding besides one `chunked` is listed. Only that one is undone, so any
/// other would be passed on unannounced.
pub fn has_other_coding(headers: &HeaderMap) -> bool {
    let mut codings = header_list(headers, &http::header::TRANSFER_ENCODING);
    codings.next().is_some_and(|c| !c.eq_ignore_ascii_case(b"chunked")) || codings.next().is_some()
}

/// Puts a header's lines on one, because many servers read only one.
pub fn fold_lines(headers: &mut HeaderMap, name: &HeaderName, glue: &str) {
    let lines: Vec<_> = headers.get_all(name).into_iter().map(HeaderValue::as_bytes).collect();
    if lines.len() > 1 {
        let line = HeaderValue::from_bytes(&lines.join(glue.as_bytes()));
        headers.insert(name, line.expect("header values joined by punctuation are a header value"));
    }
}

pub fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let names: SmallVec<[_; 4]> = headers.keys().filter(|name| unwanted(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}
