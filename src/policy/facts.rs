//! What a codec reports of one decision request.

use compact_str::CompactString;

use super::actions::ActionSet;
use super::checks::Assessment;
use super::{Actions, Name};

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
    /// Those whose whole entry is `null`.
    pub(super) null: ActionSet,
    /// The first action that the route does not know.
    pub(super) unknown: Option<String>,
    /// Whether such an action is named by a string, and whether one is named by an integer.
    unknown_types: [bool; 2],
    /// One for each known action. It stays empty while no value is checked.
    pub(super) assessed: Vec<Assessment>,
}

impl Entries {
    /// Gives the action's index, if the route knows it.
    pub fn add(&mut self, name: &str, actions: &Actions) -> Option<usize> {
        let index = actions.index_of(name);
        match index {
            Some(index) => self.named.insert(index),
            None if self.unknown.is_none() => self.unknown = Some(name.to_owned()),
            None => {}
        }
        index
    }

    /// Call it for each entry of a map. Of two for one action, the last counts.
    pub fn note_null(&mut self, action: usize, is_null: bool) {
        if is_null { self.null.insert(action) } else { self.null.remove(action) }
    }

    pub fn add_assessment(&mut self, assessment: Assessment, is_list: bool) {
        assessment.add_to(&mut self.assessed, is_list);
    }

    /// Call it for an entry whose JSON has a type for its action's name, and no schema to go by.
    pub fn note_type(&mut self, name: &str, is_integer: bool, actions: &Actions) {
        self.unknown_types[usize::from(is_integer)] |= actions.index_of(name).is_none();
    }

    /// Whether an entry may be this action in its other form: `1` for `POD_1`, or the reverse.
    pub(super) fn may_stand_for(&self, action: &Name) -> bool {
        self.unknown_types[usize::from(matches!(action, Name::Text(_)))]
    }
}
