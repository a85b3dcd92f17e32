//! Reads facts out of a body, and turns the policy's plan into splices of that body.
//!
//! A codec makes one pass over the bytes and builds no tree of them. Every byte outside a splice is
//! passed on as it came. A body goes through four steps:
//!
//! 1. The scanner of `json` or `protobuf` walks it along the route's `tree` of keys, and notes
//!    `findings`, which are alike for both formats.
//! 2. `posteriors` works out what those findings amount to for the route's shape.
//! 3. The policy judges the resulting facts.
//! 4. The `editor` carries the plan out, with the format's writer.

mod answer;
mod editor;
mod fill;
mod findings;
mod format;
pub mod json;
mod layout;
mod naming;
mod posteriors;
pub mod protobuf;
mod scalar;
mod shape;
mod spec;
mod splices;
mod tree;
mod values;
mod wire;

use compact_str::CompactString;

#[cfg(feature = "fuzzing")]
pub use answer::check as check_answer;
pub use answer::{AnswerPath, Decision, Decisions};
pub use findings::Envelope;
pub use format::{Encoded, Format};
pub use layout::{EACH, Field, INPUTS, Layout, Location, NamedField, Step, dotted};
pub use naming::Naming;
pub use scalar::Scalar;
pub use shape::{Form, Prior, Priors, Shape, StateKey, Tensor};
pub use spec::{Bounds, Spec};
pub use splices::{Splice, Splices};
pub use values::{Leaf, Values, time};

use crate::decision::policy::{Facts, FieldEdits, FieldFacts, Given, Plan, Rules, Uninspected};
use editor::{Editor, Request};
use findings::{FieldStates, Findings, Found, NameSources, Row, Scanned};
use posteriors::{Posteriors, PosteriorsReader, Target};

/// Looks up who sent a decision request. Few requests need that.
pub type CallerLookup<'l> = &'l dyn Fn() -> Option<CompactString>;

/// Takes the decision requests of one body, in their order.
pub trait ItemJudge<'p> {
    /// Says what is to be done to one request's body.
    fn judge_item(&mut self, facts: Facts, caller: CallerLookup<'_>) -> (Plan<'p>, FieldEdits);

    /// Takes the place of that call for an item of a batch that is no object.
    fn skip_item(&mut self);

    /// The latest requests were the rows of one set of tensors. They are edited only as far as all
    /// their plans agree, which has come to this.
    fn rows_joined(&mut self, rows: usize, plan: &Plan<'p>, fields: FieldEdits);
}

#[derive(Debug)]
pub struct Codec {
    spec: Spec,
}

impl Codec {
    pub fn new(spec: Spec) -> Self {
        Self { spec }
    }

    pub fn form(&self) -> &Form {
        &self.spec.form
    }

    /// What a rule writes for one of the fields that it has a default for.
    pub fn default_value(&self, edits: FieldEdits, field: usize) -> serde_json::Value {
        self.spec.defaults[edits.table][field].json.parse().unwrap_or_default()
    }

    pub fn is_batch(&self) -> bool {
        self.spec.keys.batch.is_some()
    }

    /// Whether the body is itself the array of a batch.
    pub fn reads_an_array(&self) -> bool {
        self.spec.keys.batch.as_ref().is_some_and(|batch| batch.items == tree::ROOT)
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
        let spec = &self.spec;
        // The scan fills it in place, because it is large to move.
        let mut scanned = Scanned::new(spec.keys.body());
        match format {
            Format::Json => json::scan(spec, body, rules, &mut scanned)?,
            Format::Protobuf => protobuf::scan(spec, body, rules, &mut scanned)?,
        }
        let Scanned { root, items, frames, limits } = &mut scanned;
        if limits.are_passed() {
            return Err(Uninspected::TooManyItems);
        }
        let (batch, requests) = match &spec.keys.batch {
            None => (None, std::slice::from_mut(root)),
            Some(batch) => match root.found(batch.items) {
                &Found::Items { count } if count > spec.bounds.items => {
                    return Err(Uninspected::TooManyItems);
                }
                Found::Items { count: 1.. } => (Some(&*root), &mut items[..]),
                _ => return Err(Uninspected::NoItems),
            },
        };
        let judging = Judging { spec, rules, batch, envelope };
        let mut editor = Editor::new(spec, format, body, frames);
        for findings in requests {
            if findings.is_object() {
                judging.judge_and_edit(findings, judge, &mut editor)?;
            } else {
                judge.skip_item();
            }
        }
        Ok(editor.finish())
    }

