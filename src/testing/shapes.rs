//! The verdict and the edit of candidates, inline state, columns, tensors and defaults, worked out
//! again on `serde_json`'s tree. The property tests and the fuzz targets share it.

use std::sync::LazyLock;

use bytes::Bytes;
use http::HeaderMap;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use serde_json::{Value, json};

use crate::config::{Config, Overrides};
use crate::decision::policy::{State, Treatment, fold};
use crate::decision::route::{Edit, Head, Inspection, Match, Route};

const SCHEMA: &str = r#"syntax = "proto3";
    message Item { string id = 1; optional int32 a = 2; optional int32 b = 3; }
    message Inner { map<string, Item> p = 1; repeated sint32 y = 2 [packed = false]; optional string e = 3; }
    message Request {
      string v = 1; repeated string c = 2; Inner s = 3; repeated Item i = 4; repeated float x = 5;
      optional int32 d = 6; repeated Request q = 7; repeated Item o = 8;
    }
    service S { rpc M(Request) returns (Request); }"#;
const LISTED: [&str; 2] = ["k", "l"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
    Map,
    List,
    Inline,
    Columns,
    Tensors,
}

struct Layout {
    shape: Shape,
    has_schema: bool,
    is_batch: bool,
    config: Config,
}

static LAYOUTS: LazyLock<Vec<Layout>> = LazyLock::new(|| {
    let shapes = [Shape::Map, Shape::List, Shape::Inline, Shape::Columns, Shape::Tensors];
    let all =
        shapes.into_iter().flat_map(|shape| [0, 1, 2, 3].map(|it| (shape, it < 2, it % 2 == 0)));
    all.filter(|&(shape, has_schema, _)| !(has_schema && shape == Shape::Tensors))
        .map(Layout::new)
        .collect()
});

/// Panics if the codec and the model disagree. Gives what was done under each shape.
pub fn check_json(body: &[u8]) -> Vec<(Shape, Treatment)> {
    LAYOUTS.iter().filter(|it| !it.has_schema).flat_map(|layout| layout.check(body)).collect()
}

pub fn check_protobuf(body: &[u8]) -> Vec<(Shape, Treatment)> {
    LAYOUTS.iter().filter(|it| it.has_schema).flat_map(|layout| layout.check(body)).collect()
}

/// The action `k` has a prior of its own.
fn prior(action: &str) -> Value {
    if action == "k" { json!({"a": 3, "b": 4}) } else { json!({"a": 1, "b": 2}) }
}

impl Layout {
    fn new((shape, has_schema, is_batch): (Shape, bool, bool)) -> Self {
        let mut route = match shape {
            Shape::Map => json!({"fields": {"posteriors": "s.p", "candidates": "c"}}),
            Shape::List => {
                json!({"shape": "list", "fields": {"posteriors": "i", "candidates": "o"}})
            }
            Shape::Inline => json!({"shape": "inline", "fields": {"posteriors": "i"}}),
            Shape::Columns => {
                json!({"shape": "columns", "columns": {"a": "x", "b": "s.y"}, "fields": {"candidates": "c"}})
            }
            Shape::Tensors => {
                json!({"shape": "tensors", "columns": {"a": "x", "b": "y"}, "fields": {"candidates": "c"}})
            }
        };
        route["fields"]["variant"] = "v".into();
        let rule = |treatment| json!({"policy": "fixed", "treatment": treatment});
        let more = json!({
            "paths": ["/"], "actions": LISTED, "action_key": "id", "prior": prior(""), "priors": {"k": prior("k")},
            "each": is_batch.then_some("q"), "defaults": {"d": 7, "s.e": "x"}, "entry": {"a": {"min": 0}},
            "protobuf": has_schema.then(|| json!({"source": SCHEMA, "method": "S/M"})),
            "variants": {"f": rule("fill"), "s": rule("strip")},
        });
        more.as_object().into_iter().flatten().for_each(|(key, value)| route[key] = value.clone());
        let file =
            json!({"upstream": {"url": "http://127.0.0.1:1"}, "decision": route}).to_string();
        let config = Config::parse(file.as_bytes(), &Overrides::default()).expect("it is valid");
        Self { shape, has_schema, is_batch, config }
    }

