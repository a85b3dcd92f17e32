//! One pass over a message that builds no tree and notes where things are.
//!
//! It reads the wire as protobuf's own parsers do: the last scalar wins, messages merge, repeated
//! fields concatenate, the last member of a `oneof` wins, and an unknown field is skipped. So is a
//! known one of the wrong wire type. A message that no path leads into is not looked at.

use std::ops::Range;

use compact_str::CompactString;

use super::wire::{Invalid, Record};
use super::{FrameId, Frames, values};
use crate::codec::Codec;
use crate::codec::fields::{NodeId, ROOT, Role};
use crate::codec::findings::{Findings, Found, Scanned, Site};
use crate::codec::values::{ENTRY, Readings};
use crate::policy::{Entries, Given, Rules, Uninspected};

pub(in crate::codec) fn scan<'c>(
    codec: &'c Codec,
    body: &[u8],
    rules: &Rules,
    Scanned { root, items, frames }: &mut Scanned<'c>,
) -> Result<(), Uninspected> {
    let mut scanner = Scanner { codec, body, rules, items, frames };
    scanner.message(root, ROOT, 0..body.len(), None).or(Err(Uninspected::InvalidProtobuf))
}

struct Scanner<'c, 'b> {
    codec: &'c Codec,
    body: &'b [u8],
    rules: &'b Rules,
    items: &'b mut Vec<Findings<'c>>,
    frames: &'b mut Frames,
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
        let tree = findings.tree;
        let tail = Site { range: content.end..content.end, frame };
        findings.found[node] = Found::Object { tail, empty: content.is_empty() };
        while !content.is_empty() {
            let record = Record::read(self.body, &mut content)?;
            let mut children = tree[node].children.iter().map(|&(_, child)| child);
            let is_it = |&child: &NodeId| tree[child].wire.is_some_and(|field| record.is(&field));
            if let Some(child) = children.find(is_it) {
                tree[child].rivals.iter().for_each(|&rival| findings.forget(rival));
                self.field(findings, child, &record, frame)?;
            }
        }
        Ok(())
    }

    fn field(
        &mut self,
        findings: &mut Findings<'c>,
        node: NodeId,
        record: &Record,
        frame: Option<FrameId>,
    ) -> Result<(), Invalid> {
        let (content, described) = (record.content.clone(), &findings.tree[node]);
        let mut enter = || Some(self.frames.enter(record.prefix.clone(), content.len(), frame));
        match (described.role, described.wire.and_then(|field| field.scalar)) {
            (Role::Rival, _) => findings.found[node] = Found::Other,
            (Role::Plain, Some(scalar)) => {
                findings.found[node] = Found::Name(record.name(scalar, self.body)?);
            }
            (Role::Plain, None) => {
                let frame = enter();
                self.message(findings, node, content, frame)?;
            }
            (Role::Posteriors, _) => self.entry(findings, node, record, frame)?,
            (Role::Items, _) => {
                let earlier = match findings.found[node] {
                    Found::Items { count } => count,
                    _ => 0,
                };
                findings.found[node] = Found::Items { count: earlier + 1 };
                self.items.truncate(earlier);
                if earlier < self.codec.bounds.items {
                    let (frame, mut item) = (enter(), Findings::new(&self.codec.fields.request));
                    self.message(&mut item, ROOT, content, frame)?;
                    self.items.push(item);
                }
            }
        }
        Ok(())
    }

    /// Adds one entry of the posteriors.
    fn entry(
        &self,
        findings: &mut Findings<'c>,
        node: NodeId,
        record: &Record,
        frame: Option<FrameId>,
    ) -> Result<(), Invalid> {
        let mut entries = match std::mem::replace(&mut findings.found[node], Found::Nothing) {
            Found::Posteriors(Given::Entries(earlier), _) => earlier,
            _ => Entries::default(),
        };
        let mut readings = self.codec.unread();
        let action = self.read_entry(record.content.clone(), &mut readings)?;
        let action = self.codec.shape.meant(action.as_deref());
        let action = action.and_then(|action| entries.add(action, &self.rules.actions));
        self.codec.assess(action, &readings, self.rules, &mut entries);
        let behind = Site { range: record.whole.end..record.whole.end, frame };
        findings.found[node] = Found::Posteriors(Given::Entries(entries), behind);
        match findings.copies.last_mut() {
            Some(last) if last.frame == frame && last.range.end == record.whole.start => {
                last.range.end = record.whole.end;
            }
            _ => findings.copies.push(Site { range: record.whole.clone(), frame }),
        }
        Ok(())
    }

    /// Gives the action that an entry names, unless it leaves that to the default.
    fn read_entry(
        &self,
        mut entry: Range<usize>,
        readings: &mut Readings,
    ) -> Result<Option<CompactString>, Invalid> {
        let (key, rivals) = self.codec.action_field.as_ref().expect("the route has a schema");
        let mut action = None;
        while !entry.is_empty() {
            let record = Record::read(self.body, &mut entry)?;
            match key.scalar {
                Some(scalar) if record.is(key) => action = Some(record.name(scalar, self.body)?),
                _ if rivals.iter().any(|rival| record.is(rival)) => action = None,
                _ => {}
            }
            if let Some(values) = &self.codec.values {
                values::read(&record, self.body, values, ENTRY, readings);
            }
        }
        Ok(action)
    }
}
