//! Reads facts out of a body, and turns the policy's plan into splices of that body.
//!
//! A codec makes one pass over the bytes and builds no tree of them. Every byte outside a splice is
//! passed on as it came. JSON and protobuf differ only in that pass, and in how they write an edit.

mod answer;
mod editor;
mod edits;
mod fields;
mod findings;
mod frames;
pub mod json;
mod layout;
mod naming;
pub mod protobuf;
mod shape;
mod state;
mod values;

use std::ops::Range;

use compact_str::CompactString;
use smallvec::SmallVec;

#[cfg(feature = "fuzzing")]
pub use answer::check as check_answer;
pub use answer::{AnswerPath, Decision, Decisions};
pub use layout::{Field, INPUTS, Layout, Location, Step, dotted};
pub use naming::{EnumNames, Naming};
pub use shape::{Encoded, Prior, Priors, Shape, StateKey, Tensor};
pub use values::{Leaf, Values, time};

pub use crate::policy::fold;
use crate::policy::{Defaults, Entries, Facts, MAX_ACTIONS, Plan, Rules, Uninspected, Unlisted};
use fields::Fields;
use findings::{Findings, Found, Row, Scanned};
use values::Readings;

/// Gives the value of a field that the request carries outside its body, by its index.
pub type Envelope<'e> = &'e dyn Fn(usize) -> Option<CompactString>;

/// Looks up who sent a decision request. Few requests need that.
pub type CallerLookup<'l> = &'l dyn Fn() -> Option<CompactString>;

/// Takes the decision requests of one body, in their order.
pub trait ItemJudge<'p> {
    /// Says what is to be done to one request.
    fn judge_item(&mut self, facts: Facts, caller: CallerLookup<'_>) -> (Plan<'p>, Defaults);

    /// Takes the place of that call for an item of a batch that is no object.
    fn skip_item(&mut self);

    /// The latest requests were the rows of one set of tensors. They are edited only as far as all
    /// their plans agree, which has come to this.
    fn rows_joined(&mut self, rows: usize, plan: &Plan<'p>, defaults: Defaults);
}

/// Replaces a range of a body's bytes.
#[derive(Debug)]
pub struct Splice {
    pub remove: Range<usize>,
    pub insert: Vec<u8>,
}

/// In ascending order, and disjoint.
pub type Splices = SmallVec<[Splice; 1]>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// With a schema, this is ProtoJSON.
    Json,
    /// Only a codec with a schema reads this.
    Protobuf,
}

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    /// Of a batch, and the candidates of each.
    pub items: usize,
    /// The bytes that the edits of one body may add.
    pub growth: usize,
}

/// What a route's posteriors are like, and what it has ready to write.
#[derive(Debug)]
pub struct Form {
    pub shape: Shape,
    /// Of the entries, or of the items of `inline`.
    pub naming: Naming,
    /// Present if the route has `fields.candidates`.
    pub candidates: Option<Naming>,
    /// An inline item with no state may have proto3's zeros, and the route does not overwrite those.
    pub may_hold_zeros: bool,
}

impl Form {
    /// Whether a request says itself which actions it needs.
    pub fn has_own_actions(&self) -> bool {
        self.candidates.is_some() || matches!(self.shape, Shape::Inline(_))
    }
}

#[derive(Debug)]
pub struct Codec {
    fields: Fields,
    pub form: Form,
    priors: Priors,
    /// By the table, and then by the field.
    defaults: Vec<Vec<Encoded>>,
    /// Absent while no value is checked.
    values: Option<Values>,
    bounds: Bounds,
}

impl Codec {
    pub fn new(
        layout: &Layout,
        form: Form,
        priors: Priors,
        defaults: Vec<Vec<Encoded>>,
        values: Option<Values>,
        bounds: Bounds,
    ) -> Self {
        Self { fields: Fields::new(layout), form, priors, defaults, values, bounds }
    }

    /// What a rule writes for one of its fields with defaults.
    pub fn default_value(&self, defaults: Defaults, field: usize) -> serde_json::Value {
        self.defaults[defaults.table][field].json.parse().unwrap_or_default()
    }

    pub fn is_batch(&self) -> bool {
        self.fields.batch.is_some()
    }

    /// Whether the body is itself the array of a batch.
    pub fn reads_an_array(&self) -> bool {
        self.fields.batch.as_ref().is_some_and(|batch| batch.items == fields::ROOT)
    }