    fn route(&self) -> &Route {
        &self.config.judge.routes[0]
    }

    fn kind(&self) -> Option<MessageDescriptor> {
        Some(self.route().method.as_ref()?.input())
    }

    fn inspect(&self, body: &[u8]) -> Option<Inspection<'_>> {
        let media_type = if self.has_schema { "application/proto" } else { "application/json" };
        let headers =
            HeaderMap::from_iter([(http::header::CONTENT_TYPE, media_type.parse().ok()?)]);
        let head = Head { headers: &headers, found: &Match::default(), query: None };
        self.route().inspect(&head, &Bytes::copy_from_slice(body)).ok()
    }

    /// Gives nothing for a body that the model's parsers refuse, or read otherwise than a service's.
    fn tree(&self, body: &[u8]) -> Option<Value> {
        let Some(kind) = self.kind() else {
            let is_long_number = |digits: &[u8]| digits.iter().all(u8::is_ascii_digit);
            let is_inexact =
                body.windows(2).any(|it| it == b"-0") || body.windows(18).any(is_long_number);
            return serde_json::from_slice(body).ok().filter(|_| !is_inexact);
        };
        let message = DynamicMessage::decode(kind.clone(), body).ok()?;
        serde_json::to_value(message)
            .ok()
            .filter(|_| !super::protobuf::has_mistyped_map(body, &kind))
    }

    fn check(&self, body: &[u8]) -> Vec<(Shape, Treatment)> {
        let (inspection, tree) = (self.inspect(body), self.tree(body));
        let has_requests = |tree: &Value| {
            tree.is_object()
                && (!self.is_batch || tree["q"].as_array().is_some_and(|it| !it.is_empty()))
        };
        assert!(
            inspection.is_some() || !tree.as_ref().is_some_and(has_requests),
            "it is inspected"
        );
        let Some(mut inspection) = inspection else { return Vec::new() };
        let done: Vec<_> =
            inspection.verdicts().map(|(_, it)| (self.shape, it.treatment)).collect();
        let edit = inspection.edit.take();
        if !done.iter().any(|(_, treatment)| *treatment == Treatment::Strip) {
            edit.iter().for_each(|edit| self.assert_bytes_are_kept(edit));
        }
        let edited = edit.map_or(body.to_vec().into(), Edit::into_bytes);
        assert!(
            self.inspect(&edited).is_some_and(|again| again.edit.is_none()),
            "a second edit changes nothing"
        );

        let Some(mut expected) = tree.filter(|it| !has_other_spelling(it)) else { return done };
        let requests = if self.is_batch {
            expected["q"].as_array_mut().expect("it has items").iter_mut().collect()
        } else {
            vec![&mut expected]
        };
        assert_eq!(requests.len(), inspection.items.len());
        for (request, verdict) in requests.into_iter().zip(&inspection.items) {
            let state = request.is_object().then(|| self.treat(request));
            assert_eq!(verdict.as_ref().map(|it| it.state), state, "{:?}", self.shape);
            let mut named = verdict.iter().flat_map(|it| it.missing_actions());
            assert!(named.all(|name| LISTED.contains(&name) || name == "_other"));
        }
        // A schema has one form for each message.
        let message =
            self.kind().map(|kind| DynamicMessage::deserialize(kind, &expected).expect("it fits"));
        let expected = message.map_or(expected, |message| json!(message));
        assert_eq!(self.tree(&edited), Some(expected), "{:?}", self.shape);
        done
    }

    /// Unless it strips, an edit removes only lengths, and values that hold nothing.
    fn assert_bytes_are_kept(&self, edit: &Edit) {
        for splice in &edit.splices {
            let removed = &edit.message[splice.remove.clone()];
            let is_length = removed.iter().rev().skip(1).all(|byte| *byte >= 0x80);
            let holds_nothing =
                removed == b"null" || removed.iter().all(|it| b"[]{}, \t\r\n".contains(it));
            let is_a_shape = self.shape == Shape::Tensors
                && edit.message[..splice.remove.start].trim_ascii_end().ends_with(b":");
            assert!(if self.has_schema { is_length } else { holds_nothing || is_a_shape });
        }
    }

    /// The text of a name, and the value that is to be written for it.
    fn name(&self, value: &Value) -> Option<(String, Value)> {
        match value {
            Value::String(text) => Some((text.clone(), value.clone())),
            Value::Number(number) if !number.is_f64() => Some((number.to_string(), value.clone())),
            _ => None,
        }
    }

    fn name_inside(&self, item: &Value) -> Option<(String, Value)> {
        self.name(item.as_object()?.get("id").unwrap_or(&if self.has_schema {
            "".into()
        } else {
            Value::Null
        }))
    }

    /// The request's own actions, or else the listed ones. Gives nothing if they are malformed.
    fn wanted(&self, request: &Value) -> Option<Vec<(String, Value)>> {
        let name =
            |item: &Value| if item.is_object() { self.name_inside(item) } else { self.name(item) };
        match &request[if self.shape == Shape::List { "o" } else { "c" }] {
            Value::Array(items) if !items.is_empty() => items.iter().map(name).collect(),
            Value::Array(_) | Value::Null => {
                Some(LISTED.map(|name| (name.into(), name.into())).into())
            }
            _ => None,
        }
    }

    /// Edits one request as its rule asks, and gives the state that it had.
    fn treat(&self, request: &mut Value) -> State {
        let (fills, strips) = (request["v"] == "f", request["v"] == "s");
        let mut filled = request.clone();
        let state = match (self.shape, self.wanted(request)) {
            (Shape::Inline, _) => self.fill_items(&mut filled),
            (_, None) => State::Malformed,
            (Shape::Map | Shape::List, Some(wanted)) => self.fill_entries(&mut filled, wanted),
            (Shape::Columns, Some(wanted)) => self.fill_columns(&mut filled, &wanted),
            (Shape::Tensors, Some(wanted)) => fill_tensors(&mut filled, &wanted),
        };
        if fills && state.trips_guard() {
            *request = filled;
        } else if strips && state != State::Malformed {
            self.strip(request);
        }
        if request["d"].is_null() {
            request["d"] = 7.into();
        }
        if has_room(&request["s"]) && request["s"]["e"].is_null() {
            request["s"]["e"] = "x".into();
        }
        state
    }

    fn strip(&self, request: &mut Value) {
        let mut remove = |parent: &str, key: &str| {
            request
                .pointer_mut(parent)
                .and_then(Value::as_object_mut)
                .map(|it| it.shift_remove(key));
        };
        match self.shape {
            Shape::Map => remove("/s", "p"),
            Shape::List => remove("", "i"),
            Shape::Columns => {
                [("", "x"), ("/s", "y")].into_iter().for_each(|(parent, key)| remove(parent, key))
            }
            Shape::Inline => {
                let items =
                    request.get_mut("i").and_then(Value::as_array_mut).into_iter().flatten();
                items
                    .filter_map(Value::as_object_mut)
                    .for_each(|it| it.retain(|key, _| key != "a" && key != "b"));
            }
            Shape::Tensors => {
                let inputs = request["inputs"].as_array_mut().expect("it is not malformed");
                inputs.retain(|tensor| tensor["name"] != "x" && tensor["name"] != "y");
            }
        }
    }

    fn fill_entries(&self, request: &mut Value, wanted: Vec<(String, Value)>) -> State {
        let is_list = self.shape == Shape::List;
        if !is_list && !has_room(&request["s"]) {
            return State::Malformed;
        }
        let is_there = request.pointer(if is_list { "/i" } else { "/s/p" }).is_some();
        let entries = if is_list { &mut request["i"] } else { &mut request["s"]["p"] };
        let given: Option<Vec<_>> = match &*entries {
            Value::Array(items) if is_list => {
                items.iter().map(|it| Some(self.name_inside(it)?.0)).collect()
            }
            Value::Object(members) if !is_list => Some(members.keys().cloned().collect()),
            other => is_empty(other).then(Vec::new),
        };
        let Some(mut given) = given else { return State::Malformed };
        let had = given.len();
        if had == 0 {
            *entries = if is_list { json!([]) } else { json!({}) };
        }
        for (name, written) in wanted {
            let mut entry = prior(&name);
            match entries.as_array_mut() {
                _ if given.contains(&name) => continue,
                Some(list) => {
                    entry["id"] = written;
                    list.push(entry);
                }
                None => entries[&name] = entry,
            }
            given.push(name);
        }
        match had {
            0 if is_there => State::Empty,
            0 => State::Absent,
            _ if had < given.len() => State::Partial,
            _ => State::Complete,
        }
    }

    fn fill_items(&self, request: &mut Value) -> State {
        let items = match request.get_mut("i") {
            None | Some(Value::Null) => return State::Complete,
            Some(Value::Array(items)) if items.iter().all(Value::is_object) => items,
            Some(_) => return State::Malformed,
        };
        if items.iter().any(|item| item["a"].is_null() != item["b"].is_null()) {
            return State::Malformed;
        }
        let (all, mut stateless, mut has_null) = (items.len(), 0, false);
        for item in items.iter_mut().filter(|item| item["a"].is_null()) {
            has_null |= item.get("a").or(item.get("b")).is_some();
            let prior = prior(&self.name_inside(item).unwrap_or_default().0);
            (item["a"], item["b"]) = (prior["a"].clone(), prior["b"].clone());
            stateless += 1;
        }
        match stateless {
            0 => State::Complete,
            _ if stateless < all => State::Partial,
            _ if has_null => State::Empty,
            _ => State::Absent,
        }
    }

    fn fill_columns(&self, request: &mut Value, wanted: &[(String, Value)]) -> State {
        if !has_room(&request["s"]) {
            return State::Malformed;
        }
        let length =
            |column: &Value| column.as_array().map(Vec::len).or(column.is_null().then_some(0));
        let [x, mut y] = ["/x", "/s/y"].map(|it| request.pointer(it).map(length));
        if x.is_some() && request.get("s").is_some_and(Value::is_null) {
            y = Some(Some(0));
        }
        let state = state_of([x, y], wanted.len());
        (request["x"], request["s"]["y"]) = (column(wanted, "a"), column(wanted, "b"));
        state
    }
}

