//! The fields of a request or an answer, each reduced to a hash of its values.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::decision::policy::fold;

const MAX_FIELDS: usize = 256;
const MAX_TEXT_BYTES: usize = 64;
const DAY_SECONDS: f64 = 86_400.0;
/// Further fields are compared as one, under this name.
pub const FURTHER_FIELDS: &str = "(further fields)";
const WHOLE_BODY: &str = "(the body)";

/// A hash of each field of an answer, by its dotted path. A path leads through every item of an array.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub struct Fields(pub BTreeMap<String, u64>);

impl Fields {
    pub fn add(&mut self, path: &str, value: impl Hash) {
        let mut name = if path.is_empty() { WHOLE_BODY.into() } else { bounded(path) };
        if self.0.len() >= MAX_FIELDS && !self.0.contains_key(&name) {
            name = FURTHER_FIELDS.into();
        }
        let hash = self.0.entry(name).or_default();
        *hash = hash_of((*hash, path, value));
    }

    pub fn add_json(&mut self, json: &Value) {
        each_plain_value("", json, &mut |path, value| self.add(path, value));
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }
}

/// Keys are taken in sorted order, so that the order in which they were written does not count.
fn each_plain_value(path: &str, value: &Value, visit: &mut impl FnMut(&str, &Value)) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            items.iter().for_each(|item| each_plain_value(path, item, visit));
        }
        Value::Object(members) if !members.is_empty() => {
            let separator = if path.is_empty() { "" } else { "." };
            for (key, member) in BTreeMap::from_iter(members) {
                each_plain_value(&format!("{path}{separator}{key}"), member, visit);
            }
        }
        _ => visit(path, value),
    }
}

/// The fields whose values read as times: a date with an hour, or a Unix time within a day of `now`.
pub fn clock_fields(json: &Value, now: SystemTime) -> BTreeSet<String> {
    let seconds = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let is_time = |value: &Value| match value {
        Value::String(text) => matches!(
            text.as_bytes(),
            [b'2', b'0', _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', ..]
        ),
        _ => value.as_f64().is_some_and(|number| {
            [1.0, 1e3, 1e6, 1e9].iter().any(|unit| (number / unit - seconds).abs() < DAY_SECONDS)
        }),
    };
    let mut fields = BTreeSet::new();
    each_plain_value("", json, &mut |path, value| {
        if is_time(value) && fields.len() < MAX_FIELDS {
            fields.insert(bounded(path));
        }
    });
    fields
}

pub fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Long texts that differ still differ.
pub fn bounded(text: &str) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text.to_owned();
    }
    format!("{}... {:x}", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)], hash_of(text))
}

/// Whether a field is named as those are that differ by themselves and decide nothing: a header, a
/// time, or the id of the call.
pub fn sounds_incidental(name: &str) -> bool {
    let ids = ["requestid", "responseid", "decisionid", "traceid", "eventid", "uuid"];
    // The `id` of an item in a list is more likely what was chosen.
    name == "id"
        || name.starts_with("header:")
        || ids.iter().any(|ending| fold(name).ends_with(ending))
        || sounds_like_a_time(name)
}

pub fn sounds_like_a_time(name: &str) -> bool {
    let key = name.rsplit('.').next().unwrap_or(name);
    let endings = ["time", "timestamp", "date", "latency", "elapsed", "took"];
    ["ts", "at", "now"].contains(&key)
        || ["_at", "At", "_ms", "Ms"].iter().any(|ending| key.ends_with(ending))
        || endings.iter().any(|ending| fold(key).ends_with(ending))
}

#[test]
fn a_time_is_told_by_its_value_and_an_id_of_the_same_length_is_none() {
    let now = UNIX_EPOCH + std::time::Duration::from_secs(1_800_000_000);
    let answer = serde_json::json!({
        "a": 1_800_000_007, "b": [1_800_000_000_123_u64], "c": {"d": "2027-01-15T08:00:00Z"},
        "ad": 1_234_567_890, "pods": 2, "name": "2027",
    });
    assert_eq!(Vec::from_iter(clock_fields(&answer, now)), ["a", "b", "c.d"]);
}
