//! What `defaults`, `drop` and `required` do to a body, worked out again on a parsed tree. The
//! property tests and the fuzz targets share it.
//!
//! The expected body is the one that a route without those keys gives, with the model's edits.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bytes::Bytes;
use http::HeaderMap;
use prost_reflect::{DynamicMessage, ReflectMessage, Value as Field};
use serde_json::{Value, json};

use super::protobuf::{has_mistyped_map, normalised};
use crate::config::{Config, Overrides};
use crate::decision::policy::are_spelled_alike;
use crate::decision::route::{Head, Match};

const SCHEMA: &str = r#"syntax = "proto3";
    message Entry { string action = 1; int32 weight = 2; }
    message Node {
      optional string v = 1; Node c = 2; repeated Node m = 3; repeated int32 x = 4;
      repeated Entry p = 5; string rule = 6; optional string w = 7;
    }
    service S { rpc M(Node) returns (Node); }"#;

const DEFAULT: &str = "d";

struct Rule {
    defaults: &'static [&'static str],
    drop: &'static [&'static str],
    required: &'static [&'static str],
}

const USUAL: Rule = Rule {
    defaults: &["w", "c.v", "c.c.w", "m.*.w", "m.*.v", "m.*.m.*.c.v"],
    drop: &["x", "v", "c.x", "m.*.x", "m.*.c", "m.*.m.*.x"],
    required: &["c.v", "m.*.w", "m.*.m.*.v"],
};
/// That of the variant `s`, which also strips the posteriors.
const STRIPPING: Rule =
    Rule { defaults: &["c.v"], drop: &["m", "w", "x", "c.c"], required: &["v"] };

/// With the three keys and without them.
struct Routes {
    full: Config,
    plain: Config,
    content_type: &'static str,
}

static JSON: LazyLock<Routes> = LazyLock::new(|| Routes::new(Value::Null, "application/json"));
static PROTOBUF: LazyLock<Routes> =
    LazyLock::new(|| Routes::new(json!({"source": SCHEMA, "method": "S/M"}), "application/proto"));

/// What the codec makes of one body.
struct Outcome {
    edited: Bytes,
    rule: &'static Rule,
    missing: BTreeSet<String>,
}

impl Routes {
    fn new(protobuf: Value, content_type: &'static str) -> Self {
        let plain = json!({
            "upstream": {"url": "http://127.0.0.1:1"},
            "decision": {
                "paths": ["/"],
                "protobuf": protobuf,
                "fields": {"variant": "rule", "posteriors": "p"},
                "shape": "list",
                "actions": ["a"],
                "prior": {"weight": 7},
                "variants": {"s": {"policy": "fixed", "treatment": "strip"}},
                "unknown_variant": {"treatment": "fill"},
            },
        });
        let mut full = plain.clone();
        for (place, rule) in [("/decision", USUAL), ("/decision/variants/s", STRIPPING)] {
            let keys = full.pointer_mut(place).expect("it is there");
            keys["defaults"] = rule.defaults.iter().map(|path| (*path, DEFAULT)).collect();
            keys["drop"] = rule.drop.into();
            keys["required"] = rule.required.into();
        }
        let parse = |config: Value| {
            Config::parse(config.to_string().as_bytes(), &Overrides::default())
                .expect("it is valid")
        };
        Self { full: parse(full), plain: parse(plain), content_type }
    }

    fn inspect(&self, config: &Config, body: &[u8]) -> Option<Outcome> {
        let headers = HeaderMap::from_iter([(
            http::header::CONTENT_TYPE,
            self.content_type.try_into().expect("it is ASCII"),
        )]);
        let head = Head { headers: &headers, found: &Match::default(), query: None };
        let body = Bytes::copy_from_slice(body);
        let mut inspection = config.judge.routes[0].inspect(&head, &body).ok()?;
        let edited = inspection.edit.take().map_or(body, |edit| edit.into_bytes());
        let verdict = inspection.items[0].as_ref().expect("an object has a verdict");
        let rule = if verdict.rule.pattern == "s" { &STRIPPING } else { &USUAL };
        Some(Outcome {
            edited,
            rule,
            missing: verdict.missing_field_names().map(|name| name.to_string()).collect(),
        })
    }

