//! The verdict and the edit of a protobuf body, worked out again on prost-reflect's tree. The
//! property test and the fuzz target share it.

use std::sync::LazyLock;

use bytes::Bytes;
use http::HeaderMap;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{DynamicMessage, MapKey, MessageDescriptor, ReflectMessage, Value};

use crate::config::{Config, Overrides};
use crate::decision::policy::{State, Treatment, Uninspected, Verdict};
use crate::decision::route::{Head, Inspection, Match, Route};

const SCHEMA: &str = r#"syntax = "proto3";
    enum Action { A0 = 0; A1 = 1; A2 = 2; }
    message Entry { oneof key { Action action = 1; bool other = 3; } int32 weight = 2; }
    message Inner {
      string v = 1; repeated Entry list = 2; map<string, Entry> named = 5;
      oneof choice { Inner deep = 3; int32 rival = 4; }
    }
    message Request {
      string v = 1; map<sint32, Entry> numbered = 2; repeated Request items = 6;
      oneof choice { Inner a = 3; string b = 4; Inner c = 5; }
    }
    service S { rpc M(Request) returns (Request); }"#;

struct Layout {
    config: Config,
    is_batch: bool,
    variant: &'static [&'static str],
    posteriors: &'static [&'static str],
    /// The field numbers from the body's root to the posteriors.
    numbers: &'static [u32],
    actions: [&'static str; 2],
}

static LAYOUTS: LazyLock<[Layout; 3]> = LazyLock::new(|| {
    [
        Layout::new(false, &["v"], &["numbered"], &[2], ["0", "-1"]),
        Layout::new(false, &["a", "v"], &["a", "deep", "list"], &[3, 3, 2], ["A0", "A1"]),
        Layout::new(true, &["v"], &["c", "named"], &[6, 5, 5], ["f", "s"]),
    ]
});

/// Panics if the codec and the model disagree. Gives the treatments that were carried out.
pub fn check(body: &[u8]) -> Vec<Treatment> {
    LAYOUTS.iter().flat_map(|layout| layout.check(body)).collect()
}