    /// Has `judge` judge a request by its head alone. Nothing is known to be absent from its body.
    pub fn read_without_body<'p>(&self, envelope: Envelope<'_>, judge: &mut impl ItemJudge<'p>) {
        let keys = &self.spec.keys;
        let findings = Findings::new(&keys.request);
        let outer = Findings::new(keys.body());
        let sources = NameSources { batch: Some(&outer), envelope, row: Row::ONLY };
        let facts = Facts {
            variant: findings.name(&keys.variant, sources),
            segment: findings.name(&keys.segment, sources),
            request_id: findings.name(&keys.request_id, sources),
            given: Given::Absent,
            candidates: None,
            has_posteriors_field: false,
            can_fill: false,
            has_other_spelling: false,
            may_hold_zeros: false,
            fields: FieldFacts::default(),
        };
        judge.judge_item(facts, &|| findings.name(&keys.caller, sources));
    }
}

/// What all the requests of one body are judged with.
struct Judging<'a> {
    spec: &'a Spec,
    rules: &'a Rules,
    /// What a batch has outside its items.
    batch: Option<&'a Findings<'a>>,
    envelope: Envelope<'a>,
}

/// What is to be done to one request, or to one row of its tensors.
struct Judged<'p, 's> {
    plan: Plan<'p>,
    fields: FieldEdits,
    target: Target<'s>,
}

impl<'a> Judging<'a> {
    fn judge_and_edit<'p>(
        &self,
        findings: &mut Findings<'_>,
        judge: &mut impl ItemJudge<'p>,
        editor: &mut Editor<'_>,
    ) -> Result<(), Uninspected> {
        let rows = findings.rows(&self.spec.keys.variant);
        if rows > self.spec.bounds.items {
            return Err(Uninspected::TooManyItems);
        }
        let mut states = FieldStates::default();
        findings.take_field_states(&self.spec.keys, &mut states);
        let mut judged =
            self.judge_row(findings, states.facts, Row { index: 0, count: rows }, judge);
        for index in 1..rows {
            let next = self.judge_row(findings, states.facts, Row { index, count: rows }, judge);
            judged.plan = judged.plan.with_row(next.plan, index);
            if next.fields != judged.fields {
                judged.fields = FieldEdits::default();
            }
        }
        let Judged { plan, fields, target } = &judged;
        if rows > 1 {
            judge.rows_joined(rows, plan, *fields);
        }
        if matches!(plan, Plan::Keep) && fields.is_empty() {
            return Ok(());
        }
        editor.edit(&Request { findings, gaps: &states.gaps, target, rows }, plan, *fields)
    }

    fn judge_row<'p>(
        &self,
        findings: &mut Findings<'_>,
        fields: FieldFacts,
        row: Row,
        judge: &mut impl ItemJudge<'p>,
    ) -> Judged<'p, 'a> {
        let keys = &self.spec.keys;
        let sources = NameSources { batch: self.batch, envelope: self.envelope, row };
        let variant = findings.name(&keys.variant, sources);
        let reader = PosteriorsReader { spec: self.spec, rules: self.rules, row };
        let Posteriors { given, candidates, can_fill, has_other_spelling, target } =
            reader.read(findings, variant.as_deref());
        let facts = Facts {
            variant,
            segment: findings.name(&keys.segment, sources),
            request_id: findings.name(&keys.request_id, sources),
            given,
            candidates,
            has_posteriors_field: findings.has_posteriors_field(),
            can_fill,
            has_other_spelling,
            may_hold_zeros: self.spec.form.may_hold_zeros,
            fields,
        };
        let (plan, fields) = judge.judge_item(facts, &|| findings.name(&keys.caller, sources));
        Judged { plan, fields, target }
    }
}
