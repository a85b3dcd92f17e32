//! An answer, reduced to what a comparison needs of it.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use serde_json::Value;

use super::Against;
use super::pair::Pair;
use crate::policy::{below, fold};
use crate::tools::traffic::decode;
use crate::upstream::Answer;

const SHOWN_BYTES: usize = 400;
const MAX_VALUE_BYTES: usize = 64;
const MAX_VALUES: usize = 4096;
const MAX_FACTS: usize = 64;

#[derive(Debug)]
pub(super) struct Seen {
    pub(super) is_success: bool,
    /// Equal for answers that have the same status and, as JSON, the same body.
    pub(super) fingerprint: u64,
    /// The status, and the start of the body.
    pub(super) shown: String,
    /// What is at `--compare-field`: one value for each item of a batch.
    pub(super) values: Vec<Option<String>>,
    /// The status, and the first plain values that are not ignored, each as `path: value`.
    pub(super) facts: BTreeSet<String>,
    pub(super) took: Duration,
}

impl Seen {
    pub(super) fn of(answer: &Answer, took: Duration, pair: &Pair, against: &Against) -> Self {
        let Answer { status, fields, body } = answer;
        let field = |name| fields.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let grpc_error = field("grpc-status").filter(|code| code != "0");
        let is_success = status.is_success() && grpc_error.is_none();
        let status =
            grpc_error.map_or(status.as_u16().to_string(), |it| format!("grpc-status {it}"));

        let has_schema = pair.answer.is_some();
        let text = decode::as_json(fields, body, pair.answer.clone().filter(|_| is_success));
        let text = text.unwrap_or_else(|_| body.clone());
        let mut json = serde_json::from_slice::<Value>(&text).ok();
        let mut values = Vec::new();
        match (&pair.compare_field, &json) {
            (None, _) => {}
            _ if !is_success => values.push(Some(status.clone())),
            (Some(path), Some(json)) => collect(json, &fold(path), &mut values),
            (Some(_), None) => {}
        }

        let mut hasher = DefaultHasher::new();
        status.hash(&mut hasher);
        match &mut json {
            Some(json) => {
                // With a schema a field has two spellings. In plain JSON they are two fields.
                let spelling: fn(&str) -> String = if has_schema { fold } else { str::to_owned };
                against
                    .ignore_fields
                    .iter()
                    .for_each(|path| remove(json, &spelling(path), spelling));
                json.hash(&mut hasher);
            }
            None => text.hash(&mut hasher),
        }
        let start = String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)]);
        let start = field("grpc-message").filter(|_| !is_success).unwrap_or(start);
        let shown =
            format!("{status} {}", start[..start.floor_char_boundary(SHOWN_BYTES)].trim_end());
        let mut facts = BTreeSet::from([format!("status: {status}")]);
        add_facts(&json.unwrap_or_else(|| shown.as_str().into()), "", &mut facts);
        Self { is_success, fingerprint: hasher.finish(), shown, values, facts, took }
    }
}

/// Removes a dotted path, from each item where it leads through an array.
fn remove(value: &mut Value, path: &str, spelling: fn(&str) -> String) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| remove(item, path, spelling)),
        Value::Object(members) => members.retain(|key, member| {
            let rest = path.strip_prefix(&spelling(key));
            if let Some(below) = rest.and_then(|rest| rest.strip_prefix('.')) {
                remove(member, below, spelling);
            }
            rest != Some("")
        }),
        _ => {}
    }
}

/// Adds what is at a folded path, for each item where it leads through an array.
fn collect(value: &Value, path: &str, values: &mut Vec<Option<String>>) {
    match value {
        _ if values.len() >= MAX_VALUES => {}
        _ if path.is_empty() => {
            values.push(Some(bounded(
                value.as_str().map_or_else(|| value.to_string(), str::to_owned),
            )));
        }
        Value::Array(items) => items.iter().for_each(|item| collect(item, path, values)),
        _ => {
            let mut members = value.as_object().into_iter().flatten();
            match members.find_map(|(key, member)| Some((member, below(path, key)?))) {
                Some((member, rest)) => collect(member, rest, values),
                None => values.push(None),
            }
        }
    }
}

fn add_facts(value: &Value, path: &str, facts: &mut BTreeSet<String>) {
    match value {
        _ if facts.len() >= MAX_FACTS => {}
        // The first item has a path of its own, so that the head of a ranking is a fact.
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| {
            add_facts(item, &format!("{path}[{}]", if index == 0 { "0" } else { "" }), facts);
        }),
        Value::Object(members) => members.iter().for_each(|(key, member)| {
            add_facts(member, &bounded(format!("{path}.{key}")), facts);
        }),
        _ => drop(facts.insert(format!(
            "{}: {}",
            path.trim_start_matches('.'),
            bounded(value.to_string())
        ))),
    }
}

/// Long texts that differ still differ.
fn bounded(text: String) -> String {
    if text.len() <= MAX_VALUE_BYTES {
        return text;
    }
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    format!("{}... {:x}", &text[..text.floor_char_boundary(MAX_VALUE_BYTES)], hasher.finish())
}
