//! Reads what the service has decided out of its answer.
//!
//! A path leads through arrays. The answer to a batch must have one decision for each item, in
//! order, and for a single request the first value counts. In proto3, a field that is left out is
//! read as its zero, unless it is `optional`.

use compact_str::{CompactString, ToCompactString, format_compact};
use jiter::{Jiter, Peek};
use prost_reflect::{
    DeserializeOptions, DynamicMessage, FieldDescriptor, MessageDescriptor, ReflectMessage, Value,
};
use smallvec::SmallVec;

use super::format::Format;
use super::json::BOM;

/// Longer values are cut off here.
const MAX_VALUE_BYTES: usize = 64;
/// An answer whose arrays are nested more deeply than this is not read.
const MAX_ARRAY_DEPTH: usize = 16;

/// What an answer has at `fields.decision`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    /// A string, or the name of an enum's value.
    Name(CompactString),
    /// Any other value, as text.
    Other(CompactString),
    /// The field is absent or `null`.
    Missing,
}

/// One for each item of the arrays that the path leads through or to, in their order.
pub type Decisions = SmallVec<[Decision; 1]>;

impl Decision {
    pub fn name(text: &str) -> Self {
        Self::Name(clipped(text))
    }

    fn other(text: &str) -> Self {
        Self::Other(clipped(text))
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Name(text) | Self::Other(text) => Some(text),
            Self::Missing => None,
        }
    }
}

fn clipped(text: &str) -> CompactString {
    text[..text.floor_char_boundary(MAX_VALUE_BYTES)].into()
}

/// Where the decision is in an answer's body.
#[derive(Debug)]
pub enum AnswerPath {
    Json(Vec<String>),
    /// The first field is one of `answer`, and each further field is one of the field before it.
    Schema {
        answer: MessageDescriptor,
        fields: Vec<FieldDescriptor>,
    },
}

impl AnswerPath {
    pub fn dotted(&self) -> String {
        match self {
            Self::Json(keys) => keys.join("."),
            Self::Schema { fields, .. } => {
                fields.iter().map(FieldDescriptor::name).collect::<Vec<_>>().join(".")
            }
        }
    }

    /// Gives nothing for a body that is not valid in its format.
    pub fn read(&self, format: Format, body: &[u8]) -> Option<Decisions> {
        let text = body.strip_prefix(BOM).unwrap_or(body);
        let mut found = Decisions::new();
        match self {
            Self::Json(keys) => {
                let mut json = Jiter::new(text).with_allow_inf_nan();
                read_json(&mut json, keys, MAX_ARRAY_DEPTH, &mut found)?;
                json.finish().ok()?;
            }
            Self::Schema { answer, fields } => {
                let message = match format {
                    Format::Protobuf => DynamicMessage::decode(answer.clone(), body).ok()?,
                    Format::Json => from_protojson(answer, text)?,
                };
                read_message(&message, fields, &mut found);
            }
        }
        Some(found)
    }
}

/// Reads the next value. `depth_left` is how many more arrays it may enter.
fn read_json(
    json: &mut Jiter<'_>,
    keys: &[String],
    depth_left: usize,
    found: &mut Decisions,
) -> Option<()> {
    let peek = json.peek().ok()?;
    let start = json.current_index();
    match (peek, keys) {
        (Peek::Array, _) => {
            let mut next = json.known_array().ok()?;
            while next.is_some() {
                read_json(json, keys, depth_left.checked_sub(1)?, found)?;
                next = json.array_step().ok()?;
            }
        }
        (Peek::Object, [wanted, rest @ ..]) => {
            let earlier = found.len();
            found.push(Decision::Missing);
            let mut key = json.known_object().ok()?;
            while let Some(name) = key {
                if name == wanted {
                    // Of two equal keys, the last counts.
                    found.truncate(earlier);
                    read_json(json, rest, depth_left, found)?;
                } else {
                    json.next_skip().ok()?;
                }
                key = json.next_key().ok()?;
            }
        }
        (Peek::Null, _) | (_, [_, ..]) => {
            json.known_skip(peek).ok()?;
            found.push(Decision::Missing);
        }
        (Peek::String, []) => found.push(Decision::name(json.known_str().ok()?)),
        (_, []) => {
            json.known_skip(peek).ok()?;
            found.push(Decision::other(str::from_utf8(json.slice_to_current(start)).ok()?));
        }
    }
    Some(())
}