    /// Gives whether the named fields were edited, if the body could be checked against the model.
    fn check<T: Tree>(&self, body: &[u8]) -> Option<bool> {
        let Some(outcome) = self.inspect(&self.full, body) else {
            assert!(T::parse(body).is_none(), "only what does not parse is left uninspected");
            return None;
        };
        let again = self.inspect(&self.full, &outcome.edited).expect("the edited body is read too");
        assert_eq!(again.edited, outcome.edited, "a second pass changes nothing");

        let original = T::parse(body)?;
        let without = self.inspect(&self.plain, body).expect("it reads less of the body").edited;
        let mut expected = T::parse(&without).expect("an edit keeps a body valid");
        let keys = |path: &'static str| path.split('.').collect::<Vec<_>>();
        for path in outcome.rule.drop {
            expected.drop_field(&keys(path));
        }
        for path in outcome.rule.defaults {
            expected.set_default(&keys(path));
        }
        let edited = T::parse(&outcome.edited).expect("an edit keeps a body valid");
        assert_eq!(edited.settled(), expected.settled());
        let missing = outcome.rule.required.iter().filter(|path| original.lacks(&keys(path)));
        assert_eq!(outcome.missing, missing.map(|path| path.to_string()).collect());
        Some(outcome.edited != without)
    }
}

/// Panics if the JSON codec and the model disagree.
pub fn check_json(body: &[u8]) -> Option<bool> {
    JSON.check::<Value>(body)
}

pub fn check_protobuf(body: &[u8]) -> Option<bool> {
    PROTOBUF.check::<DynamicMessage>(body)
}

trait Tree: Sized + PartialEq + std::fmt::Debug {
    fn parse(body: &[u8]) -> Option<Self>;
    fn drop_field(&mut self, path: &[&str]);
    fn set_default(&mut self, path: &[&str]);
    fn lacks(&self, path: &[&str]) -> bool;

    /// The form in which two trees are compared.
    fn settled(self) -> Self {
        self
    }
}

impl Tree for Value {
    fn parse(body: &[u8]) -> Option<Self> {
        serde_json::from_slice(body).ok().filter(Self::is_object)
    }

    fn drop_field(&mut self, path: &[&str]) {
        match (self, path) {
            (Self::Array(items), ["*", rest @ ..]) => {
                items.iter_mut().for_each(|item| item.drop_field(rest))
            }
            (Self::Object(members), [key]) => drop(members.remove(*key)),
            (Self::Object(members), [key, rest @ ..]) if *key != "*" => {
                if let Some(member) = members.get_mut(*key) {
                    member.drop_field(rest);
                }
            }
            _ => {}
        }
    }

    fn set_default(&mut self, path: &[&str]) {
        match (self, path) {
            (Self::Array(items), ["*", rest @ ..]) => {
                items.iter_mut().for_each(|item| item.set_default(rest))
            }
            (Self::Object(members), [key, rest @ ..]) if *key != "*" => {
                if rest.contains(&"*") {
                    if let Some(member) = members.get_mut(*key) {
                        member.set_default(rest);
                    }
                } else if !members.keys().any(|other| other != key && are_spelled_alike(other, key))
                {
                    let member = members.entry(*key).or_insert(Self::Null);
                    if member.is_null() {
                        *member = if rest.is_empty() { DEFAULT.into() } else { json!({}) };
                    }
                    member.set_default(rest);
                }
            }
            _ => {}
        }
    }

    fn lacks(&self, path: &[&str]) -> bool {
        match path {
            [] => self.is_null(),
            ["*", rest @ ..] => {
                self.as_array().is_some_and(|items| items.iter().any(|item| item.lacks(rest)))
            }
            [key, rest @ ..] => self[key].lacks(rest),
        }
    }
}

impl Tree for DynamicMessage {
    fn parse(body: &[u8]) -> Option<Self> {
        let kind = PROTOBUF.full.judge.routes[0].method.as_ref()?.input();
        Self::decode(kind, body).ok().filter(|tree| !has_mistyped_map(body, &tree.descriptor()))
    }

    fn drop_field(&mut self, path: &[&str]) {
        match path {
            [key] => self.clear_field_by_name(key),
            [key, "*", rest @ ..] => items(self, key).for_each(|item| item.drop_field(rest)),
            [key, rest @ ..] if self.has_field_by_name(key) => inner(self, key).drop_field(rest),
            _ => {}
        }
    }

