//! Keeps secrets, and the values that the user names, out of a recording.
//!
//! In a field that a route reads, only credentials are replaced. In the URL's path, a long
//! hexadecimal id is replaced too, unless a route or `--path` names the path.
//!
//! A body that cannot be parsed is left out if it is damaged gzip, if it has one of the words or
//! forms of a secret, or if the user gave `--redact`. So is a body in which a `--redact` path leads
//! into a string that may hold JSON, a `Struct`, an `Any` or fields that the schema lacks, and one
//! that has a secret tensor in `raw_input_contents`.

pub mod forms;
pub mod json;
mod pairs;
mod protobuf;
pub mod secrets;
mod shuffle;
mod stand_in;
pub mod walk;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use prost::Message as _;
use prost_reflect::{DynamicMessage, MessageDescriptor};

pub use walk::Notes;

use crate::decision::codec::Format;
use crate::decision::protocol::{Framing, Message};
use crate::decision::route::{Outside, Route, is_long_id};
use forms::Search;
use stand_in::StandIns;
use walk::Walk;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A dotted path in the body, or `query:NAME`.
pub struct Place(pub String);

impl Place {
    pub fn new(name: &str) -> Result<Self, String> {
        if name.starts_with("header:") || name.starts_with("path:") {
            return Err("it is a dotted path in the body, or query:NAME".into());
        }
        let name = name.strip_prefix("$.").unwrap_or(name);
        if name.split('.').any(str::is_empty) {
            return Err("a dotted path has no empty key".into());
        }
        Ok(Self(name.into()))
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

    /// Gives the text with stand-ins for the parts that have the form of a secret, if it has any.
    fn replace_forms(&self, text: &str, search: Search) -> Option<String> {
        let parts = forms::find(text.as_bytes(), search);
        if parts.is_empty() {
            return None;
        }
        let (mut redacted, mut copied) = (String::with_capacity(text.len()), 0);
        for part in parts {
            let start = text.floor_char_boundary(part.start).max(copied);
            let end = text.ceil_char_boundary(part.end);
            redacted += &text[copied..start];
            redacted += &self.stand_ins.text(&text[start..end]);
            copied = end;
        }
        Some(redacted + &text[copied..])
    }

    /// Replaces what has the form of a secret in a URL's path. If neither a route nor the user
    /// has named the path, a long id in it goes too, since it may be a token.
    pub fn path(&self, path: &str, is_named: bool, notes: &mut Notes) -> String {
        let mut segments = Vec::new();
        for segment in path.split('/') {
            let decoded = percent_decode_str(segment).decode_utf8_lossy();
            let stand_in = if !is_named && is_long_id(decoded.as_bytes()) {
                Some(self.stand_ins.text(&decoded))
            } else {
                self.replace_forms(&decoded, Search::All)
            };
            match stand_in {
                Some(stand_in) => {
                    notes.redacted.add("path:");
                    segments.push(utf8_percent_encode(&stand_in, RESERVED).to_string());
                }
                None => segments.push(segment.to_owned()),
            }
        }
        segments.join("/")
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
            let stand_in = if place.is_some() {
                Some(self.stand_ins.text(&value))
            } else if is_read || self.kept_query.iter().any(|kept| *kept == name) {
                None
            } else if is_named {
                self.stand_in_outside(&name, &value)
            } else {
                // With no `=`, the whole of it may be a token.
                notes.dropped_query.add(if written_name.is_some() { &name } else { "(no name)" });
                continue;
            };
            match stand_in {
                Some(stand_in) => {
                    notes.redacted.add(&format!("query:{name}"));
                    let encoded = utf8_percent_encode(&stand_in, RESERVED);
                    kept.push(format!("{}={encoded}", written_name.unwrap_or(pair)));
                }
                None => kept.push(pair.to_owned()),
            }
        }
        kept.join("&")
    }

    /// Replaces the values of a header that is recorded without the user asking for it, if they
    /// are secrets.
    pub fn header(&self, name: &HeaderName, headers: &mut HeaderMap, notes: &mut Notes) {
        let http::header::Entry::Occupied(mut values) = headers.entry(name) else { return };
        for value in values.iter_mut() {
            let text = String::from_utf8_lossy(value.as_bytes());
            if let Some(stand_in) = self.stand_in_outside(name.as_str(), &text) {
                notes.redacted.add(&format!("header:{name}"));
                *value = HeaderValue::try_from(stand_in).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }

    /// Gives a stand-in for a header or a parameter that is a secret, by its name or by its form.
    fn stand_in_outside(&self, name: &str, value: &str) -> Option<String> {
        if secrets::is_named_by(name) {
            return Some(self.stand_ins.text(value));
        }
        self.replace_forms(value, Search::All)
    }

    /// `kind` is the body's type, if a schema is known. It is inflated to at most `limit` bytes.
    pub fn body(
        &self,
        route: Option<&Route>,
        kind: Option<MessageDescriptor>,
        headers: &HeaderMap,
        mut body: Bytes,
        limit: usize,
        notes: &mut Notes,
    ) -> Redacted {
        let opened = Framing::of(headers, true).and_then(|framing| framing.open(&body, limit));
        let Ok(Message { bytes: message, framing }) = opened else { return Redacted::LeftOut };
        let mut walk = Walk::new(self, route);
        let is_protobuf = framing.format == Format::Protobuf;
        let redacted = if is_protobuf {
            redact_protobuf(&message, kind, &mut walk)
        } else {
            json::redact(&message, &mut walk)
        };
        let Some(redacted) = redacted else {
            if route.is_none() && !is_protobuf && !json::seems_to_be(&message) {
                return Redacted::OtherType;
            }
            if message.is_empty() {
                return Redacted::Read(body);
            }
            if self.may_hide_a_secret(&message, framing.format) {
                return Redacted::LeftOut;
            }
            return Redacted::Unread(body);
        };
        if walk.has_replaced {
            body = framing.wrap(redacted.len(), |buffer| buffer.extend(&redacted));
        }
        notes.merge(walk.notes);
        if walk.has_skipped { Redacted::Unread(body) } else { Redacted::Read(body) }
    }

    /// Whether a message that cannot be parsed may hold a value that has to go.
    fn may_hide_a_secret(&self, message: &[u8], format: Format) -> bool {
        let user_has_named_one = self.places.iter().any(|place| place.parameter().is_none());
        // Protobuf has no names on the wire, so there a word such as `token` is only some value.
        let has_a_secret_key = format == Format::Json && secrets::is_mentioned_in(message);
        user_has_named_one || has_a_secret_key || !forms::find(message, Search::All).is_empty()
    }
}

/// Gives nothing without a schema, or if the message cannot be read with it.
fn redact_protobuf(
    message: &Bytes,
    kind: Option<MessageDescriptor>,
    walk: &mut Walk<'_>,
) -> Option<Vec<u8>> {
    let mut decoded = DynamicMessage::decode(kind?, message.clone()).ok()?;
    protobuf::redact(&mut decoded, walk)?;
    Some(decoded.encode_to_vec())
}
