//! Where a route's requests keep their fields, as the config and the schema describe it.

use compact_str::CompactString;
use prost_reflect::FieldDescriptor;

/// The array of a request in the Open Inference Protocol.
pub const INPUTS: &str = "inputs";
/// In the path of a named field, it stands for each item of an array.
pub const EACH: &str = "*";

#[derive(Debug, Default)]
pub struct Layout {
    /// The path of a batch's items. It is empty for a body that is itself the array.
    pub each: Option<Vec<Step>>,
    pub variant: Field,
    /// Each spelling, for the shapes that have them in one field. No other path leads through, to
    /// or into one of these, a column or the candidates.
    pub posteriors: Vec<Vec<Step>>,
    /// One for each key of the prior. A tensor's path is [`INPUTS`] and its name.
    pub columns: Vec<Vec<Step>>,
    /// Each spelling.
    pub candidates: Vec<Vec<Step>>,
    /// Each field that `defaults`, `drop` or `required` names.
    pub named: Vec<NamedField>,
    pub has_tensors: bool,
    pub has_schema: bool,
    pub segment: Field,
    pub request_id: Field,
    pub caller: Field,
}

impl Layout {
    /// The dotted path of each field in the body, in each of its spellings.
    pub fn body_fields(&self) -> Vec<String> {
        let names = [&self.variant, &self.segment, &self.request_id, &self.caller];
        let mut paths = Vec::new();
        for location in names.into_iter().flat_map(|field| &field.locations) {
            if let Location::Request(path) | Location::Root(path) = location {
                paths.push(path);
            }
        }
        paths.extend(self.posteriors.iter().chain(&self.columns).chain(&self.candidates));
        paths.into_iter().map(|path| dotted(path)).collect()
    }
}

pub fn dotted(path: &[Step]) -> String {
    path.iter().map(|step| &*step.key).collect::<Vec<_>>().join(".")
}

/// What any rule of the route does about one named field.
#[derive(Debug)]
pub struct NamedField {
    /// Absent for a header or a query parameter.
    pub path: Option<Vec<Step>>,
    pub has_default: bool,
    pub is_dropped: bool,
    pub is_required: bool,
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
    pub fn plain(key: &str) -> Self {
        Self { key: key.into(), field: None }
    }

    pub fn of(field: FieldDescriptor) -> Self {
        Self { key: field.name().to_owned(), field: Some(field) }
    }

    pub fn is_each(&self) -> bool {
        self.key == EACH
    }

    pub fn spellings(&self) -> impl Iterator<Item = &str> {
        [Some(self.key.as_str()), self.other_spelling()].into_iter().flatten()
    }

    /// ProtoJSON has two spellings of a field.
    pub fn other_spelling(&self) -> Option<&str> {
        self.field.as_ref().map(FieldDescriptor::json_name).filter(|&name| name != self.key)
    }

    /// The other members of its `oneof`.
    pub fn oneof_siblings(&self) -> Vec<FieldDescriptor> {
        let Some(oneof) = self.field.as_ref().and_then(FieldDescriptor::containing_oneof) else {
            return Vec::new();
        };
        oneof.fields().filter(|member| Some(member) != self.field.as_ref()).collect()
    }
}
