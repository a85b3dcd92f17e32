//! What sordino makes of one HTTP request: a verdict for each decision request in it, and an edit.

use compact_str::CompactString;
use smallvec::SmallVec;

use super::{Edit, Route};
use crate::policy::{Treatment, Verdict};

/// A single request is a batch of one. An item that is no object has no verdict.
type Items<'r> = SmallVec<[Option<Verdict<'r>>; 1]>;

#[derive(Debug)]
pub struct Inspection<'r> {
    pub route: &'r Route,
    pub items: Items<'r>,
    /// Present when the treatment changes the body.
    pub edit: Option<Edit>,
    /// The furthest that the treatment of any item goes, unless all are only observed.
    pub applied: Option<Treatment>,
    /// The policy, the state and the treatment: each as all verdicts have it, or else `mixed`.
    /// Absent if there is no verdict.
    pub words: Option<[&'static str; 3]>,
}

impl<'r> Inspection<'r> {
    pub(super) fn new(route: &'r Route, items: Items<'r>, edit: Option<Edit>) -> Self {
        let verdicts = items.iter().flatten();
        let applied = verdicts.clone().filter(|it| !it.is_observed).map(|it| it.treatment).max();
        let words_of = |it: &Verdict<'_>| {
            // Beside enforced items, one that is only observed gets the headers and no more.
            let is_held_back = it.is_observed && applied.is_some();
            let treatment = if is_held_back { Treatment::Annotate } else { it.treatment };
            [it.rule.policy.into(), it.state.into(), treatment.into()]
        };
        let words = verdicts.map(words_of).reduce(|shared: [&str; 3], next| {
            std::array::from_fn(|at| if shared[at] == next[at] { next[at] } else { "mixed" })
        });
        Self { route, items, edit, applied, words }
    }

    /// Each with its index, if the route has batches.
    pub fn verdicts(&self) -> impl Iterator<Item = (Option<usize>, &Verdict<'r>)> {
        let is_batch = self.route.codec.is_batch();
        let items = self.items.iter().enumerate();
        items.filter_map(move |(index, item)| Some((is_batch.then_some(index), item.as_ref()?)))
    }

    /// The first item that is rejected. The whole request then is.
    pub fn rejection(&self) -> Option<(Option<usize>, &Verdict<'r>)> {
        self.verdicts().find(|(_, it)| it.treatment == Treatment::Reject && !it.is_observed)
    }

    /// The actions that any item lacks, joined by commas.
    pub fn missing(&self) -> CompactString {
        let mut verdicts = self.items.iter().flatten().filter(|it| !it.missing.is_empty());
        let Some(first) = verdicts.next() else { return CompactString::default() };
        if verdicts.all(|other| other.missing == first.missing) {
            return first.missing.as_ref().into();
        }
        let actions = &self.route.rules.actions;
        let names = self.items.iter().flatten().flat_map(Verdict::missing_actions);
        let union: std::collections::BTreeMap<_, _> =
            names.map(|name| (actions.index_of(name), name)).collect();
        union.into_values().collect::<Vec<_>>().join(",").into()
    }

    /// Calls `add` with each `sordino-*` header. No value comes from the caller.
    pub fn annotate(&self, mut add: impl FnMut(&'static str, CompactString)) {
        let Some([policy, state, treatment]) = self.words else { return };
        add("sordino-policy", CompactString::const_new(policy));
        add("sordino-posteriors", CompactString::const_new(state));
        let missing = self.missing();
        if !missing.is_empty() {
            add("sordino-missing", missing);
        }
        add("sordino-treatment", CompactString::const_new(treatment));
    }
}