    /// Has `judge` judge each decision request in `body`. Returns the splices that carry out its plans.
    pub fn read<'p>(
        &self,
        format: Format,
        body: &[u8],
        envelope: Envelope<'_>,
        rules: &Rules,
        judge: &mut impl ItemJudge<'p>,
    ) -> Result<Splices, Uninspected> {
        // The scan fills it in place, because it is large to move.
        let mut scanned = Scanned::new(self.fields.body());
        match format {
            Format::Json => json::scan(self, body, rules, &mut scanned)?,
            Format::Protobuf => protobuf::scan(self, body, rules, &mut scanned)?,
        }
        let Scanned { root, items, frames, is_too_long: false } = &mut scanned else {
            return Err(Uninspected::TooManyItems);
        };
        let (batch, requests) = match &self.fields.batch {
            None => (None, std::slice::from_mut(root)),
            Some(batch) => match root.found[batch.items] {
                Found::Items { count } if count > self.bounds.items => {
                    return Err(Uninspected::TooManyItems);
                }
                Found::Items { count: 1.. } => (Some(&*root), &mut items[..]),
                _ => return Err(Uninspected::NoItems),
            },
        };
        let (mut splices, mut room) = (Splices::new(), self.bounds.growth);
        for findings in requests {
            if !findings.is_object() {
                judge.skip_item();
                continue;
            }
            let count = findings.rows(&self.fields.variant);
            if count > self.bounds.items {
                return Err(Uninspected::TooManyItems);
            }
            let mut judge_row = |index| {
                let row = Row { index, count };
                let variant = findings.name(&self.fields.variant, batch, envelope, row);
                let state = self.state(findings, variant.as_deref(), rules, row);
                let name = |field| findings.name(field, batch, envelope, row);
                let defaults = self.fields.defaults.iter().enumerate();
                let unset = defaults.filter(|(_, path)| findings.has_room_at(path));
                let facts = Facts {
                    variant,
                    segment: name(&self.fields.segment),
                    request_id: name(&self.fields.request_id),
                    given: state.given,
                    candidates: state.candidates,
                    has_posteriors_field: !findings.copies.is_empty(),
                    can_fill: state.can_fill,
                    has_other_spelling: state.has_other_spelling,
                    may_hold_zeros: self.form.may_hold_zeros,
                    unset: unset.map(|(field, _)| field).collect(),
                };
                let (plan, defaults) = judge.judge_item(facts, &|| name(&self.fields.caller));
                (plan, defaults, state.target)
            };
            let (mut plan, mut defaults, target) = judge_row(0);
            for index in 1..count {
                let (row_plan, row_defaults, _) = judge_row(index);
                plan = plan.with_row(row_plan, index);
                if row_defaults != defaults {
                    defaults = Defaults::default();
                }
            }
            if count > 1 {
                judge.rows_joined(count, &plan, defaults);
            }
            if !matches!(plan, Plan::Keep) || !defaults.is_empty() {
                let (request, into) = ((&*findings, &target), (&mut splices, &mut *frames));
                let added = self.edit((format, body), request, (&plan, defaults), into, room);
                room -= added.ok_or(Uninspected::TooLarge)?;
            }
        }
        frames.mend_lengths(&mut splices);
        Ok(splices)
    }

    /// Has the values of one entry checked. An action that the route does not know has no checks.
    fn assess(
        &self,
        action: Option<usize>,
        readings: &Readings,
        rules: &Rules,
        entries: &mut Entries,
    ) {
        if let Some((values, action)) = self.values.as_ref().zip(action) {
            let assessment = rules.checks.assess(action, |node| values.reading(node, readings));
            entries.add_assessment(assessment, !matches!(self.form.shape, Shape::Map));
        }
    }

    fn unread(&self) -> Readings {
        self.values.as_ref().map(Values::unread).unwrap_or_default()
    }

    /// Where the actions that the route does not list get indices, if they do.
    fn unlisted<'f>(&self, findings: &'f mut Findings<'_>) -> Option<&'f mut Unlisted> {
        self.form.candidates.as_ref().map(|_| &mut **findings.unlisted.get_or_insert_default())
    }

    /// How many of a column's values are kept for the checks.
    fn column_room(&self) -> usize {
        let in_a_row = self.bounds.items.max(MAX_ACTIONS);
        match (&self.values, &self.form.shape) {
            (None, _) => 0,
            (Some(_), Shape::Tensors(..)) => in_a_row.saturating_mul(self.bounds.items),
            (Some(_), _) => in_a_row,
        }
    }
}

/// What is left of a folded, dotted path below `key`; nothing is left if the path ends there.
pub fn below<'p>(path: &'p str, key: &str) -> Option<&'p str> {
    match path.strip_prefix(&fold(key))? {
        "" => Some(""),
        rest => rest.strip_prefix('.'),
    }
}