impl Layout {
    fn new(
        is_batch: bool,
        variant: &'static [&'static str],
        posteriors: &'static [&'static str],
        numbers: &'static [u32],
        actions: [&'static str; 2],
    ) -> Self {
        let config = serde_json::json!({
            "upstream": {"url": "http://127.0.0.1:1"},
            "decision": {
                "protobuf": {"source": SCHEMA, "method": "S/M"},
                "each": is_batch.then_some("items"),
                "fields": {"variant": variant.join("."), "posteriors": posteriors.join(".")},
                "actions": actions,
                "prior": {"weight": 7},
                "variants": {"s": {"policy": "fixed", "treatment": "strip"}},
                "unknown_variant": {"treatment": "fill"},
            },
        });
        let config = Config::parse(config.to_string().as_bytes(), &Overrides::default());
        Self {
            config: config.expect("it is valid"),
            is_batch,
            variant,
            posteriors,
            numbers,
            actions,
        }
    }

    fn route(&self) -> &Route {
        &self.config.judge.routes[0]
    }

    fn inspect(&self, body: &[u8]) -> Result<Inspection<'_>, Uninspected> {
        let content_type =
            (http::header::CONTENT_TYPE, "application/proto".try_into().expect("ASCII"));
        let headers = HeaderMap::from_iter([content_type]);
        let head = Head { headers: &headers, found: &Match::default(), query: None };
        self.route().inspect(&head, &Bytes::copy_from_slice(body))
    }

    fn decode(&self, body: &[u8]) -> Option<DynamicMessage> {
        DynamicMessage::decode(self.route().method.as_ref()?.input(), body).ok()
    }

    fn check(&self, body: &[u8]) -> Vec<Treatment> {
        let tree = self.decode(body).filter(|tree| !has_mistyped_map(body, &tree.descriptor()));
        let mut inspection = match self.inspect(body) {
            Ok(inspection) => inspection,
            Err(Uninspected::InvalidProtobuf) if tree.is_none() => return Vec::new(),
            Err(Uninspected::NoItems)
                if tree.as_ref().is_none_or(|it| !it.has_field_by_name("items")) =>
            {
                return Vec::new();
            }
            Err(reason) => panic!("{reason}, but prost-reflect reads {tree:?}"),
        };
        let edited =
            inspection.edit.take().map_or(Bytes::copy_from_slice(body), |it| it.into_bytes());
        let again = self.inspect(&edited).expect("the edited body is read too");
        assert!(again.edit.is_none(), "a second edit changes nothing");
        let treatments: Vec<_> = inspection.verdicts().map(|(_, it)| it.treatment).collect();
        self.assert_bytes_are_kept(body, &edited, &treatments);

        // prost also refuses what the scan skips: a wrong wire type, or damage in an unread field.
        let Some(mut tree) = tree else { return Vec::new() };
        if self.is_batch {
            let items = tree.get_field_by_name_mut("items").and_then(Value::as_list_mut);
            let items = items.expect("the schema has them");
            assert_eq!(items.len(), inspection.items.len());
            for (item, (_, verdict)) in items.iter_mut().zip(inspection.verdicts()) {
                self.treat(item.as_message_mut().expect("an item is a message"), verdict);
            }
        } else {
            self.treat(&mut tree, inspection.items[0].as_ref().expect("a message has a verdict"));
        }
        let edited = self.decode(&edited).expect("the edited body parses");
        assert_eq!(normalised(edited), normalised(tree));
        treatments
    }

    /// Checks the verdict of one request, and does to its tree what the edit should do.
    fn treat(&self, request: &mut DynamicMessage, verdict: &Verdict<'_>) {
        let variant = at(request, self.variant);
        let variant = variant.as_str().filter(|name| !name.is_empty());
        assert_eq!(verdict.variant.as_deref(), variant);
        let given: Vec<String> = match at(request, self.posteriors) {
            Value::Map(entries) => entries.into_keys().map(|key| name_of(key.into())).collect(),
            Value::List(entries) => {
                let action =
                    |entry: &Value| at(entry.as_message().expect("a message"), &["action"]);
                entries.iter().map(action).map(name_of).collect()
            }
            _ => unreachable!("posteriors are a map or a list"),
        };
        let is_given = |action: &&str| given.iter().any(|name| name == action);
        let mut missing: Vec<_> = self.actions.into_iter().filter(|it| !is_given(it)).collect();
        let state = match (given.is_empty(), missing.is_empty()) {
            (true, _) if is_displaced(request, self.posteriors) => State::Malformed,
            (true, _) => State::Absent,
            (false, false) => State::Partial,
            (false, true) => State::Complete,
        };
        missing.retain(|_| state != State::Malformed);
        assert_eq!((verdict.state, &*verdict.missing), (state, &*missing.join(",")));
        let has_unknown = given.iter().any(|name| !self.actions.contains(&name.as_str()));
        assert_eq!(verdict.unknown_action.is_some(), has_unknown);

        let (field, parents) = self.posteriors.split_last().expect("a path has a key");
        if variant == Some("s") && !given.is_empty() {
            assert_eq!(verdict.treatment, Treatment::Strip);
            parent(request, parents).clear_field_by_name(field);
        } else if variant != Some("s") && !missing.is_empty() {
            assert_eq!(verdict.treatment, Treatment::Fill);
            missing.iter().for_each(|action| add(parent(request, parents), field, action));
        }
    }

    /// Apart from lengths, an edit may only add or remove whole entries.
    fn assert_bytes_are_kept(&self, body: &[u8], edited: &[u8], treatments: &[Treatment]) {
        let [(others, entries), (others_now, entries_now)] = [body, edited].map(|wire| {
            let mut fields = Default::default();
            flatten(wire, self.numbers, &mut fields);
            fields
        });
        assert_eq!(others, others_now);
        let mut now = entries_now.iter();
        let are_kept = entries.iter().all(|entry| now.any(|kept| kept == entry));
        assert!(are_kept || treatments.contains(&Treatment::Strip));
    }
}

/// prost-reflect takes a map's field for an entry whatever its wire type. Protobuf's own parsers
/// take it for an unknown field, as the scan does.
pub fn has_mistyped_map(mut wire: &[u8], kind: &MessageDescriptor) -> bool {
    while let Ok((number, wire_type)) = decode_key(&mut wire) {
        let (field, mut content) = (kind.get_field(number), wire);
        let is_delimited = wire_type == WireType::LengthDelimited;
        if field.as_ref().is_some_and(|field| field.is_map() && !is_delimited)
            || skip_field(wire_type, number, &mut wire, DecodeContext::default()).is_err()
        {
            return true;
        }
        if let Some(prost_reflect::Kind::Message(inner)) = field.map(|field| field.kind())
            && is_delimited
            && let Ok(length) = decode_varint(&mut content)
            && has_mistyped_map(&content[..length as usize], &inner)
        {
            return true;
        }
    }
    false
}

/// Sorts the fields of a message, and of those along `path`, into others and posteriors.
fn flatten<'w>(mut wire: &'w [u8], path: &[u32], sorted: &mut (Vec<&'w [u8]>, Vec<&'w [u8]>)) {
    while !wire.is_empty() {
        let start = wire;
        let (number, wire_type) = decode_key(&mut wire).expect("the scan has read it");
        let mut content = wire;
        skip_field(wire_type, number, &mut wire, DecodeContext::default()).expect("and this too");
        let whole = &start[..start.len() - wire.len()];
        match path {
            _ if number != path[0] || wire_type != WireType::LengthDelimited => {
                sorted.0.push(whole)
            }
            [_] => sorted.1.push(whole),
            _ => {
                let length = decode_varint(&mut content).expect("it has been skipped") as usize;
                flatten(&content[..length], &path[1..], sorted);
            }
        }
    }
}

