//! Where a route's requests keep their fields, as the config and the schema describe it.

use compact_str::CompactString;
use prost_reflect::FieldDescriptor;

/// The array of a request in the Open Inference Protocol.
pub const INPUTS: &str = "inputs";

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
    /// Each field that a rule has a default for.
    pub defaults: Vec<Vec<Step>>,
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
        let of_names =
            names.into_iter().flat_map(|field| &field.locations).filter_map(|it| match it {
                Location::Request(path) | Location::Root(path) => Some(path),
                Location::Envelope(_) => None,
            });
        let all = of_names.chain(&self.posteriors).chain(&self.columns).chain(&self.candidates);
        all.map(|path| dotted(path)).collect()
    }
}

pub fn dotted(path: &[Step]) -> String {
    path.iter().map(|step| &*step.key).collect::<Vec<_>>().join(".")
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

    pub fn spellings(&self) -> impl Iterator<Item = &str> {
        [Some(self.key.as_str()), self.other_spelling()].into_iter().flatten()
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
