//! An answer, reduced to what a comparison needs of it.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use serde_json::Value;

use super::Against;
use super::fields::{Fields, bounded, clock_fields, hash_of};
use super::pair::Pair;
use crate::decision::policy::{are_spelled_alike, below, fold};
use crate::tools::openapi::sounds_like_a_decision;
use crate::tools::traffic::decode;
use crate::upstream::Answer;

const SHOWN_BYTES: usize = 400;
const MAX_VALUES: usize = 4096;
/// These say how an answer travels, or only repeat its body.
const UNCOMPARED_HEADERS: [&str; 7] = [
    "connection",
    "content-encoding",
    "content-length",
    "date",
    "etag",
    "keep-alive",
    "transfer-encoding",
];

#[derive(Debug, Clone, Default)]
pub struct Seen {
    pub is_answered: bool,
    pub is_success: bool,
    /// Such as `200`, `grpc-status 3` or `no answer`.
    pub status: String,
    /// The status, and the start of the body.
    pub shown: String,
    /// The fields of its body and its headers, except for the decision and what is ignored.
    pub fields: Fields,
    /// The fields whose values read as times.
    pub clock_fields: BTreeSet<String>,
    /// The field that holds the decision, if the answer has it.
    pub decision_field: Option<String>,
    /// One for each item of a batch.
    pub decisions: Vec<Option<String>>,
    pub took: Duration,
}

impl Seen {
    pub fn unanswered(error: &io::Error) -> Self {
        Self { status: "no answer".into(), shown: format!("no answer: {error}"), ..Self::default() }
    }

    pub fn of(answer: &Answer, took: Duration, pair: &Pair, against: &Against) -> Self {
        let Answer { status, fields: headers, body } = answer;
        let header = |name| headers.get(name).map(|it| String::from_utf8_lossy(it.as_bytes()));
        let grpc_error = header("grpc-status").filter(|code| code != "0");
        let mut is_success = status.is_success() && grpc_error.is_none();
        let mut status = match grpc_error {
            Some(code) => format!("grpc-status {code}"),
            None => status.as_u16().to_string(),
        };

        // An error does not have the type of the method's answer.
        let kind = if is_success { pair.answer.clone() } else { None };
        let text = decode::as_json(headers, body, kind).unwrap_or_else(|_| body.clone());
        let json = serde_json::from_slice::<Value>(&text).ok();
        let start = match header("grpc-message") {
            Some(message) if !is_success => message,
            _ => String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)]),
        };
        let shown =
            format!("{status} {}", start[..start.floor_char_boundary(SHOWN_BYTES)].trim_end());
        if is_success && json.as_ref().is_some_and(reports_an_error) {
            is_success = false;
            status += " with an error in it";
        }

        let mut seen =
            Self { is_answered: true, is_success, status, shown, took, ..Self::default() };
        if is_success {
            match &json {
                Some(json) => {
                    seen.fields.add_json(json);
                    seen.clock_fields = clock_fields(json, SystemTime::now());
                }
                None => seen.fields.add("", &text),
            }
            seen.add_headers(headers);
            seen.ignore(&against.ignore_fields, pair.answer.is_some());
            seen.take_decision(pair.decision_field.as_deref(), headers, json.as_ref());
        }
        seen
    }

    fn add_headers(&mut self, headers: &HeaderMap) {
        for (name, value) in headers {
            if !UNCOMPARED_HEADERS.contains(&name.as_str()) {
                self.fields.add(&format!("header:{name}"), value);
            }
        }
    }

    /// With a schema a field has two spellings. In plain JSON they are two fields.
    fn ignore(&mut self, paths: &[String], has_schema: bool) {
        for path in paths {
            let is_folded = has_schema || path.starts_with("header:");
            let spelled = |name: &str| if is_folded { fold(name) } else { name.to_owned() };
            let path = spelled(path) + ".";
            self.fields.0.retain(|name, _| !(spelled(name) + ".").starts_with(&path));
        }
    }

    /// If no field is `given`, it takes the nearest that is named like a decision.
    fn take_decision(&mut self, given: Option<&str>, headers: &HeaderMap, json: Option<&Value>) {
        let named_like_one = self.fields.0.keys().filter(|name| sounds_like_a_decision(name));
        let guessed = named_like_one.min_by_key(|name| name.len());
        let Some(field) = given.or(guessed.map(String::as_str)).map(str::to_owned) else { return };
        match (field.strip_prefix("header:"), json) {
            (Some(name), _) => {
                let value = headers.get(name).map(|it| String::from_utf8_lossy(it.as_bytes()));
                self.decisions.push(value.map(|value| bounded(&value)));
            }
            (None, Some(json)) => collect(json, &fold(&field), &mut self.decisions),
            (None, None) => {}
        }
        if self.decisions.iter().any(Option::is_some) {
            self.fields.0.retain(|name, _| !are_spelled_alike(name, &field));
            self.decision_field = Some(field);
        } else {
            self.decisions.clear();
        }
    }

    /// The part that concerns one variant of a batch. `is_own` says which items are that variant's.
    pub fn of_items(&self, is_own: &[bool]) -> Self {
        let mut own = self.clone();
        if own.decisions.len() == is_own.len() {
            let mut is_own = is_own.iter();
            own.decisions.retain(|_| is_own.next() == Some(&true));
        }
        own
    }

    /// Its fields with the decision among them.
    pub fn all_fields(&self) -> Fields {
        let mut all = self.fields.clone();
        if let Some(field) = &self.decision_field {
            all.0.insert(field.clone(), hash_of(&self.decisions));
        }
        all
    }

    /// What was decided: its decision if that is known, and otherwise all of it.
    pub fn what_was_decided(&self) -> Fields {
        let mut decided = self.all_fields();
        if let Some(field) = &self.decision_field {
            decided.0.retain(|name, _| name == field);
        }
        decided
    }
}

/// Whether it has a top-level `error` or `errors` with content, as GraphQL's and JSON-RPC's have.
fn reports_an_error(json: &Value) -> bool {
    ["error", "errors"].iter().any(|key| match &json[key] {
        Value::Null => false,
        Value::Bool(is_error) => *is_error,
        Value::Number(code) => code.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
    })
}

/// Adds what is at a folded path, for each item where it leads through an array.
fn collect(value: &Value, path: &str, values: &mut Vec<Option<String>>) {
    if values.len() >= MAX_VALUES {
        return;
    }
    if path.is_empty() {
        values.push(Some(match value {
            Value::String(text) => bounded(text),
            other => bounded(&other.to_string()),
        }));
        return;
    }
    if let Value::Array(items) = value {
        for item in items {
            collect(item, path, values);
        }
        return;
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        if let Some(rest) = below(path, key) {
            return collect(member, rest, values);
        }
    }
    values.push(None);
}
