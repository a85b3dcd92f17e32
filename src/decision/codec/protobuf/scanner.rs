//! One pass over a message that builds no tree and notes where things are.
//!
//! It reads the wire as protobuf's own parsers do: the last scalar wins, messages merge, repeated
//! fields concatenate, the last member of a `oneof` wins, and an unknown field is skipped. So is a
//! known one of the wrong wire type. A message that no path leads into is not looked at.

use std::borrow::Cow;
use std::ops::Range;

use compact_str::CompactString;

use super::values;
use crate::decision::codec::findings::{
    Candidate, Container, Findings, Found, InlineItem, Limits, Scanned,
};
use crate::decision::codec::naming::Naming;
use crate::decision::codec::shape::{Shape, StateKey};
use crate::decision::codec::spec::Spec;
use crate::decision::codec::splices::{FrameId, Frames, Site};
use crate::decision::codec::tree::{NodeId, ROOT, Role, Scope};
use crate::decision::codec::values::{ENTRY, Readings};
use crate::decision::codec::wire::{Invalid, WireRecord};
use crate::decision::policy::{Given, Rules, Uninspected};

pub fn scan<'c>(
    spec: &'c Spec,
    body: &[u8],
    rules: &Rules,
    scanned: &mut Scanned<'c>,
) -> Result<(), Uninspected> {
    let Scanned { root, items, frames, limits } = scanned;
    let mut scanner = Scanner { spec, body, rules, items, frames, limits };
    scanner.message(root, ROOT, 0..body.len(), None).or(Err(Uninspected::InvalidProtobuf))
}

struct Scanner<'c, 'b> {
    spec: &'c Spec,
    body: &'b [u8],
    rules: &'b Rules,
    items: &'b mut Vec<Findings<'c>>,
    frames: &'b mut Frames,
    limits: &'b mut Limits,
}

/// A record whose field the route knows.
#[derive(Clone, Copy)]
struct Field<'r> {
    node: NodeId,
    record: &'r WireRecord,
    /// The message that it is in.
    parent: Option<FrameId>,
}

impl Field<'_> {
    fn site(self) -> Site {
        Site { range: self.record.whole.clone(), frame: self.parent }
    }
}

/// The action that a message names, unless it leaves that to the default.
#[derive(Default)]
struct ActionName {
    name: Option<CompactString>,
    written: Range<usize>,
}

impl ActionName {
    /// Takes in one field of the message.
    fn read(&mut self, record: &WireRecord, naming: &Naming, body: &[u8]) -> Result<(), Invalid> {
        let (key, oneof_siblings) = naming.wire.as_ref().expect("the route has a schema");
        if let Some(scalar) = key.scalar
            && record.is(key)
        {
            *self = Self { name: Some(record.name(scalar, body)?), written: record.value() };
        } else if oneof_siblings.iter().any(|sibling| record.is(sibling)) {
            *self = Self::default();
        }
        Ok(())
    }

    fn meant<'n>(&'n self, naming: &'n Naming) -> Option<Cow<'n, str>> {
        naming.meant(self.name.as_deref())
    }
}

