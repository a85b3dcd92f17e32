//! What sordino makes of one decision request, and what a codec is to do about it.

use std::borrow::Cow;
use std::sync::Arc;

use compact_str::CompactString;

use super::{Anomalies, Anomaly, FieldEdits, FieldSet, Flaw, OTHER_ACTION, Rule, State, Treatment};

/// What sordino makes of one inspected request.
#[derive(Debug)]
pub struct Verdict<'j> {
    pub variant: Option<CompactString>,
    pub segment: Option<CompactString>,
    pub request_id: Option<CompactString>,
    /// It is looked up only for a request that has an anomaly or a trace.
    pub caller: Option<CompactString>,
    pub rule: &'j Rule,
    /// The posteriors as the caller sent them.
    pub state: State,
    /// The actions that the caller left out, in config order, joined by commas. Candidates that the
    /// config does not list come last, as one `_other`.
    pub missing: Cow<'j, str>,
    /// How many that `_other` stands for.
    pub missing_unlisted: usize,
    /// How many candidates the request has, if it brings its own.
    pub candidates: Option<usize>,
    /// The first action named that the config does not know.
    pub unknown_action: Option<String>,
    /// At most one for each kind of anomaly.
    pub flaws: Vec<Flaw<'j>>,
    pub anomalies: Anomalies,
    pub signed: bool,
    /// What `enforce` does. This may be less than the rule asks for.
    pub treatment: Treatment,
    /// What `enforce` does to the named fields, whatever the treatment.
    pub fields: FieldEdits,
    /// The rule has such edits for this request, even if its signature forbids them.
    pub needs_field_edits: bool,
    /// The `required` fields that the caller left out.
    pub missing_fields: FieldSet,
    pub application: Application,
}

/// Whether a verdict's treatment is carried out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Application {
    Enforced,
    /// The sidecar or the rule only observes.
    Observed,
    /// The safeguard holds the edit back.
    Withheld,
}

impl<'j> Verdict<'j> {
    pub fn is_enforced(&self) -> bool {
        self.application == Application::Enforced
    }

    /// Whether `enforce` changes the request.
    pub fn edits(&self) -> bool {
        self.treatment.edits() || !self.fields.is_empty()
    }

    pub fn is_edited(&self) -> bool {
        self.is_enforced() && self.edits()
    }

    /// Whether the service is taken to warn of a named field that is absent or surplus. A request
    /// that is filled counts once, for its posteriors.
    pub fn has_a_field_warning(&self) -> bool {
        self.needs_field_edits && self.treatment != Treatment::Fill
    }

    pub fn defaulted_names(&self) -> impl Iterator<Item = &'j Arc<str>> + use<'j> {
        self.rule.fields.names_of(self.fields.set)
    }

    pub fn dropped_names(&self) -> impl Iterator<Item = &'j Arc<str>> + use<'j> {
        self.rule.fields.names_of(self.fields.dropped)
    }

    pub fn missing_field_names(&self) -> impl Iterator<Item = &'j Arc<str>> + use<'j> {
        self.rule.fields.names_of(self.missing_fields)
    }

    pub fn flaw(&self, kind: Anomaly) -> Option<Flaw<'j>> {
        self.flaws.iter().find(|flaw| flaw.kind == kind).copied()
    }

    /// [`Verdict::missing`] without the `_other` at its end.
    pub fn missing_listed(&self) -> &str {
        match self.missing.strip_suffix(OTHER_ACTION) {
            Some(listed) if self.missing_unlisted > 0 => listed.trim_end_matches(','),
            _ => &self.missing,
        }
    }

    pub fn missing_actions(&self) -> impl Iterator<Item = &str> {
        self.missing.split_terminator(',')
    }
}

/// What a codec has to do to one request's posteriors.
#[derive(Debug)]
pub enum Plan<'j> {
    Keep,
    Strip,
    /// Add the prior of each of these actions, given by their indices.
    Fill(Cow<'j, [usize]>),
}

impl Plan<'_> {
    /// The plan for one more row of a tensor, where this one is for the `rows` before it. A tensor's
    /// rows are equally long, so they are filled only if each gains equally many actions.
    pub fn with_row(self, next: Self, rows: usize) -> Self {
        match (self, next) {
            (Self::Strip, Self::Strip) => Self::Strip,
            (Self::Fill(mut all), Self::Fill(more)) if all.len() == more.len() * rows => {
                all.to_mut().extend_from_slice(&more);
                Self::Fill(all)
            }
            _ => Self::Keep,
        }
    }
}