/// With defaults for what is not set.
fn at(message: &DynamicMessage, path: &[&str]) -> Value {
    let value = message.get_field_by_name(path[0]).expect("the schema has it").into_owned();
    value.as_message().filter(|_| path.len() > 1).map_or(value.clone(), |it| at(it, &path[1..]))
}

fn name_of(value: Value) -> String {
    match value {
        Value::EnumNumber(number @ 0..=2) => format!("A{number}"),
        Value::EnumNumber(number) | Value::I32(number) => number.to_string(),
        other => other.as_str().expect("a key is a string or a number").to_owned(),
    }
}

fn is_displaced(message: &DynamicMessage, path: &[&str]) -> bool {
    let field = message.descriptor().get_field_by_name(path[0]).expect("the schema has it");
    let mut members =
        field.containing_oneof().into_iter().flat_map(|it| it.fields().collect::<Vec<_>>());
    members.any(|member| member != field && message.has_field(&member))
        || message.get_field(&field).as_message().is_some_and(|it| is_displaced(it, &path[1..]))
}

fn parent<'m>(message: &'m mut DynamicMessage, path: &[&str]) -> &'m mut DynamicMessage {
    path.iter().fold(message, |message, key| {
        message.get_field_by_name_mut(key).and_then(Value::as_message_mut).expect("a message")
    })
}

fn add(parent: &mut DynamicMessage, field: &str, action: &str) {
    let kind = parent.descriptor().parent_pool().get_message_by_name("Entry");
    let mut entry = DynamicMessage::new(kind.expect("the schema has it"));
    entry.set_field_by_name("weight", Value::I32(7));
    match parent.get_field_by_name_mut(field).expect("the schema has it") {
        Value::Map(entries) => {
            let key = action.parse().map_or(MapKey::String(action.into()), MapKey::I32);
            entries.insert(key, Value::Message(entry));
        }
        list => {
            entry.set_field_by_name("action", Value::EnumNumber(i32::from(action == "A1")));
            list.as_list_mut().expect("a list").push(Value::Message(entry));
        }
    }
}

/// Encoding and decoding again drops the empty lists that only looking at them has made.
pub fn normalised(message: DynamicMessage) -> DynamicMessage {
    let wire = prost::Message::encode_to_vec(&message);
    DynamicMessage::decode(message.descriptor(), &wire[..]).expect("it has just been encoded")
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use prost::encoding::{encode_key, encode_varint};

    use super::*;

    fn put_bytes(number: u32, content: &[u8], wire: &mut Vec<u8>) {
        encode_key(number, WireType::LengthDelimited, wire);
        encode_varint(content.len() as u64, wire);
        wire.extend(content);
    }

    fn put_number(number: u32, value: u64, wire: &mut Vec<u8>) {
        encode_key(number, WireType::Varint, wire);
        encode_varint(value, wire);
    }

    /// A message of `kind`, in which any field may come several times, among unknown ones.
    fn message(random: &mut Rng, kind: &MessageDescriptor, depth: u32) -> Vec<u8> {
        let (fields, mut wire): (Vec<_>, _) = (kind.fields().collect(), Vec::new());
        for _ in 0..random.u32(..=depth.min(4)) {
            let field = &fields[random.usize(..fields.len())];
            match (random.u8(..12), field.kind()) {
                // Its size moves the enclosing lengths across the step from one byte to two.
                (0, _) => put_bytes(99, &vec![0; random.usize(90..130)], &mut wire),
                (1, _) => {
                    encode_key(20, WireType::StartGroup, &mut wire);
                    wire.extend(message(random, kind, depth - 1));
                    encode_key(20, WireType::EndGroup, &mut wire);
                }
                (_, prost_reflect::Kind::Message(inner)) => {
                    put_bytes(field.number(), &message(random, &inner, depth - 1), &mut wire);
                }
                (_, prost_reflect::Kind::String) => {
                    put_bytes(
                        field.number(),
                        ["f", "s", "", "x"][random.usize(..4)].as_bytes(),
                        &mut wire,
                    );
                }
                _ => put_number(field.number(), random.u64(..4), &mut wire),
            }
        }
        wire
    }

    #[test]
    fn the_scan_and_splice_agree_with_prost_reflect() {
        let (mut random, mut treatments) = (Rng::with_seed(48), Vec::new());
        let kind = LAYOUTS[0].route().method.as_ref().unwrap().input();
        for round in 0..4000 {
            let mut wire = message(&mut random, &kind, 6);
            if round % 8 == 0 {
                wire.truncate(random.usize(..=wire.len()));
            }
            treatments.extend(check(&wire));
        }
        for treatment in [Treatment::Fill, Treatment::Strip, Treatment::Annotate] {
            assert!(treatments.iter().filter(|&&it| it == treatment).count() > 50, "{treatment}");
        }
    }
}