/// Whether any key or candidate is not in its folded form. The model does not know what a second
/// spelling of a key prevents, so `fuzz/oracle.rs` and the integration tests cover that.
fn has_other_spelling(value: &Value) -> bool {
    match value {
        Value::String(name) => fold(name) != *name,
        Value::Array(items) => items.iter().any(has_other_spelling),
        Value::Object(members) => {
            members.iter().any(|(key, it)| fold(key) != *key || has_other_spelling(it))
        }
        _ => false,
    }
}

fn fill_tensors(request: &mut Value, wanted: &[(String, Value)]) -> State {
    fn elements(data: &Value) -> usize {
        data.as_array().map_or(1, |items| items.iter().map(elements).sum())
    }
    let Some(inputs) = request["inputs"].as_array_mut() else { return State::Malformed };
    let lengths = [("x", "a"), ("y", "b")].map(|(name, key)| {
        let (shape, data) = (json!([wanted.len()]), column(wanted, key));
        let Some(tensor) = inputs.iter_mut().rfind(|tensor| tensor["name"] == name) else {
            inputs.push(json!({"name": name, "shape": shape, "datatype": "FP32", "data": data}));
            return None;
        };
        let given = tensor.get("shape").and(tensor.get("data"));
        let length = given.map(|data| if data.is_null() { 0 } else { elements(data) });
        (tensor["shape"], tensor["data"]) = (shape, data);
        Some(length)
    });
    state_of(lengths, wanted.len())
}

/// Each column is absent, or is no array, or has a length.
fn state_of(lengths: [Option<Option<usize>>; 2], wanted: usize) -> State {
    match lengths {
        [None, None] => State::Absent,
        [Some(Some(0)), Some(Some(0))] => State::Empty,
        [Some(Some(a)), Some(Some(b))] if a == wanted && b == wanted => State::Complete,
        _ => State::Malformed,
    }
}

fn column(wanted: &[(String, Value)], key: &str) -> Value {
    wanted.iter().map(|(name, _)| prior(name)[key].clone()).collect()
}

fn has_room(parent: &Value) -> bool {
    parent.is_null() || parent.is_object()
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == json!([]) || *value == json!({})
}

#[cfg(test)]
mod tests;
