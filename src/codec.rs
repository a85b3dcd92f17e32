//! Reads facts out of a body, and turns the policy's plan into splices of that body.
//!
//! A codec makes one pass over the bytes and builds no tree of them. Every byte outside a splice is
//! passed on as it came. JSON and protobuf differ only in that pass, and in how they write an edit.

mod fields;
mod findings;
pub mod json;
mod layout;
pub mod protobuf;
mod values;

use std::ops::Range;

use compact_str::CompactString;
use smallvec::SmallVec;

pub use layout::{EnumNames, Field, Layout, Location, Shape, Step};
pub use values::{Leaf, Values, time};

use crate::policy::{Entries, Facts, Given, Plan, Rules, Uninspected};
use fields::Fields;
use findings::{Findings, Found, Scanned};
use protobuf::WireField;
use values::Readings;

/// Gives the value of a field that the request carries outside its body, by its index.
pub type Envelope<'e> = &'e dyn Fn(usize) -> Option<CompactString>;

/// Looks up who sent a decision request. Few requests need that.
pub type CallerLookup<'l> = &'l dyn Fn() -> Option<CompactString>;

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

/// What `fill` writes for one action, in each format. It is empty where nothing fills.
#[derive(Debug, Default)]
pub struct Entry {
    pub json: String,
    pub protobuf: Vec<u8>,
}

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub items: usize,
    /// The bytes that the edits of one body may add.
    pub growth: usize,
}

#[derive(Debug)]
pub struct Codec {
    fields: Fields,
    shape: Shape,
    /// With a schema: the field that names an entry's action, and the rest of its `oneof`.
    action_field: Option<(WireField, Vec<WireField>)>,
    /// By the index of the action.
    entries: Vec<Entry>,
    /// Absent while no value is checked.
    values: Option<Values>,
    bounds: Bounds,
}

impl Codec {
    pub fn new(
        layout: &Layout,
        shape: Shape,
        entries: Vec<Entry>,
        values: Option<Values>,
        bounds: Bounds,
    ) -> Self {
        let rivals = shape.action.rivals().iter().map(WireField::of).collect();
        let action_field = shape.action.field.as_ref().map(|key| (WireField::of(key), rivals));
        Self { fields: Fields::new(layout), shape, action_field, entries, values, bounds }
    }

    pub fn is_batch(&self) -> bool {
        self.fields.batch.is_some()
    }

    /// Whether the body is itself the array of a batch.
    pub fn reads_an_array(&self) -> bool {
        self.fields.batch.as_ref().is_some_and(|batch| batch.items == fields::ROOT)
    }

    /// Gives `judge` the facts of each decision request in `body`, or `None` for an item that is no
    /// object. Returns the splices that carry out its plans.
    pub fn read<'p>(
        &self,
        format: Format,
        body: &[u8],
        envelope: Envelope<'_>,
        rules: &Rules,
        mut judge: impl FnMut(Option<(Facts, CallerLookup<'_>)>) -> Plan<'p>,
    ) -> Result<Splices, Uninspected> {
        // The scan fills it in place, because it is large to move.
        let mut scanned = Scanned::new(self.fields.body());
        match format {
            Format::Json => json::scan(self, body, rules, &mut scanned)?,
            Format::Protobuf => protobuf::scan(self, body, rules, &mut scanned)?,
        }
        let Scanned { root, items, frames } = &mut scanned;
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
        let (mut splices, mut growth) = (Splices::new(), 0);
        for findings in requests {
            if !findings.is_object() {
                judge(None);
                continue;
            }
            let (given, target) = findings.take_posteriors(&self.fields);
            let caller = || findings.name(&self.fields.caller, batch, envelope);
            match judge(Some((self.facts(findings, batch, envelope, given), &caller))) {
                Plan::Keep => {}
                Plan::Strip => {
                    for copy in findings.copies.drain(..) {
                        frames.resize(copy.frame, 0, copy.range.len());
                        splices.push(Splice { remove: copy.range, insert: Vec::new() });
                    }
                }
                Plan::Fill(missing) => {
                    let entries = missing.iter().map(|&action| &self.entries[action]);
                    let splice = match format {
                        Format::Json => json::fill(findings, &target, &self.shape, entries),
                        Format::Protobuf => protobuf::fill(findings, &target, entries, frames),
                    };
                    growth += splice.insert.len();
                    if growth > self.bounds.growth {
                        return Err(Uninspected::TooLarge);
                    }
                    splices.push(splice);
                }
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
            entries.add_assessment(assessment, self.shape.is_list);
        }
    }

    fn unread(&self) -> Readings {
        self.values.as_ref().map(Values::unread).unwrap_or_default()
    }

    /// `batch` is what the body has outside its items.
    fn facts(
        &self,
        findings: &Findings<'_>,
        batch: Option<&Findings<'_>>,
        envelope: Envelope<'_>,
        given: Given,
    ) -> Facts {
        let name = |field| findings.name(field, batch, envelope);
        Facts {
            variant: name(&self.fields.variant),
            segment: name(&self.fields.segment),
            request_id: name(&self.fields.request_id),
            given,
            has_posteriors_field: !findings.copies.is_empty(),
        }
    }
}

/// A path without case and separators, so that `policy_variant` and `policyVariant` are one field.
pub fn fold(path: &str) -> String {
    path.chars().filter(|c| !matches!(c, '_' | '-')).map(|c| c.to_ascii_lowercase()).collect()
}

/// What is left of a folded, dotted path below `key`; nothing is left if the path ends there.
pub fn below<'p>(path: &'p str, key: &str) -> Option<&'p str> {
    match path.strip_prefix(&fold(key))? {
        "" => Some(""),
        rest => rest.strip_prefix('.'),
    }
}
