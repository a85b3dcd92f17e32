//! Decides what a decision request means: [`Facts`] go in, and a [`Verdict`] and a [`Plan`] come out.
//!
//! This module knows no HTTP and no encoding, and does no I/O. A codec finds the facts in a body,
//! and carries the plan out.

mod actions;
mod checks;
mod facts;
mod fields;
mod required;
mod rule;
mod rules;
mod spelling;
mod verdict;
mod words;

pub use actions::{ActionSet, Actions, MAX_ACTIONS, Name, OTHER_ACTION};
pub use checks::{Check, Checks, Flaw, Range, Reading};
pub use facts::{Candidates, Entries, Facts, Given, Unlisted};
pub use fields::{FieldEdits, FieldFacts, FieldRules, FieldSet, MAX_FIELDS};
pub use required::Required;
pub use rule::Rule;
pub use rules::Rules;
pub use spelling::{are_spelled_alike, below, fold};
pub use verdict::{Application, Plan, Verdict};
pub use words::{Anomalies, Anomaly, Policy, State, Treatment, Uninspected};
