//! Takes a request's body out of the log record that holds it.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, Peek};

use super::log_prefix::json_start;

/// The object or array at `path`, or the text of the string there.
pub(super) fn extract<'r>(record: &'r [u8], path: &str) -> Result<Cow<'r, [u8]>, String> {
    let invalid = |error: JiterError| format!("not valid JSON: {}", error.error_type);
    let value = find(record, path).map_err(invalid)?;
    let value = value.ok_or_else(|| format!("the record has no `{path}`"))?;
    match value.first() {
        Some(b'{' | b'[') => Ok(value),
        Some(b'"') => Ok(unquoted(&value).map_err(invalid)?.into()),
        _ => Err(format!("`{path}` is neither an object nor a string")),
    }
}

/// A string's text, from where its JSON starts: it may be a whole log line.
fn unquoted(string: &[u8]) -> Result<Vec<u8>, JiterError> {
    let mut json = Jiter::new(string);
    let text = json.next_str()?.as_bytes();
    Ok(text[json_start(text).unwrap_or(0)..].to_vec())
}

/// Loggers write `a.b` as nested objects, as one key with a dot, and as JSON inside a string.
fn find<'r>(object: &'r [u8], path: &str) -> Result<Option<Cow<'r, [u8]>>, JiterError> {
    let mut json = Jiter::new(object).with_allow_inf_nan();
    let mut found = None;
    let mut key = json.next_object()?;
    while let Some(rest) = key.map(|key| path.strip_prefix(key)) {
        let peek = json.peek()?;
        let start = json.current_index();
        json.known_skip(peek)?;
        let value = json.slice_to_current(start);
        match (rest.and_then(|rest| rest.strip_prefix('.')), peek) {
            _ if rest == Some("") => found = Some(value.into()),
            (Some(below), Peek::Object) => found = find(value, below)?.or(found),
            (Some(below), Peek::String) => {
                let text = unquoted(value)?;
                if text.starts_with(b"{") {
                    found = find(&text, below)?.map(|it| it.into_owned().into()).or(found);
                }
            }
            _ => {}
        }
        key = json.next_key()?;
    }
    Ok(found)
}
