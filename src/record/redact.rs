//! Keeps secrets, and the values that the user names, out of a recording.

mod json;
#[cfg(any(test, feature = "fuzzing"))]
pub mod oracle;
mod protobuf;
mod secrets;
mod shuffle;
mod stand_in;
mod walk;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};

pub use walk::Notes;

use crate::codec::Format;
use crate::policy::fold;
use crate::protocol::Framing;
use crate::route::{Outside, Route};
use stand_in::StandIns;
use walk::Walk;

/// A dotted path in the body, or `query:NAME`.
pub struct Place(pub String);

impl Place {
    pub fn new(name: &str) -> Result<Self, String> {
        if name.starts_with("header:") || name.starts_with("path:") {
            return Err("it is a dotted path in the body, or query:NAME".into());
        }
        let name = name.strip_prefix("$.").unwrap_or(name);
        match name.split('.').any(str::is_empty) {
            true => Err("a dotted path has no empty key".into()),
            false => Ok(Self(name.into())),
        }
    }

    fn parameter(&self) -> Option<&str> {
        self.0.strip_prefix("query:")
    }
}

/// What becomes of a body.
pub enum Redacted {
    /// It was read, and has its stand-ins.
    Read(Bytes),
    /// It, or a part of it, could not be read, and that part is as it came.
    Unread(Bytes),
    /// A value that has to go could hide in a part that cannot be read.
    LeftOut,
    /// It has no route, and is neither JSON nor protobuf.
    OtherType,
}

/// Serves one recording. The key of its stand-ins goes with it.
pub struct Redactor {
    pub places: Vec<Place>,
    kept_query: Vec<String>,
    stand_ins: StandIns,
}

impl Redactor {
    pub fn new(places: Vec<Place>, kept_query: Vec<String>, key: &[u8]) -> Self {
        Self { places, kept_query, stand_ins: StandIns::new(key) }
    }

    /// Leaves only the parameters that the route reads or names, or that the user has named.
    pub fn query(&self, query: &str, route: Option<&Route>, notes: &mut Notes) -> String {
        let mut kept = Vec::new();
        for pair in query.split('&') {
            let Some((name, value)) = form_urlencoded::parse(pair.as_bytes()).next() else {
                continue;
            };
            let written_name = pair.split_once('=').map(|(name, _)| name);
            let is_it = |place: &Outside| matches!(place, Outside::Query(other) if *other == name);
            let is_read = route.is_some_and(|route| route.envelope.iter().any(is_it));
            let is_named = route.is_some_and(|route| route.head_fields.places().any(is_it));
            let place = self.places.iter().position(|place| place.parameter() == Some(&name));
            notes.found.extend(place);
            if place.is_none() && (is_read || self.kept_query.iter().any(|kept| *kept == name)) {
                kept.push(pair.to_owned());
            } else if place.is_some() || (is_named && secrets::is_named_by(&fold(&name))) {
                notes.redacted.add(&format!("query:{name}"));
                let stand_in = self.stand_ins.text(&value);
                let encoded: String =
                    form_urlencoded::byte_serialize(stand_in.as_bytes()).collect();
                kept.push(format!("{}={encoded}", written_name.unwrap_or(pair)));
            } else if is_named {
                kept.push(pair.to_owned());
            } else {
                // With no `=`, the whole of it may be a token.
                notes.dropped_query.add(if written_name.is_some() { &name } else { "(no name)" });
            }
        }
        kept.join("&")
    }

    /// Replaces the values of a header that is recorded without the user asking for it, if they
    /// are secrets.
    pub fn header(&self, name: &HeaderName, headers: &mut HeaderMap, notes: &mut Notes) {
        let http::header::Entry::Occupied(mut values) = headers.entry(name) else { return };
        if !secrets::is_named_by(&fold(name.as_str())) {
            return;
        }
        notes.redacted.add(&format!("header:{name}"));
        for value in values.iter_mut() {
            let stand_in = self.stand_ins.text(&String::from_utf8_lossy(value.as_bytes()));
            *value = HeaderValue::try_from(stand_in).unwrap_or(HeaderValue::from_static(""));
        }
    }

    /// `kind` is the body's type, if a schema is known. It is inflated to at most `limit` bytes.
    pub fn body(
        &self,
        route: Option<&Route>,
        kind: Option<MessageDescriptor>,
        (headers, body): (&HeaderMap, Bytes),
        limit: usize,
        notes: &mut Notes,
    ) -> Redacted {
        let unwrapped = Framing::of(headers, true).and_then(|mut framing| {
            let message = framing.unwrap(headers, &body, limit)?;
            Ok((framing, message))
        });
        let Ok((framing, message)) = unwrapped else { return Redacted::LeftOut };
        let mut walk = Walk::new(self, route);
        let is_protobuf = framing.format == Format::Protobuf;
        let redacted = match kind.filter(|_| is_protobuf) {
            Some(kind) => DynamicMessage::decode(kind, message.clone()).ok().and_then(|mut it| {
                protobuf::redact(&mut it, &mut walk).map(|()| it.encode_to_vec())
            }),
            None if is_protobuf => None,
            None => json::redact(&message, &mut walk),
        };
        let Some(redacted) = redacted else {
            let has_places = self.places.iter().any(|place| place.parameter().is_none());
            return match route {
                None if !is_protobuf && !json::seems_to_be(&message) => Redacted::OtherType,
                _ if message.is_empty() => Redacted::Read(body),
                // Protobuf has no names on the wire, so there a word is only some value.
                _ if has_places || !is_protobuf && secrets::is_mentioned_in(&message) => {
                    Redacted::LeftOut
                }
                _ => Redacted::Unread(body),
            };
        };
        let body = match walk.has_replaced {
            true => framing.wrap(redacted.len(), |buffer| buffer.extend(&redacted)),
            false => body,
        };
        notes.merge(walk.notes);
        if walk.has_skipped { Redacted::Unread(body) } else { Redacted::Read(body) }
    }
}