impl<'c> Scanner<'c, '_> {
    /// Merges one occurrence of `node`'s message into `findings`. Recursion is only as deep as the
    /// config's longest path.
    fn message(
        &mut self,
        findings: &mut Findings<'c>,
        node: NodeId,
        mut content: Range<usize>,
        frame: Option<FrameId>,
    ) -> Result<(), Invalid> {
        let tree = findings.tree();
        findings.set(node, Found::Object(container(&content, frame)));
        while !content.is_empty() {
            let record = WireRecord::read(self.body, &mut content)?;
            let mut children = tree[node].children.iter().map(|&(_, child)| child);
            let Some(child) =
                children.find(|&child| tree[child].wire.is_some_and(|field| record.is(&field)))
            else {
                continue;
            };
            let field = Field { node: child, record: &record, parent: frame };
            if let Some(named) = tree[child].dropped_as {
                self.note_droppable(findings, field, named);
            }
            for &sibling in &tree[child].oneof_siblings {
                findings.forget(sibling);
            }
            self.field(findings, field)?;
        }
        Ok(())
    }

    fn note_droppable(&mut self, findings: &mut Findings<'c>, field: Field<'_>, named: usize) {
        if findings.tree()[field.node]
            .oneof_siblings
            .iter()
            .any(|&sibling| findings.is_set(sibling))
        {
            findings.note_undroppable(named);
        }
        if self.limits.admit_edit_sites(1, self.spec) {
            findings.note_droppable(named, field.site());
        }
    }

    fn field(&mut self, findings: &mut Findings<'c>, field: Field<'_>) -> Result<(), Invalid> {
        let described = &findings.tree()[field.node];
        match described.role {
            Role::Presence | Role::Inputs => findings.set(field.node, Found::Other),
            Role::Plain => {
                if let Some(scalar) = described.wire.and_then(|wire| wire.scalar) {
                    findings.set(field.node, Found::Name(field.record.name(scalar, self.body)?));
                } else if let Some(scope) = &described.each {
                    self.each_item(findings, field, scope)?;
                } else {
                    let frame = self.enter(field);
                    self.message(findings, field.node, field.record.content.clone(), frame)?;
                }
            }
            Role::Posteriors => match &self.spec.form.shape {
                Shape::Inline(keys) => self.inline_item(findings, field, keys)?,
                _ => self.entry(findings, field)?,
            },
            Role::Column(index) => self.column(findings, field, index)?,
            Role::Candidates => self.candidates(findings, field)?,
            Role::Items => self.batch_item(findings, field)?,
        }
        Ok(())
    }

    /// Notes a message that an edit may change, so that its length can be mended.
    fn enter(&mut self, field: Field<'_>) -> Option<FrameId> {
        Some(self.frames.enter(
            field.record.prefix.clone(),
            field.record.content.len(),
            field.parent,
        ))
    }

    /// Adds one item of a repeated message that a `*` leads into.
    fn each_item(
        &mut self,
        findings: &mut Findings<'c>,
        field: Field<'_>,
        scope: &Scope,
    ) -> Result<(), Invalid> {
        let mut states = match findings.take(field.node) {
            Found::Each(earlier) => earlier,
            _ => Box::default(),
        };
        let frame = self.enter(field);
        self.message(findings, scope.root, field.record.content.clone(), frame)?;
        findings.finish_item(scope, &mut states, self.spec, self.limits);
        findings.set(field.node, Found::Each(states));
        Ok(())
    }

    fn batch_item(&mut self, findings: &mut Findings<'c>, field: Field<'_>) -> Result<(), Invalid> {
        let earlier = match findings.found(field.node) {
            Found::Items { count } => *count,
            _ => 0,
        };
        findings.set(field.node, Found::Items { count: earlier + 1 });
        // A member of a `oneof` may have displaced the earlier items.
        self.items.truncate(earlier);
        if earlier < self.spec.bounds.items {
            let frame = self.enter(field);
            let mut item = Findings::new(&self.spec.keys.request);
            self.message(&mut item, ROOT, field.record.content.clone(), frame)?;
            self.items.push(item);
        }
        Ok(())
    }

    /// Reads the action's name and the checked values of an entry or an inline item, and shows each
    /// of its records to `visit`.
    fn read_entry(
        &self,
        field: Field<'_>,
        readings: &mut Readings,
        mut visit: impl FnMut(WireRecord),
    ) -> Result<ActionName, Invalid> {
        let mut action_name = ActionName::default();
        let mut content = field.record.content.clone();
        while !content.is_empty() {
            let record = WireRecord::read(self.body, &mut content)?;
            action_name.read(&record, &self.spec.form.naming, self.body)?;
            if let Some(values) = &self.spec.values {
                values::read(&record, self.body, values, ENTRY, readings);
            }
            visit(record);
        }
        Ok(action_name)
    }

    /// Adds one entry of a map or a list. On the wire both are messages that name their actions.
    fn entry(&self, findings: &mut Findings<'_>, field: Field<'_>) -> Result<(), Invalid> {
        let spec = self.spec;
        let mut given = match findings.take(field.node) {
            Found::Posteriors(earlier, _) => earlier,
            _ => Given::Entries(Box::default()),
        };
        let mut readings = spec.no_readings();
        let action_name = self.read_entry(field, &mut readings, |_| {})?;
        match (action_name.meant(&spec.form.naming), &mut given) {
            (Some(name), Given::Entries(entries)) => {
                let action =
                    entries.add(&name, &self.rules.actions, findings.unlisted_for(&spec.form));
                spec.assess(action, &readings, self.rules, entries);
            }
            _ => given = Given::Malformed,
        }
        let end = field.record.whole.end;
        findings.set(
            field.node,
            Found::Posteriors(given, Site { range: end..end, frame: field.parent }),
        );
        findings.note_posteriors_record(field.site());
        Ok(())
    }

    /// Adds one item of `inline`, which has the prior's fields or has none of them.
    fn inline_item(
        &mut self,
        findings: &mut Findings<'_>,
        field: Field<'_>,
        keys: &[StateKey],
    ) -> Result<(), Invalid> {
        let spec = self.spec;
        let mut items = match findings.take(field.node) {
            Found::Inline(earlier) => earlier,
            _ => Box::default(),
        };
        if !self.limits.admit_candidate(items.actions.len(), spec) {
            return Ok(());
        }
        let frame = self.enter(field);
        let mut readings = spec.no_readings();
        let mut present = 0_u64;
        let action_name = self.read_entry(field, &mut readings, |record| {
            if let Some(index) =
                keys.iter().position(|key| key.wire.is_some_and(|wire| record.is(&wire)))
            {
                present |= 1 << index;
                findings.note_posteriors_record(Site { range: record.whole, frame });
            }
        })?;
        let name = action_name.meant(&spec.form.naming);
        let container = container(&field.record.content, frame);
        items.add(
            InlineItem {
                name: name.as_deref(),
                present,
                readings: &readings,
                container,
                nulls: Vec::new(),
            },
            spec,
            self.rules,
        );
        findings.set(field.node, Found::Inline(items));
        Ok(())
    }

    /// Adds the numbers of one record to the column of this index.
    fn column(
        &self,
        findings: &mut Findings<'_>,
        field: Field<'_>,
        index: usize,
    ) -> Result<(), Invalid> {
        let mut column = match findings.take(field.node) {
            Found::Column(earlier) => earlier,
            _ => Box::default(),
        };
        let key = &self.spec.form.shape.keys()[index];
        let (Some(wire), Some(leaf)) = (&key.wire, &key.leaf) else {
            unreachable!("a column is repeated numbers")
        };
        field.record.each_element(wire, self.body, |number| {
            column.push(values::scalar(leaf, number.bits, &[]), self.spec.column_room());
            Ok(())
        })?;
        findings.note_posteriors_record(field.site());
        // A record with no numbers is none to a parser, and `fill` adds one behind it.
        if column.length > 0 {
            findings.set(field.node, Found::Column(column));
        }
        Ok(())
    }

    /// Adds the candidates of one record: names, or a message that has one.
    fn candidates(&mut self, findings: &mut Findings<'_>, field: Field<'_>) -> Result<(), Invalid> {
        let naming = self.spec.form.candidates.as_ref().expect("the route has candidates");
        let wire = findings.tree()[field.node].wire.expect("the route has a schema");
        let mut found = match findings.take(field.node) {
            Found::Nothing => Found::Candidates(Vec::new()),
            earlier => earlier,
        };
        field.record.each_element(&wire, self.body, |element| {
            let mut action_name = ActionName::default();
            if wire.scalar.is_some() {
                action_name.read(element, naming, self.body)?;
            } else {
                let mut content = element.content.clone();
                while !content.is_empty() {
                    action_name.read(
                        &WireRecord::read(self.body, &mut content)?,
                        naming,
                        self.body,
                    )?;
                }
            }
            if let Found::Candidates(all) = &mut found
                && self.limits.admit_candidate(all.len(), self.spec)
            {
                match action_name.meant(naming) {
                    Some(name) => {
                        let action = findings.unlisted_mut().index_of(&name, &self.rules.actions);
                        all.push(Candidate { action, name: action_name.written.clone() });
                    }
                    None => found = Found::Other,
                }
            }
            Ok(())
        })?;
        findings.set(field.node, found);
        Ok(())
    }
}

/// The message that has this content.
fn container(content: &Range<usize>, frame: Option<FrameId>) -> Container {
    Container {
        tail: Site { range: content.end..content.end, frame },
        is_empty: content.is_empty(),
    }
}
