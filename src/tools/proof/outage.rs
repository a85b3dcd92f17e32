//! Takes posteriors out of a complete request, as an outage of the caller's store would.
//!
//! A healthy recording never makes sordino fill a learned variant, so it could not show a wrong
//! prior.
//!
//! For such a rule, each complete request is also sent with one action's posterior taken out, and
//! with all of them. These requests are counted in `made_up`, and not towards the guard's warnings
//! or its cost.

use bytes::Bytes;
use http::HeaderMap;
use prost::Message as _;
use prost_reflect::{DeserializeOptions, DynamicMessage};
use serde_json::Value;

use crate::config::file::Decision;
use crate::decision::codec::{Format, INPUTS, Shape};
use crate::decision::policy::{are_spelled_alike, below, fold};
use crate::decision::protocol::Message;
use crate::decision::route::Route;

#[derive(Debug, Clone, Copy)]
pub enum Loss {
    /// The action at this position, counted round.
    One(usize),
    All,
}

pub struct Outage<'r> {
    pub route: &'r Route,
    pub keys: &'r Decision,
    pub loss: Loss,
}

impl Outage<'_> {
    /// `is_hit` says which items of a batch lose theirs. Gives nothing if the body cannot be read.
    pub fn of(&self, headers: &HeaderMap, body: &Bytes, is_hit: &[bool]) -> Option<Bytes> {
        let framing = self.route.admit(headers, 0).ok()?;
        let Message { bytes: message, framing } =
            framing.open(body, self.route.max_body_bytes).ok()?;
        let method = self.route.method.as_ref().filter(|_| framing.format == Format::Protobuf);
        let damaged = match method.map(|method| method.input()) {
            None => {
                let mut json = serde_json::from_slice(&message).ok()?;
                self.damage_body(&mut json, is_hit)?;
                serde_json::to_vec(&json).ok()?
            }
            Some(kind) => {
                let decoded = DynamicMessage::decode(kind.clone(), message).ok()?;
                let mut json = serde_json::to_value(&decoded).ok()?;
                self.damage_body(&mut json, is_hit)?;
                let options = DeserializeOptions::new();
                let damaged =
                    DynamicMessage::deserialize_with_options(kind, json, &options).ok()?;
                let mut wire = damaged.encode_to_vec();
                decoded.unknown_fields().for_each(|field| field.encode(&mut wire));
                wire
            }
        };
        Some(framing.wrap(damaged.len(), |buffer| buffer.extend(&damaged)))
    }

    fn damage_body(&self, body: &mut Value, is_hit: &[bool]) -> Option<()> {
        if !self.route.codec.is_batch() {
            self.damage(body);
            return Some(());
        }
        let items = field(body, &self.route.each.join("."))?.as_array_mut()?;
        for (item, _) in items.iter_mut().zip(is_hit).filter(|(_, is_hit)| **is_hit) {
            self.damage(item);
        }
        Some(())
    }

    fn damage(&self, request: &mut Value) {
        let spellings = self.keys.fields.posteriors.as_slice();
        match (&self.route.codec.form().shape, self.loss) {
            (Shape::Map | Shape::List, Loss::All) => {
                spellings.iter().for_each(|path| remove(request, path));
            }
            (Shape::Map | Shape::List, Loss::One(position)) => {
                for path in spellings {
                    match field(request, path) {
                        Some(Value::Array(entries)) if !entries.is_empty() => {
                            entries.remove(position % entries.len());
                        }
                        Some(Value::Object(entries)) if !entries.is_empty() => {
                            let lost = entries.keys().nth(position % entries.len()).cloned();
                            entries.shift_remove(&lost.unwrap_or_default());
                        }
                        _ => {}
                    }
                }
            }
            (Shape::Inline(_), _) => {
                for path in spellings {
                    if let Some(Value::Array(items)) = field(request, path) {
                        self.damage_inline(items);
                    }
                }
            }
            (Shape::Columns(_), Loss::All) => {
                self.keys.columns.values().for_each(|path| remove(request, path));
            }
            (Shape::Tensors(..), Loss::All) => {
                if let Some(Value::Array(tensors)) = field(request, INPUTS) {
                    tensors.retain(|it| self.keys.columns.values().all(|name| it["name"] != *name));
                }
            }
            // A column has no names by which one action could be told to be missing.
            (Shape::Columns(_) | Shape::Tensors(..) | Shape::None, _) => {}
        }
    }

    fn damage_inline(&self, items: &mut [Value]) {
        let Some((_, Value::Object(prior))) = self.keys.prior_of(None) else { return };
        let hit = match self.loss {
            Loss::One(position) if !items.is_empty() => {
                let position = position % items.len();
                &mut items[position..=position]
            }
            _ => items,
        };
        for item in hit {
            prior.keys().for_each(|key| remove(item, key));
        }
    }
}

/// Keys are compared without case, `_` and `-`, since ProtoJSON has two spellings.
fn field<'v>(value: &'v mut Value, path: &str) -> Option<&'v mut Value> {
    let path = fold(path.trim_start_matches("$."));
    if path.is_empty() {
        return Some(value);
    }
    let mut members = value.as_object_mut()?.iter_mut();
    let (member, rest) = members.find_map(|(key, member)| Some((member, below(&path, key)?)))?;
    field(member, rest)
}

fn remove(value: &mut Value, path: &str) {
    let path = path.trim_start_matches("$.");
    let (parent, last) = path.rsplit_once('.').unwrap_or(("", path));
    if let Some(Value::Object(members)) = field(value, parent) {
        members.retain(|key, _| !are_spelled_alike(key, last));
    }
}
