//! Where a route's requests keep their fields, as the config and the schema describe it.

use compact_str::CompactString;
use prost_reflect::{FieldDescriptor, Kind};

#[derive(Debug, Default)]
pub struct Layout {
    /// The path of a batch's items. It is empty for a body that is itself the array.
    pub each: Option<Vec<Step>>,
    pub variant: Field,
    /// At least one. No other path leads through, to or into one of these.
    pub posteriors: Vec<Vec<Step>>,
    pub segment: Field,
    pub request_id: Field,
    pub caller: Field,
}

impl Layout {
    /// The dotted path of each field in the body, in each of its spellings.
    pub fn body_fields(&self) -> Vec<String> {
        let names = [&self.variant, &self.segment, &self.request_id, &self.caller];
        let of_names =
            names.into_iter().flat_map(|field| &field.locations).filter_map(|it| match it {
                Location::Request(path) | Location::Root(path) => Some(path),
                Location::Envelope(_) => None,
            });
        let dotted =
            |path: &Vec<Step>| path.iter().map(|step| &*step.key).collect::<Vec<_>>().join(".");
        of_names.chain(&self.posteriors).map(dotted).collect()
    }
}

/// A field whose value is a name.
#[derive(Debug, Default)]
pub struct Field {
    /// The first that is present wins.
    pub locations: Vec<Location>,
    /// The name of a value that is absent or `null`.
    pub default: Option<CompactString>,
    /// Where an enum has several names for one value, one of these is used.
    pub preferred: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Location {
    /// In the decision request: the body, or an item of a batch.
    Request(Vec<Step>),
    /// In a batch's body, outside its items.
    Root(Vec<Step>),
    /// Outside the body. The index is for an [`Envelope`](super::Envelope).
    Envelope(usize),
}

/// One key of a path.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub key: String,
    /// Present when the route has a schema.
    pub field: Option<FieldDescriptor>,
}

impl Step {
    pub fn of(field: FieldDescriptor) -> Self {
        Self { key: field.name().to_owned(), field: Some(field) }
    }

    /// ProtoJSON has two spellings of a field.
    pub(super) fn other_spelling(&self) -> Option<&str> {
        self.field.as_ref().map(FieldDescriptor::json_name).filter(|&name| name != self.key)
    }

    /// The other members of its `oneof`.
    pub(super) fn rivals(&self) -> Vec<FieldDescriptor> {
        let Some(oneof) = self.field.as_ref().and_then(FieldDescriptor::containing_oneof) else {
            return Vec::new();
        };
        oneof.fields().filter(|member| Some(member) != self.field.as_ref()).collect()
    }
}

/// How the entries of the posteriors name their actions.
#[derive(Debug)]
pub struct Shape {
    /// `[{"action": "pod_1", ...}]`, and not `{"pod_1": {...}}`.
    pub is_list: bool,
    /// The key or field that names the action in a list's entry, or the key of a protobuf map.
    pub action: Step,
    /// The action of an entry that names none.
    pub default_action: Option<CompactString>,
    pub names: EnumNames,
}

impl Shape {
    /// The action that is meant by an entry that names `action`, or none.
    pub(super) fn meant<'a>(&'a self, action: Option<&'a str>) -> Option<&'a str> {
        // By a schema, an empty string cannot be told from an absent one.
        let action = action.filter(|name| !name.is_empty() || self.action.field.is_none());
        action.or(self.default_action.as_deref()).map(|name| self.names.name(name))
    }
}

/// Gives each number and alias of an enum the one name that the config and the labels use.
#[derive(Debug, Default)]
pub struct EnumNames(hashbrown::HashMap<CompactString, CompactString>);

impl EnumNames {
    /// It is empty unless `step` is an enum.
    pub fn of(step: &Step, preferred: &[String]) -> Self {
        let Some(Kind::Enum(kind)) = step.field.as_ref().map(FieldDescriptor::kind) else {
            return Self::default();
        };
        let mut values: Vec<_> = kind.values().collect();
        values.sort_by_key(|value| !preferred.iter().any(|name| name == value.name()));
        let mut names = hashbrown::HashMap::<CompactString, CompactString>::new();
        for value in values {
            let by_number = names.entry(value.number().to_string().into());
            let name = by_number.or_insert(value.name().into()).clone();
            names.insert(value.name().into(), name);
        }
        Self(names)
    }

    /// A number that the schema lacks stays a number.
    pub fn name<'n>(&'n self, given: &'n str) -> &'n str {
        if self.0.is_empty() { given } else { self.0.get(given).map_or(given, |name| name) }
    }
}
