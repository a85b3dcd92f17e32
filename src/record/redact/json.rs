//! Redacts JSON by splice, so that repeated keys and every other byte stay as they came.

use std::ops::Range;

use jiter::{Jiter, Peek};

use super::{below, stand_in};
use crate::codec::json::BOM;

const MAX_DEPTH: usize = 64;

type Replacements = Vec<(Range<usize>, String)>;

/// The text with each value at `path` replaced, and whether it had any.
pub(super) fn redact(text: &[u8], path: &str) -> Option<(Vec<u8>, bool)> {
    let text = text.strip_prefix(BOM).unwrap_or(text);
    let (mut json, mut found) = (Jiter::new(text).with_allow_inf_nan(), Replacements::new());
    let peek = json.peek().ok()?;
    find(&mut json, peek, path, 0, &mut found)?;
    json.finish().ok()?;

    let (mut redacted, mut copied) = (Vec::with_capacity(text.len()), 0);
    for (range, replacement) in &found {
        redacted.extend(&text[copied..range.start]);
        redacted.extend(replacement.bytes());
        copied = range.end;
    }
    redacted.extend(&text[copied..]);
    Some((redacted, !found.is_empty()))
}

/// A path leads through each item of an array, and through every copy of a key.
fn find(
    json: &mut Jiter<'_>,
    peek: Peek,
    path: &str,
    depth: usize,
    found: &mut Replacements,
) -> Option<()> {
    match peek {
        _ if depth > MAX_DEPTH => return None,
        _ if path.is_empty() => {
            let start = json.current_index();
            json.known_skip(peek).ok()?;
            found.push((start..json.current_index(), replacement(json.slice_to_current(start))?));
        }
        Peek::Array => {
            let mut item = json.known_array().ok()?;
            while let Some(peek) = item {
                find(json, peek, path, depth + 1, found)?;
                item = json.array_step().ok()?;
            }
        }
        Peek::Object => {
            let mut key = json.known_object().ok()?;
            while let Some(rest) = key.map(|key| below(path, key)) {
                let peek = json.peek().ok()?;
                match rest {
                    Some(rest) => find(json, peek, rest, depth + 1, found)?,
                    None => json.known_skip(peek).ok()?,
                }
                key = json.next_key().ok()?;
            }
        }
        // The path may go on in JSON that the string holds.
        Peek::String if json.known_str().ok()?.contains('{') => return None,
        Peek::String => {}
        _ => json.known_skip(peek).ok()?,
    }
    Some(())
}

fn replacement(value: &[u8]) -> Option<String> {
    Some(match value {
        [b'"', ..] => format!("\"{}\"", stand_in(Jiter::new(value).next_str().ok()?)),
        [b'{', ..] => "{}".into(),
        [b'[', ..] => "[]".into(),
        b"null" => "null".into(),
        b"true" | b"false" => "false".into(),
        _ if value.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) => "0".into(),
        _ => "0.0".into(),
    })
}
