//! The names of the fields and actions that an edit adds or removes. A refusal that has one of them
//! is taken to be about the edit.

use compact_str::CompactString;

use super::Route;
use crate::decision::codec::Shape;
use crate::decision::policy::{FieldSet, Name, State, Treatment, Verdict};

/// The keys that a route's edits can write or remove, each in all its spellings.
#[derive(Debug, Default)]
pub struct EditedKeys {
    /// The field or the columns of the posteriors, and the keys of the prior.
    pub posteriors: Vec<String>,
    /// The keys of each named field, at that field's index.
    pub named: Vec<Vec<String>>,
}

/// What the edit of a single request does. It outlives the verdict, until the service has answered.
#[derive(Debug)]
pub struct Changes {
    treatment: Treatment,
    state: State,
    missing_actions: CompactString,
    named: FieldSet,
}

impl Changes {
    pub fn of(verdict: &Verdict<'_>) -> Self {
        Self {
            treatment: verdict.treatment,
            state: verdict.state,
            missing_actions: verdict.missing.as_ref().into(),
            named: verdict.fields.set | verdict.fields.dropped,
        }
    }

    pub fn names<'r>(&self, route: &'r Route) -> Vec<&'r str> {
        let mut names = Vec::new();
        for field in self.named.iter() {
            names.extend(route.edited_keys.named[field].iter().map(String::as_str));
        }
        if !self.treatment.edits() {
            return names;
        }
        // Where some entries are the caller's, a refusal that names their keys may be about those.
        let is_inline = matches!(route.codec.form().shape, Shape::Inline(_));
        if self.treatment == Treatment::Strip || self.state != State::Partial || is_inline {
            names.extend(route.edited_keys.posteriors.iter().map(String::as_str));
        }
        // The items of `inline` stay the caller's, so no action was added or removed.
        if is_inline {
            return names;
        }
        for action in route.rules.actions.names() {
            // An integer is in too many messages to be evidence.
            let Name::Text(name) = action else { continue };
            let is_missing = self.missing_actions.split(',').any(|missing| missing == name);
            if is_missing == (self.treatment == Treatment::Fill) {
                names.push(name);
            }
        }
        names
    }
}
