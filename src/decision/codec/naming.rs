//! How an entry or a candidate names its action, and a field its variant.

use std::borrow::Cow;

use compact_str::CompactString;
use prost_reflect::{FieldDescriptor, Kind};

use super::layout::Step;
use super::wire::WireField;

/// Past this, a number with a fraction or an exponent may stand for several integers.
const LARGEST_EXACT: f64 = (1_u64 << 53) as f64;

#[derive(Debug)]
pub struct Naming {
    /// The key or field that names the action in an object, or the key of a protobuf map. For
    /// candidates that are bare names, it is their own field.
    pub action: Step,
    /// The action of an entry that names none.
    default_action: Option<CompactString>,
    pub names: EnumNames,
    /// That key as JSON, with its colon.
    pub label: String,
    /// With a schema: that field, and the rest of its `oneof`.
    pub wire: Option<(WireField, Vec<WireField>)>,
}

impl Naming {
    pub fn new(action: Step, default_action: Option<CompactString>, listed: &[String]) -> Self {
        let siblings = action.oneof_siblings().iter().map(WireField::of).collect();
        let wire = action.field.as_ref().map(|key| (WireField::of(key), siblings));
        let label = format!("{}:", serde_json::Value::from(action.key.as_str()));
        Self { names: EnumNames::of(&action, listed), label, action, default_action, wire }
    }

    pub fn is_key(&self, key: &str) -> bool {
        key == self.action.key || Some(key) == self.action.other_spelling()
    }

    /// The action that is meant by an entry that names `action`, or names none. Gives nothing if it
    /// is not sure which action the service will read.
    pub fn meant<'a>(&'a self, action: Option<&'a str>) -> Option<Cow<'a, str>> {
        // By a schema, an empty string cannot be told from an absent one.
        let action = action.filter(|name| !name.is_empty() || self.action.field.is_none());
        self.names.name(action.or(self.default_action.as_deref())?)
    }
}

/// Gives each way to write one value of a schema's enum or integer the one name that the config
/// and the labels use.
#[derive(Debug, Default)]
pub struct EnumNames {
    names: hashbrown::HashMap<CompactString, CompactString>,
    is_numeric: bool,
    /// A parser does not keep a number that such an enum lacks.
    is_closed: bool,
}

impl EnumNames {
    pub fn of(step: &Step, preferred: &[String]) -> Self {
        let kind = step.field.as_ref().map(FieldDescriptor::kind);
        let Some(Kind::Enum(kind)) = kind else {
            return Self {
                is_numeric: kind.is_some_and(|it| it != Kind::String),
                ..Self::default()
            };
        };
        let mut values: Vec<_> = kind.values().collect();
        values.sort_by_key(|value| !preferred.iter().any(|name| name == value.name()));
        let mut names = hashbrown::HashMap::<CompactString, CompactString>::new();
        for value in values {
            let by_number = names.entry(value.number().to_string().into());
            let name = by_number.or_insert(value.name().into()).clone();
            names.insert(value.name().into(), name);
        }
        let is_closed = kind.parent_file().syntax() == prost_reflect::Syntax::Proto2;
        Self { names, is_numeric: true, is_closed }
    }

    pub fn is_numeric(&self) -> bool {
        self.is_numeric
    }

    /// A number that an open enum lacks stays a number. Gives nothing for what is no value.
    pub fn name<'n>(&'n self, given: &'n str) -> Option<Cow<'n, str>> {
        if !self.is_numeric {
            return Some(given.into());
        }
        if let Some(name) = self.names.get(given) {
            return Some(name.as_str().into());
        }
        let is_a_word = given.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        if is_a_word && !self.names.is_empty() {
            return Some(given.into());
        }
        let digits = integer(given)?.to_string();
        match self.names.get(digits.as_str()) {
            Some(name) => Some(name.as_str().into()),
            None => (!self.is_closed).then_some(digits.into()),
        }
    }
}

/// ProtoJSON's parsers take `01`, `1.0` and `1e0` for 1.
fn integer(text: &str) -> Option<i128> {
    let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < LARGEST_EXACT;
    text.parse().ok().or_else(|| Some(text.parse().ok().filter(is_whole)? as i128))
}