    fn set_default(&mut self, path: &[&str]) {
        match path {
            [key] if !self.has_field_by_name(key) => {
                self.set_field_by_name(key, Field::String(DEFAULT.into()))
            }
            [] | [_] => {}
            [key, "*", rest @ ..] => items(self, key).for_each(|item| item.set_default(rest)),
            [key, rest @ ..] => inner(self, key).set_default(rest),
        }
    }

    fn lacks(&self, path: &[&str]) -> bool {
        let mut copy = self.clone();
        match path {
            [] => false,
            [key] => !self.has_field_by_name(key),
            [key, "*", rest @ ..] => items(&mut copy, key).any(|item| item.lacks(rest)),
            [key, rest @ ..] => inner(&mut copy, key).lacks(rest),
        }
    }

    fn settled(self) -> Self {
        normalised(self)
    }
}

fn inner<'m>(message: &'m mut DynamicMessage, key: &str) -> &'m mut DynamicMessage {
    message.get_field_by_name_mut(key).and_then(Field::as_message_mut).expect("it is a message")
}

fn items<'m>(
    message: &'m mut DynamicMessage,
    key: &str,
) -> impl Iterator<Item = &'m mut DynamicMessage> {
    let items =
        message.get_field_by_name_mut(key).and_then(Field::as_list_mut).expect("it is a list");
    items.iter_mut().filter_map(Field::as_message_mut)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use prost::encoding::{WireType, encode_key, encode_varint};

    use super::*;

    /// With repeated keys, other spellings, values of the wrong type, and spaces anywhere.
    fn object(random: &mut Rng, depth: u8) -> String {
        let mut members = Vec::new();
        for _ in 0..random.usize(..6) {
            let key = random
                .choice([
                    "v", "w", "x", "x", "c", "c", "m", "m", "p", "rule", "V", "\\u0078", "other",
                ])
                .unwrap();
            let value = match key {
                "rule" => "\"s\"".into(),
                "c" if depth > 0 && random.u8(..5) > 0 => object(random, depth - 1),
                "m" if depth > 0 && random.u8(..5) > 0 => {
                    let item = |random: &mut Rng| {
                        if random.u8(..8) > 0 { object(random, depth - 1) } else { "null".into() }
                    };
                    format!(
                        "[{}]",
                        (0..random.usize(..4)).map(|_| item(random)).collect::<Vec<_>>().join(" ,")
                    )
                }
                _ => random
                    .choice(["null", "1.50", "\"t\"", "{}", "[]", "[{\"x\":1}]"])
                    .unwrap()
                    .into(),
            };
            let [a, b, c] = [(); 3].map(|()| random.choice(["", "", " ", "\n "]).unwrap());
            members.push(format!("{a}\"{key}\":{b}{value}{c}"));
        }
        format!("{{{}}}", members.join(","))
    }

    /// With messages that merge, packed and plain numbers, unknown fields, and lengths near 128.
    fn message(random: &mut Rng, depth: u8) -> Vec<u8> {
        let mut wire = Vec::new();
        for _ in 0..random.usize(..6) {
            let number = random.choice([1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 9]).unwrap();
            let content = match number {
                2 | 3 if depth > 0 => message(random, depth - 1),
                2 | 3 | 5 => Vec::new(),
                4 if random.bool() => {
                    wire.extend([4 << 3, 1]);
                    continue;
                }
                6 => b"s".to_vec(),
                _ => vec![b't'; random.choice([0, 1, 58, 120]).unwrap()],
            };
            encode_key(number, WireType::LengthDelimited, &mut wire);
            encode_varint(content.len() as u64, &mut wire);
            wire.extend(content);
        }
        wire
    }

    #[test]
    fn json_gains_and_loses_just_what_is_named() {
        let mut random = Rng::with_seed(1);
        let edited = (0..5000).filter(|_| check_json(object(&mut random, 3).as_bytes()).unwrap());
        assert!(edited.count() > 4000);
    }

    #[test]
    fn protobuf_gains_and_loses_just_what_is_named() {
        let mut random = Rng::with_seed(2);
        let edited = (0..3000).filter(|_| check_protobuf(&message(&mut random, 3)).unwrap());
        assert!(edited.count() > 2400);
    }
}
