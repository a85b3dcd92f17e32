//! The values that are read inside each entry of the posteriors, as a tree of keys.

use prost_reflect::{FieldDescriptor, Kind};
use smallvec::{SmallVec, smallvec};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::layout::Step;
use super::wire::WireField;
use crate::decision::policy::Reading;

/// What one entry has, by the index of the node.
pub type Readings = SmallVec<[Reading; 6]>;

/// The node of the entry: a list's item, a JSON map's value, or a protobuf map's key and value.
pub const ENTRY: usize = 0;

#[derive(Debug, Default)]
pub struct ValueNode {
    /// An array's items are children too, under their indices.
    pub children: Vec<(String, usize)>,
    /// With a schema: its field, and the other members of that field's `oneof`.
    pub wire: Option<(WireField, Vec<WireField>)>,
    /// With a schema, the type of a leaf.
    pub leaf: Option<Leaf>,
    /// What the service reads if the field is left out.
    default: Option<f64>,
}

#[derive(Debug, Clone)]
pub struct Leaf {
    /// The type of the field itself, or of the first field of a wrapper or a `Timestamp`.
    pub kind: Kind,
    pub is_wrapped: bool,
    pub is_timestamp: bool,
}

impl Leaf {
    /// Gives nothing for a field that can hold neither a number nor a time.
    pub fn of(field: &FieldDescriptor) -> Option<Self> {
        if field.is_list() { None } else { Self::of_element(field) }
    }

    /// The same for a field that may be repeated.
    pub fn of_element(field: &FieldDescriptor) -> Option<Self> {
        let mut leaf = Self { kind: field.kind(), is_wrapped: false, is_timestamp: false };
        if let Kind::Message(inner) = field.kind() {
            let is_timestamp = inner.full_name() == "google.protobuf.Timestamp";
            if !is_timestamp && inner.parent_file().name() != "google/protobuf/wrappers.proto" {
                return None;
            }
            leaf = Self { kind: inner.get_field(1)?.kind(), is_wrapped: true, is_timestamp };
        }
        match leaf.kind {
            Kind::Bool | Kind::Bytes | Kind::Enum(_) => None,
            _ => Some(leaf),
        }
    }

    pub fn is_number(&self) -> bool {
        self.kind != Kind::String && !self.is_timestamp
    }

    /// What a value in ProtoJSON is to a field of this type, which takes any number in quotes too.
    pub fn reading(&self, reading: Reading) -> Reading {
        match reading {
            Reading::Number(number) | Reading::QuotedNumber(number) if self.is_number() => {
                Reading::Number(self.rounded(number))
            }
            Reading::Time(_) if !self.is_number() => reading,
            Reading::Absent => reading,
            _ => Reading::Other,
        }
    }

    /// A number as a field of this type holds it.
    pub fn rounded(&self, number: f64) -> f64 {
        if self.kind == Kind::Float { f64::from(number as f32) } else { number }
    }
}

#[derive(Debug)]
pub struct Values {
    pub nodes: Vec<ValueNode>,
    /// Where the keys of the config begin, and where a JSON map's value is read.
    pub start: usize,
}

impl Values {
    /// `map_value` is the value field of a protobuf map.
    pub fn new(map_value: Option<FieldDescriptor>) -> Self {
        let mut values = Self { nodes: vec![ValueNode::default()], start: ENTRY };
        values.start = values.insert(&Vec::from_iter(map_value.map(Step::of)));
        values
    }

    /// Adds a path, and gives the index of its reading.
    pub fn insert(&mut self, path: &[Step]) -> usize {
        path.iter().fold(self.start, |parent, step| {
            self.child(parent, &step.key).unwrap_or_else(|| self.add(parent, step))
        })
    }

    fn add(&mut self, parent: usize, step: &Step) -> usize {
        let node = self.nodes.len();
        let siblings = step.oneof_siblings().iter().map(WireField::of).collect();
        self.nodes.push(ValueNode {
            children: Vec::new(),
            wire: step.field.as_ref().map(|field| (WireField::of(field), siblings)),
            leaf: step.field.as_ref().and_then(Leaf::of),
            default: step.field.as_ref().and_then(default_number),
        });
        self.nodes[parent].children.extend(step.spellings().map(|key| (key.to_owned(), node)));
        node
    }

    pub fn child(&self, parent: usize, key: &str) -> Option<usize> {
        self.nodes[parent].children.iter().find(|(name, _)| name == key).map(|&(_, child)| child)
    }

    pub fn unread(&self) -> Readings {
        smallvec![Reading::Absent; self.nodes.len()]
    }

    /// Drops what has been read at a node and below it.
    pub fn forget(&self, node: usize, readings: &mut Readings) {
        readings[node] = Reading::Absent;
        self.nodes[node].children.iter().for_each(|&(_, child)| self.forget(child, readings));
    }

    pub fn reading(&self, node: usize, readings: &Readings) -> Reading {
        match (readings[node], self.nodes[node].default) {
            (Reading::Absent, Some(default)) => Reading::Number(default),
            (reading, _) => reading,
        }
    }

    /// Marks a node, and all below it, as holding something that cannot be read.
    pub fn spoil(&self, node: usize, readings: &mut Readings) {
        readings[node] = Reading::Other;
        self.nodes[node].children.iter().for_each(|&(_, child)| self.spoil(child, readings));
    }
}

/// A field that can tell absent from zero has a default only if the schema gives it one.
fn default_number(field: &FieldDescriptor) -> Option<f64> {
    let leaf = Leaf::of(field).filter(|leaf| leaf.is_number() && !leaf.is_wrapped)?;
    let is_map_value = field.parent_message().is_map_entry();
    match &field.field_descriptor_proto().default_value {
        Some(written) => written.parse().ok().map(|number| leaf.rounded(number)),
        None if !field.supports_presence() || is_map_value => Some(0.0),
        None => None,
    }
}

/// Reads an RFC 3339 time.
pub fn time(text: &str) -> Option<Reading> {
    let time = OffsetDateTime::parse(text, &Rfc3339).ok()?;
    Some(Reading::Time(time.unix_timestamp() as f64))
}
