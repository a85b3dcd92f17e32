//! What sordino makes of one HTTP request: a verdict for each decision request in it, and an edit.

use compact_str::CompactString;

use super::verdicts::Items;
use super::{Edit, Judgement, Route};
use crate::decision::codec::Shape;
use crate::decision::policy::{Application, FieldEdits, Treatment, Verdict};

#[derive(Debug)]
pub struct Inspection<'r> {
    pub route: &'r Route,
    pub items: Items<'r>,
    /// Present when the treatment changes the body.
    pub edit: Option<Edit>,
    /// What is done to its headers and its query.
    pub head_edit: FieldEdits,
}

impl<'r> Inspection<'r> {
    /// Gives nothing if no item has a verdict.
    pub fn judgement(&self) -> Option<Judgement> {
        Judgement::of(self.items.iter().flatten())
    }

    /// A route with `each` has batches, and tensors with several rows are one too.
    pub fn is_batch(&self) -> bool {
        self.route.codec.is_batch() || self.items.len() > 1
    }

    pub fn has_an_edit(&self) -> bool {
        self.edit.is_some() || !self.head_edit.is_empty()
    }

    /// The rows of a tensor are filled together or not at all, and a batch has only one head.
    pub fn is_edited_as_a_whole(&self) -> bool {
        matches!(self.route.codec.form().shape, Shape::Tensors(..)) || !self.head_edit.is_empty()
    }

    /// The verdicts. In a batch, each comes with its item's index.
    pub fn verdicts(&self) -> impl Iterator<Item = (Option<usize>, &Verdict<'r>)> {
        let is_batch = self.is_batch();
        let items = self.items.iter().enumerate();
        items.filter_map(move |(index, item)| Some((is_batch.then_some(index), item.as_ref()?)))
    }

    /// Holds every edit back. Holding back only some takes another inspection.
    pub fn withhold_edits(&mut self) {
        self.edit = None;
        self.head_edit = FieldEdits::default();
        for verdict in self.items.iter_mut().flatten().filter(|it| it.is_edited()) {
            verdict.application = Application::Withheld;
        }
    }

    /// The first item that is rejected. The whole request then is.
    pub fn rejection(&self) -> Option<(Option<usize>, &Verdict<'r>)> {
        self.verdicts().find(|(_, it)| it.treatment == Treatment::Reject && it.is_enforced())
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
            names.map(|name| (actions.index_of(name).unwrap_or(usize::MAX), name)).collect();
        union.into_values().collect::<Vec<_>>().join(",").into()
    }

    /// Calls `add` with each `sordino-*` header, unless no treatment is carried out. No value comes
    /// from the caller. It gives the judgement, which it has had to work out.
    pub fn annotate(&self, mut add: impl FnMut(&'static str, CompactString)) -> Option<Judgement> {
        let judgement = self.judgement()?;
        if !judgement.is_enforced {
            return Some(judgement);
        }
        add("sordino-policy", CompactString::const_new(judgement.policy.word()));
        add("sordino-posteriors", CompactString::const_new(judgement.state.word()));
        let missing = self.missing();
        if !missing.is_empty() {
            add("sordino-missing", missing);
        }
        add("sordino-treatment", CompactString::const_new(judgement.treatment.word()));
        Some(judgement)
    }
}
