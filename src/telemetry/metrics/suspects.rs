//! Who and what is behind one kind of anomaly in one variant.

use std::fmt;

use compact_str::format_compact;
use parking_lot::Mutex;
use serde::Serialize;

use super::NONE;
use super::commonest::{Commonest, Counted};
use crate::decision::policy::{Anomaly, Verdict};

#[derive(Debug, Default)]
pub struct SuspectCounts(Mutex<Option<Box<Lists>>>);

#[derive(Debug, Default)]
struct Lists {
    /// The incident has ended. The lists are still shown, until the next anomaly empties them.
    are_old: bool,
    callers: Commonest,
    actions: Commonest,
    fields: Commonest,
    variants: Commonest,
    candidates: Option<Candidates>,
}

/// The commonest of each.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Suspects {
    pub callers: Vec<Counted>,
    /// The unknown action, the missing ones, or the `action.key` whose value is wrong.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<Counted>,
    /// The `required` fields that are missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Counted>,
    /// The variants themselves, where they share the label `_other`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<Counted>,
    /// The candidates of the latest request, if it brought its own.
    #[serde(skip)]
    pub candidates: Option<Candidates>,
}

/// How many of a request's own candidates have no posterior.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Candidates {
    #[serde(rename = "missing_candidates")]
    missing: usize,
    #[serde(rename = "candidates")]
    all: usize,
}

impl Candidates {
    /// Gives nothing unless the request has candidates, and lacks some.
    pub fn of(verdict: &Verdict<'_>) -> Option<Self> {
        let all = verdict.candidates?;
        let listed = verdict.missing_listed().split_terminator(',').count();
        let missing = listed + verdict.missing_unlisted;
        if missing == 0 { None } else { Some(Self { missing, all }) }
    }
}

impl fmt::Display for Candidates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.all {
            1 => write!(f, "lacked its only candidate"),
            all => write!(f, "lacked {} of its {all} candidates", self.missing),
        }
    }
}

impl SuspectCounts {
    pub fn add(&self, kind: Anomaly, verdict: &Verdict<'_>, shares_a_label: bool) {
        let mut lists = self.0.lock();
        let lists = lists.get_or_insert_default();
        if lists.are_old {
            **lists = Lists::default();
        }
        lists.callers.add(verdict.caller.as_deref().unwrap_or(NONE), 1);
        match (kind, verdict.flaw(kind), &verdict.unknown_action) {
            (_, Some(flaw), _) => {
                lists.actions.add(&format_compact!("{}.{}", flaw.action, flaw.key), 1)
            }
            (Anomaly::UnknownAction, _, Some(action)) => lists.actions.add(action, 1),
            (Anomaly::PartialPosteriors, ..) => {
                lists.candidates = Candidates::of(verdict);
                // `_other` stands for candidates that the config does not list, and names nothing.
                let listed = verdict.missing_listed();
                if !listed.is_empty() {
                    lists.actions.add(listed, 1);
                }
            }
            (Anomaly::MissingField, ..) => {
                for field in verdict.missing_field_names() {
                    lists.fields.add(field, 1);
                }
            }
            _ => {}
        }
        if shares_a_label {
            lists.variants.add(verdict.variant.as_deref().unwrap_or(NONE), 1);
        }
    }

    /// Call it when an incident has ended, so that its counts do not outweigh those of the next.
    pub fn age(&self) {
        if let Some(lists) = &mut *self.0.lock() {
            lists.are_old = true;
        }
    }

    pub fn commonest(&self) -> Suspects {
        let lists = self.0.lock();
        let Some(lists) = lists.as_deref() else { return Suspects::default() };
        Suspects {
            callers: lists.callers.top(),
            actions: lists.actions.top(),
            fields: lists.fields.top(),
            variants: lists.variants.top(),
            candidates: lists.candidates,
        }
    }
}
