//! Replaces the values that the user names with stand-ins of the same type.
//!
//! Whatever cannot be read to its end is refused, because the value could hide in it.

mod json;
#[cfg(any(test, feature = "fuzzing"))]
pub mod oracle;
mod protobuf;

use bytes::Bytes;
use http::HeaderMap;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};

use crate::codec::{Format, below, fold};
use crate::protocol::Framing;

const STAND_IN: &str = "redacted";

/// A dotted path in the body, or `query:NAME`.
pub struct Place {
    pub name: String,
    /// Whether any request had a value there.
    pub was_found: bool,
}

impl Place {
    pub fn new(name: &str) -> Result<Self, String> {
        if name.starts_with("header:") || name.starts_with("path:") {
            return Err("it is a dotted path in the body, or query:NAME".into());
        }
        let name = name.strip_prefix("$.").unwrap_or(name);
        match name.split('.').any(str::is_empty) {
            true => Err("a dotted path has no empty key".into()),
            false => Ok(Self { name: name.into(), was_found: false }),
        }
    }

    fn parameter(&self) -> Option<&str> {
        self.name.strip_prefix("query:")
    }
}

pub fn query(places: &mut [Place], query: &str) -> String {
    let redacted = query.split('&').map(|pair| {
        let Some((key, value)) = form_urlencoded::parse(pair.as_bytes()).next() else {
            return pair.to_owned();
        };
        let Some(place) = places.iter_mut().find(|place| place.parameter() == Some(&key)) else {
            return pair.to_owned();
        };
        place.was_found = true;
        format!("{}={}", pair.split('=').next().unwrap_or_default(), stand_in(&value))
    });
    redacted.collect::<Vec<_>>().join("&")
}

/// Gives nothing if the body cannot be redacted. `kind` is its type, if a schema is known.
///
/// `each` is where its items are, if it is a batch. A path then holds in each item too, as the
/// fields of a config do.
pub fn body(
    places: &mut [Place],
    each: &[String],
    headers: &HeaderMap,
    body: Bytes,
    kind: Option<MessageDescriptor>,
    limit: usize,
) -> Option<Bytes> {
    let mut places = places.iter_mut().filter(|place| place.parameter().is_none()).peekable();
    if places.peek().is_none() || body.is_empty() {
        return Some(body);
    }
    let mut framing = Framing::of(headers, kind.is_some()).ok()?;
    let message = framing.unwrap(headers, &body, limit).ok()?;
    let paths = |place: &Place| {
        let in_items = (!each.is_empty()).then(|| format!("{}.{}", each.join("."), place.name));
        in_items.into_iter().chain([place.name.clone()]).map(|path| fold(&path))
    };
    let redacted = match kind.filter(|_| framing.format == Format::Protobuf) {
        Some(kind) => {
            let mut message = DynamicMessage::decode(kind, message).ok()?;
            for place in places {
                for path in paths(place) {
                    place.was_found |= protobuf::redact(&mut message, &path)?;
                }
            }
            message.encode_to_vec()
        }
        None => places.try_fold(message.to_vec(), |text, place| {
            paths(place).try_fold(text, |text, path| {
                let (text, was_found) = json::redact(&text, &path)?;
                place.was_found |= was_found;
                Some(text)
            })
        })?,
    };
    Some(framing.wrap(redacted.len(), |buffer| buffer.extend(&redacted)))
}

/// Digits stay digits, because ProtoJSON writes a 64-bit integer as a string.
fn stand_in(text: &str) -> &'static str {
    if text.parse::<i128>().is_ok() { "0" } else { STAND_IN }
}
