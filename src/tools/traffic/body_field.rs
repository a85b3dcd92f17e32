//! Takes requests' bodies out of the log record that holds them.

use jiter::{Jiter, JiterError, Peek};

use super::log_prefix::json_start;

/// A path leads through no more arrays, objects and strings than this.
const MAX_DEPTH: usize = 64;

pub struct Found {
    /// Its index in each array that the path has led through.
    pub items: Vec<usize>,
    pub value: Vec<u8>,
}

/// Each object or array at `path`, or the text of the string there.
pub fn extract(record: &[u8], path: &str) -> Vec<Result<Found, String>> {
    let invalid = |error: JiterError| format!("not valid JSON: {}", error.error_type);
    let body = |found: Found| match found.value.first() {
        Some(b'{' | b'[') => Ok(found),
        Some(b'"') => Ok(Found { value: unquoted(&found.value).map_err(invalid)?, ..found }),
        _ => Err(format!("`{path}` is neither an object nor a string")),
    };
    match find(record, path) {
        Ok(values) if values.is_empty() => vec![Err(format!("the record has no `{path}`"))],
        Ok(values) => values.into_iter().map(body).collect(),
        Err(error) => vec![Err(invalid(error))],
    }
}

/// The JSON of each value at `path`, which leads through every item of an array.
pub fn find(record: &[u8], path: &str) -> Result<Vec<Found>, JiterError> {
    find_below(record, path, 0)
}

/// A string's text, from where its JSON starts: it may be a whole log line.
fn unquoted(string: &[u8]) -> Result<Vec<u8>, JiterError> {
    let mut json = Jiter::new(string);
    let text = json.next_str()?.as_bytes();
    let text = &text[json_start(text).unwrap_or(0)..];
    let mut json = Jiter::new(text).with_allow_inf_nan();
    let end = json.next_skip().map_or(text.len(), |()| json.current_index());
    // What a logger adds behind the JSON goes, but not a second value.
    let has_more = text[end..].iter().any(|byte| b"{}".contains(byte));
    Ok(text[..if has_more { text.len() } else { end }].to_vec())
}

/// Loggers write `a.b` as nested objects, as one key with a dot, and as JSON inside a string.
fn find_below(value: &[u8], path: &str, depth: usize) -> Result<Vec<Found>, JiterError> {
    if depth == MAX_DEPTH {
        return Ok(Vec::new());
    }
    let mut json = Jiter::new(value).with_allow_inf_nan();
    let mut found = Vec::new();
    match json.peek()? {
        Peek::String => {
            let text = unquoted(value)?;
            if text.starts_with(b"{") {
                found = find_below(&text, path, depth + 1)?;
            }
        }
        Peek::Array => {
            let (mut next, mut index) = (json.known_array()?, 0);
            while next.is_some() {
                for mut inner in find_below(next_value(&mut json, value)?, path, depth + 1)? {
                    inner.items.insert(0, index);
                    found.push(inner);
                }
                index += 1;
                next = json.array_step()?;
            }
        }
        Peek::Object => {
            let mut next_key = json.known_object()?;
            while let Some(key) = next_key {
                let rest = path.strip_prefix(key);
                let member = next_value(&mut json, value)?;
                // Of two keys that both lead there, the last counts.
                if rest == Some("") {
                    found = vec![Found { items: Vec::new(), value: member.to_vec() }];
                } else if let Some(below) = rest.and_then(|rest| rest.strip_prefix('.')) {
                    let inner = find_below(member, below, depth + 1)?;
                    if !inner.is_empty() {
                        found = inner;
                    }
                }
                next_key = json.next_key()?;
            }
        }
        _ => {}
    }
    Ok(found)
}

/// `text` is what `json` reads.
fn next_value<'t>(json: &mut Jiter<'_>, text: &'t [u8]) -> Result<&'t [u8], JiterError> {
    let (peek, start) = (json.peek()?, json.current_index());
    json.known_skip(peek)?;
    Ok(&text[start..json.current_index()])
}
