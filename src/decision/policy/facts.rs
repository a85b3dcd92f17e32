//! What a codec reports of one decision request.

use compact_str::CompactString;

use super::actions::ActionSet;
use super::checks::{Assessment, Assessments};
use super::{Actions, FieldFacts, Name};

#[derive(Debug)]
pub struct Facts {
    pub variant: Option<CompactString>,
    pub segment: Option<CompactString>,
    pub request_id: Option<CompactString>,
    pub given: Given,
    /// Present if the request brings its own.
    pub candidates: Option<Box<Candidates>>,
    /// Whether there is anything for `strip` to remove, even a copy that a later one overrides.
    pub has_posteriors_field: bool,
    /// Whether the service's schema allows the parents that `fill` would have to create.
    pub can_fill: bool,
    /// A key on the way to the posteriors, or to an item's state, is also there in another spelling.
    pub has_other_spelling: bool,
    /// What looks like absent state may be proto3's zeros.
    pub may_hold_zeros: bool,
    pub fields: FieldFacts,
}

/// The actions that one request requires, in its own order.
#[derive(Debug)]
pub struct Candidates {
    pub all: Vec<usize>,
    /// The candidates that have no posteriors.
    pub lacking: Vec<usize>,
}

/// Gives the actions that one request names, and the route does not, indices past the route's own.
#[derive(Debug, Default)]
pub struct Unlisted(hashbrown::HashMap<CompactString, usize>);

impl Unlisted {
    pub fn index_of(&mut self, name: &str, actions: &Actions) -> usize {
        let next = actions.names().len() + self.0.len();
        actions.index_of(name).unwrap_or_else(|| *self.0.entry_ref(name).or_insert(next))
    }

    /// Each name with its index.
    pub fn iter(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0.iter().map(|(name, &index)| (name.as_str(), index))
    }
}

/// The posteriors that the service will read.
#[derive(Debug, Default)]
pub enum Given {
    #[default]
    Absent,
    Empty,
    /// Boxed, because every field of every item of a batch has room for a `Given`.
    Entries(Box<Entries>),
    Malformed,
}

/// The actions that the entries of some posteriors name.
#[derive(Debug, Default)]
pub struct Entries {
    pub named: ActionSet,
    /// The actions whose whole entry is `null`.
    pub null: ActionSet,
    /// The actions that a JSON map has under a key in another spelling, such as `Pod_1` for `pod_1`.
    pub misspelled: ActionSet,
    /// The first action that the route does not know.
    pub unknown: Option<String>,
    /// Whether such an action is named by a string, and whether one is named by an integer.
    unknown_types: [bool; 2],
    /// It stays empty while no value is checked.
    pub assessed: Assessments,
}

impl Entries {
    /// Gives the action's index, if the route knows it or the request may bring its own.
    pub fn add(
        &mut self,
        name: &str,
        actions: &Actions,
        unlisted: Option<&mut Unlisted>,
    ) -> Option<usize> {
        let index = match unlisted {
            Some(unlisted) => Some(unlisted.index_of(name, actions)),
            None => actions.index_of(name),
        };
        if self.unknown.is_none() && index.is_none_or(|index| index >= actions.names().len()) {
            self.unknown = Some(name.to_owned());
        }
        index.inspect(|&index| self.named.insert(index))
    }

    /// Notes an entry whose action follows from its position.
    pub fn add_index(&mut self, action: usize) {
        self.named.insert(action);
    }

    pub fn note_misspelled(&mut self, action: usize) {
        self.misspelled.insert(action);
    }

    pub fn has(&self, action: usize) -> bool {
        self.named.contains(action)
    }

    /// The first of these actions whose entry is `null`.
    pub fn first_null(&self, among: &[usize]) -> Option<usize> {
        let among = if self.null.is_unused() { &[][..] } else { among };
        among.iter().copied().find(|&action| self.null.contains(action))
    }

    /// Call it for each entry of a map. Of two for one action, the last counts.
    pub fn note_null(&mut self, action: usize, is_null: bool) {
        if is_null { self.null.insert(action) } else { self.null.remove(action) }
    }

    pub fn add_assessment(&mut self, assessment: Assessment, is_list: bool) {
        self.assessed.add(assessment, is_list);
    }

    /// Call it for an entry whose JSON has a type for its action's name, and no schema to go by.
    pub fn note_type(&mut self, name: &str, is_integer: bool, actions: &Actions) {
        self.unknown_types[usize::from(is_integer)] |= actions.index_of(name).is_none();
    }

    /// Whether an entry may be this action in its other form: `1` for `POD_1`, or the reverse.
    pub fn may_stand_for(&self, action: &Name) -> bool {
        self.unknown_types[usize::from(matches!(action, Name::Text(_)))]
    }
}
