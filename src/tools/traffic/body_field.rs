//! Takes requests' bodies out of the log record that holds them.

use jiter::{Jiter, JiterError, Peek};

use super::log_prefix::json_start;

/// A path leads through no more arrays, objects and strings than this.
const MAX_DEPTH: usize = 64;

/// Each object or array at `path`, or the text of the string there. The path leads through every
/// item of an array.
pub(super) fn extract(record: &[u8], path: &str) -> Vec<Result<Vec<u8>, String>> {
    let invalid = |error: JiterError| format!("not valid JSON: {}", error.error_type);
    let body = |value: Vec<u8>| match value.first() {
        Some(b'{' | b'[') => Ok(value),
        Some(b'"') => unquoted(&value).map_err(invalid),
        _ => Err(format!("`{path}` is neither an object nor a string")),
    };
    match find(record, path, 0) {
        Ok(values) if values.is_empty() => vec![Err(format!("the record has no `{path}`"))],
        Ok(values) => values.into_iter().map(body).collect(),
        Err(error) => vec![Err(invalid(error))],
    }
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
fn find(value: &[u8], path: &str, depth: usize) -> Result<Vec<Vec<u8>>, JiterError> {
    let mut json = Jiter::new(value).with_allow_inf_nan();
    let mut found = Vec::new();
    match json.peek()? {
        _ if depth == MAX_DEPTH => {}
        Peek::String => {
            let text = unquoted(value)?;
            if text.starts_with(b"{") {
                found = find(&text, path, depth + 1)?;
            }
        }
        Peek::Array => {
            let mut next = json.known_array()?;
            while next.is_some() {
                found.extend(find(next_value(&mut json, value)?, path, depth + 1)?);
                next = json.array_step()?;
            }
        }
        Peek::Object => {
            let mut key = json.known_object()?;
            while let Some(rest) = key.map(|key| path.strip_prefix(key)) {
                let member = next_value(&mut json, value)?;
                let here = match rest.and_then(|rest| rest.strip_prefix('.')) {
                    _ if rest == Some("") => vec![member.to_vec()],
                    Some(below) => find(member, below, depth + 1)?,
                    None => Vec::new(),
                };
                // Of two keys that both lead there, the last counts.
                found = if here.is_empty() { found } else { here };
                key = json.next_key()?;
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
