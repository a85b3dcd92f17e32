//! What a codec reports of one decision request.

use compact_str::CompactString;

use super::Actions;
use super::actions::ActionSet;

#[derive(Debug)]
pub struct Facts {
    pub variant: Option<CompactString>,
    pub segment: Option<CompactString>,
    pub request_id: Option<CompactString>,
    pub given: Given,
    /// Whether there is anything for `strip` to remove, even a copy that a later one overrides.
    pub has_posteriors_field: bool,
}

/// The posteriors that the service will read.
#[derive(Debug, Default)]
pub enum Given {
    #[default]
    Absent,
    Empty,
    Entries(Entries),
    Malformed,
}

/// The actions that the entries of some posteriors name.
#[derive(Debug, Default)]
pub struct Entries {
    pub(super) named: ActionSet,
    /// The first action that the route does not know.
    pub(super) unknown: Option<String>,
}

impl Entries {
    pub fn add(&mut self, name: &str, actions: &Actions) {
        match actions.index_of(name) {
            Some(index) => self.named.insert(index),
            None if self.unknown.is_none() => self.unknown = Some(name.to_owned()),
            None => {}
        }
    }
}
