//! Redacts JSON by splice, so that repeated keys and every other byte stay as they came.

use std::collections::BTreeSet;
use std::ops::Range;

use jiter::{Jiter, Peek};
use serde_json::Value;

use super::pairs::MAX_DEPTH;
use super::walk::{SecretPair, Walk};
use super::{pairs, secrets};
use crate::decision::codec::json::BOM;

/// Whether it begins as an object or an array does.
pub fn seems_to_be(text: &[u8]) -> bool {
    matches!(text.strip_prefix(BOM).unwrap_or(text).trim_ascii_start(), [b'{' | b'[', ..])
}

/// Gives nothing unless it is one object or array that can be read to its end.
pub fn redact(text: &[u8], walk: &mut Walk<'_>) -> Option<Vec<u8>> {
    redact_at(text.strip_prefix(BOM).unwrap_or(text), walk, 0)
}

fn redact_at(text: &[u8], walk: &mut Walk<'_>, depth: usize) -> Option<Vec<u8>> {
    if !seems_to_be(text) {
        return None;
    }
    let json = Jiter::new(text).with_allow_inf_nan();
    let mut reader = Reader { text, json, pairs: pairs::find(text)?, replacements: Vec::new() };
    let peek = reader.json.peek().ok()?;
    reader.value(peek, walk, depth)?;
    reader.json.finish().ok()?;

    let (mut redacted, mut copied) = (Vec::with_capacity(text.len()), 0);
    for (range, replacement) in &reader.replacements {
        redacted.extend(&text[copied..range.start]);
        redacted.extend(replacement.bytes());
        copied = range.end;
    }
    redacted.extend(&text[copied..]);
    Some(redacted)
}

/// Gives the string's replacement, if it has a secret in it. Gives nothing at all if a value that
/// has to go may be in it and cannot be reached.
pub fn redact_string(text: &str, walk: &mut Walk<'_>, depth: usize) -> Option<Option<String>> {
    if walk.replaces() {
        return Some(Some(walk.stand_in(text)));
    }
    if text.contains('{') && walk.leads_on(None) {
        return None;
    }
    if walk.is_read() || !seems_to_be(text.as_bytes()) {
        return Some(walk.stand_in_forms(text));
    }
    Some(match redact_at(text.as_bytes(), walk, depth + 1) {
        Some(inner) => String::from_utf8(inner).ok().filter(|inner| inner != text),
        // Text that only begins like JSON may still hold a secret, so all of it goes.
        None if secrets::is_mentioned_in(text.as_bytes()) => Some(walk.stand_in_unparsed(text)),
        None => walk.stand_in_forms(text),
    })
}

struct Reader<'t> {
    text: &'t [u8],
    json: Jiter<'t>,
    /// Where the objects start that are a secret's name and its value.
    pairs: BTreeSet<usize>,
    replacements: Vec<(Range<usize>, String)>,
}

impl Reader<'_> {
    /// A path leads through each item of an array, and through every copy of a key.
    fn value(&mut self, peek: Peek, walk: &mut Walk<'_>, depth: usize) -> Option<()> {
        if depth > MAX_DEPTH {
            return None;
        }
        let start = self.json.current_index();
        let replacement = match peek {
            Peek::Array => {
                let mut item = self.json.known_array().ok()?;
                while let Some(peek) = item {
                    self.value(peek, walk, depth + 1)?;
                    item = self.json.array_step().ok()?;
                }
                None
            }
            Peek::Object => return self.members(walk, depth),
            Peek::String => redact_string(self.json.known_str().ok()?, walk, depth)?.map(quoted),
            _ => {
                self.json.known_skip(peek).ok()?;
                match str::from_utf8(self.json.slice_to_current(start)).ok()? {
                    "null" | "false" | "NaN" | "Infinity" | "-Infinity" => None,
                    "true" if !walk.replaces() => None,
                    // Distinct stand-ins for the two booleans would give them away, so both become false.
                    "true" => {
                        walk.has_replaced = true;
                        Some("false".into())
                    }
                    number => walk.stand_in_number(number),
                }
            }
        };
        if let Some(replacement) = replacement {
            self.replacements.push((start..self.json.current_index(), replacement));
        }
        Some(())
    }

    fn members(&mut self, walk: &mut Walk<'_>, depth: usize) -> Option<()> {
        let mut before = self.json.current_index();
        let pair = if self.pairs.contains(&before) { Some(SecretPair) } else { None };
        let mut next = self.json.known_object().ok()?.map(str::to_owned);
        while let Some(key) = next {
            if let Some(stand_in) = walk.stand_in_key(&key) {
                let read = &self.text[before..self.json.current_index()];
                let (first, last) = (memchr::memchr(b'"', read)?, memchr::memrchr(b'"', read)?);
                self.replacements.push((before + first..before + last + 1, quoted(stand_in)));
            }
            let peek = self.json.peek().ok()?;
            walk.below_member(&key, pair, |walk| self.value(peek, walk, depth + 1))?;
            before = self.json.current_index();
            next = self.json.next_key().ok()?.map(str::to_owned);
        }
        Some(())
    }
}

fn quoted(text: String) -> String {
    Value::String(text).to_string()
}
