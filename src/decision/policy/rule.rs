//! What the config asks for the variants that match one pattern.

use std::sync::Arc;

use super::{Anomalies, FieldRules, Policy, Required, Treatment};

#[derive(Debug)]
pub struct Rule {
    /// The rule's key in the config: a name, a `prefix*`, or `unknown_variant`.
    pub pattern: String,
    pub policy: Policy,
    pub treatment: Treatment,
    pub required: Arc<Required>,
    pub fields: FieldRules,
    pub ignore: Anomalies,
    pub detects_reset: bool,
    /// The rule has `mode: observe`.
    pub only_observes: bool,
    /// The rule has `mode: verify`, or it has no mode and the file's is that.
    pub verifies: bool,
}

impl Rule {
    pub fn prefix(&self) -> Option<&str> {
        self.pattern.strip_suffix('*')
    }

    pub fn edits(&self) -> bool {
        (self.treatment.edits() || !self.fields.edits.is_empty()) && !self.only_observes
    }

    /// Whether the config, rather than the caller, chose the name of the variant that matches.
    pub fn is_exact(&self) -> bool {
        self.policy != Policy::Unknown && self.prefix().is_none()
    }
}
