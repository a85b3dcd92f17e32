//! Takes a request's body out of the log record that holds it.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, Peek};

/// The object or array at `path`, or the text of the string there.
pub(super) fn extract<'r>(record: &'r [u8], path: &str) -> Result<Cow<'r, [u8]>, String> {
    let invalid = |error: JiterError| format!("not valid JSON: {}", error.error_type);
    match find(record, path).map_err(invalid)? {
        Some(object @ [b'{' | b'[', ..]) => Ok(object.into()),
        Some(string @ [b'"', ..]) => {
            Ok(Jiter::new(string).next_str().map_err(invalid)?.as_bytes().to_vec().into())
        }
        Some(_) => Err(format!("`{path}` is neither an object nor a string")),
        None => Err(format!("the record has no `{path}`")),
    }
}

/// Loggers write `a.b` both as nested objects and as one key with a dot, so both are found.
fn find<'r>(object: &'r [u8], path: &str) -> Result<Option<&'r [u8]>, JiterError> {
    let mut json = Jiter::new(object).with_allow_inf_nan();
    let mut found = None;
    let mut key = json.next_object()?;
    while let Some(rest) = key.map(|key| path.strip_prefix(key)) {
        let peek = json.peek()?;
        let start = json.current_index();
        json.known_skip(peek)?;
        let value = json.slice_to_current(start);
        if rest == Some("") {
            found = Some(value);
        } else if let Some(below) = rest.and_then(|rest| rest.strip_prefix('.'))
            && peek == Peek::Object
        {
            found = find(value, below)?.or(found);
        }
        key = json.next_key()?;
    }
    Ok(found)
}