fn from_protojson(answer: &MessageDescriptor, text: &[u8]) -> Option<DynamicMessage> {
    // A config's schema need declare only the fields that sordino reads.
    let options = DeserializeOptions::new().deny_unknown_fields(false);
    let mut json = serde_json::Deserializer::from_slice(text);
    DynamicMessage::deserialize_with_options(answer.clone(), &mut json, &options).ok()
}

/// A field that cannot be told from its zero when it is left out is read as that zero.
fn read_message(message: &DynamicMessage, fields: &[FieldDescriptor], found: &mut Decisions) {
    let Some((field, rest)) = fields.split_first() else {
        // A wrapper such as `StringValue` has its value in its first field.
        let wrapped = message.descriptor().get_field(1);
        return read_message(message, wrapped.as_slice(), found);
    };
    if field.supports_presence() && !message.has_field(field) {
        return found.push(Decision::Missing);
    }
    let value = message.get_field(field);
    for value in value.as_list().unwrap_or(std::slice::from_ref(&*value)) {
        match value {
            Value::Message(inner) => read_message(inner, rest, found),
            scalar => found.push(scalar_decision(field, scalar)),
        }
    }
}

fn scalar_decision(field: &FieldDescriptor, value: &Value) -> Decision {
    let text = match value {
        Value::String(name) => return Decision::name(name),
        Value::EnumNumber(number) => {
            let known = field.kind().as_enum().and_then(|kind| kind.get_value(*number));
            return match known {
                Some(known) => Decision::name(known.name()),
                None => Decision::Name(number.to_compact_string()),
            };
        }
        other => format_compact!("{other}"),
    };
    Decision::other(&text)
}

/// The same reading on a `serde_json` tree. The fuzz target and the property test share it.
#[cfg(any(test, feature = "fuzzing"))]
pub fn check(body: &[u8]) {
    use serde_json::Value;

    fn model(value: &Value, keys: &[String], found: &mut Vec<Option<Value>>) {
        match (value, keys) {
            (Value::Array(items), _) => items.iter().for_each(|item| model(item, keys, found)),
            (Value::Null, _) => found.push(None),
            (_, []) => found.push(Some(value.clone())),
            (_, [key, rest @ ..]) => model(&value[key], rest, found),
        }
    }

    let keys = vec!["a".to_owned(), "p".to_owned()];
    let read = AnswerPath::Json(keys.clone()).read(Format::Json, body);
    let Ok(tree) = serde_json::from_slice::<Value>(body) else { return };
    let Some(read) = read else {
        assert!(body.iter().filter(|&&byte| byte == b'[').count() > MAX_ARRAY_DEPTH);
        return;
    };
    let mut expected = Vec::new();
    model(&tree, &keys, &mut expected);
    assert_eq!(read.len(), expected.len());
    for (decision, value) in read.iter().zip(expected) {
        match value {
            None => assert_eq!(*decision, Decision::Missing),
            Some(Value::String(name)) => assert_eq!(*decision, Decision::name(&name)),
            Some(_) => assert!(matches!(decision, Decision::Other(_))),
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    fn random_json(random: &mut Rng, depth: u32) -> String {
        let count = random.usize(..4);
        match random.u8(..if depth == 0 { 1 } else { 4 }) {
            0 => {
                random.choice(["null", "1.5", "true", r#""pod_1""#, r#""\u00e9""#]).unwrap().into()
            }
            1 => {
                let items: Vec<_> = (0..count).map(|_| random_json(random, depth - 1)).collect();
                format!("[{}]", items.join(","))
            }
            _ => {
                let mut members = Vec::new();
                for _ in 0..count {
                    let key = random.choice(["a", "p", r"\u0061", "x"]).unwrap();
                    members.push(format!(r#""{key}": {}"#, random_json(random, depth - 1)));
                }
                format!("{{{}}}", members.join(","))
            }
        }
    }

    #[test]
    fn the_decisions_of_a_json_answer_are_those_that_a_tree_of_it_has() {
        let mut random = Rng::with_seed(27);
        for _ in 0..5000 {
            super::check(random_json(&mut random, 4).as_bytes());
        }
    }
}
