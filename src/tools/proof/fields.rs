//! The fields of a request or an answer, each reduced to a hash of its values.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::policy::fold;

const MAX_FIELDS: usize = 256;
const MAX_TEXT_BYTES: usize = 64;
/// Further fields are compared as one, under this name.
pub(super) const FURTHER_FIELDS: &str = "(further fields)";
const WHOLE_BODY: &str = "(the body)";

/// By their dotted paths, which lead through every item of an array.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub(super) struct Fields(pub(super) BTreeMap<String, u64>);

impl Fields {
    pub(super) fn add(&mut self, path: &str, value: impl Hash) {
        let mut name = if path.is_empty() { WHOLE_BODY.into() } else { bounded(path) };
        if self.0.len() >= MAX_FIELDS && !self.0.contains_key(&name) {
            name = FURTHER_FIELDS.into();
        }
        let hash = self.0.entry(name).or_default();
        *hash = hash_of((*hash, path, value));
    }

    /// Keys are taken in sorted order, so that the order in which they were written does not count.
    pub(super) fn add_json(&mut self, path: &str, value: &Value) {
        match value {
            Value::Array(items) if !items.is_empty() => {
                items.iter().for_each(|item| self.add_json(path, item));
            }
            Value::Object(members) if !members.is_empty() => {
                for (key, member) in BTreeMap::from_iter(members) {
                    let separator = if path.is_empty() { "" } else { "." };
                    self.add_json(&format!("{path}{separator}{key}"), member);
                }
            }
            _ => self.add(path, value),
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }
}

pub(super) fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Long texts that differ still differ.
pub(super) fn bounded(text: &str) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text.to_owned();
    }
    format!("{}... {:x}", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)], hash_of(text))
}

/// Whether a field is named as those are that differ by themselves and decide nothing: a header, a
/// time, or the id of the call.
pub(super) fn sounds_incidental(name: &str) -> bool {
    let ids = ["requestid", "responseid", "decisionid", "traceid", "eventid", "uuid"];
    // The `id` of an item in a list is more likely what was chosen.
    name == "id"
        || name.starts_with("header:")
        || ids.iter().any(|ending| fold(name).ends_with(ending))
        || sounds_like_a_time(name)
}

pub(super) fn sounds_like_a_time(name: &str) -> bool {
    let key = name.rsplit('.').next().unwrap_or(name);
    let endings = ["time", "timestamp", "date", "latency", "elapsed", "took"];
    ["ts", "at", "now"].contains(&key)
        || ["_at", "At", "_ms", "Ms"].iter().any(|ending| key.ends_with(ending))
        || endings.iter().any(|ending| fold(key).ends_with(ending))
}
