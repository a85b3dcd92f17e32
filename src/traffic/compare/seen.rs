//! An answer, reduced to what a comparison needs of it.

use std::hash::{DefaultHasher, Hash, Hasher};

use prost_reflect::MessageDescriptor;
use serde_json::Value;

use super::Against;
use crate::codec::{below, fold};
use crate::traffic::{Answer, decode};

const SHOWN_BYTES: usize = 400;
const MAX_VALUE_BYTES: usize = 64;
const MAX_VALUES: usize = 4096;

#[derive(Debug)]
pub(super) struct Seen {
    pub(super) is_success: bool,
    /// Equal for answers that have the same status and, as JSON, the same body.
    pub(super) fingerprint: u64,
    /// The status, and the start of the body.
    pub(super) shown: String,
    /// What is at `--compare-field`: one value for each item of a batch.
    pub(super) values: Vec<Option<String>>,
}

impl Seen {
    pub(super) fn of(answer: &Answer, kind: Option<MessageDescriptor>, against: &Against) -> Self {
        let Answer { status, fields, body } = answer;
        let field = |name| fields.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let grpc_error = field("grpc-status").filter(|code| code != "0");
        let is_success = status.is_success() && grpc_error.is_none();
        let status =
            grpc_error.map_or(status.as_u16().to_string(), |it| format!("grpc-status {it}"));

        let has_schema = kind.is_some();
        let text = decode::as_json(fields, body, kind.filter(|_| is_success));
        let text = text.unwrap_or_else(|_| body.clone());
        let mut json = serde_json::from_slice::<Value>(&text).ok();
        let mut values = Vec::new();
        match (&against.compare_field, &json) {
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
        Self { is_success, fingerprint: hasher.finish(), shown, values }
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
            let mut text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            if text.len() > MAX_VALUE_BYTES {
                let mut hasher = DefaultHasher::new();
                text.hash(&mut hasher);
                let start = &text[..text.floor_char_boundary(MAX_VALUE_BYTES)];
                text = format!("{start}... {:x}", hasher.finish());
            }
            values.push(Some(text));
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
