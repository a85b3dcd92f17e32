//! One pass over a message that builds no tree and notes where things are.
//!
//! It reads the wire as protobuf's own parsers do: the last scalar wins, messages merge, repeated
//! fields concatenate, the last member of a `oneof` wins, and an unknown field is skipped. So is a
//! known one of the wrong wire type. A message that no path leads into is not looked at.

use std::ops::Range;

use super::wire::{Invalid, Record};
use crate::codec::fields::{NodeId, ROOT, Role};
use crate::codec::findings::{Container, Findings, Found, Scanned, Site};
use crate::codec::frames::{FrameId, Frames};
use crate::codec::{Codec, Shape};
use crate::policy::{Rules, Uninspected};

pub(in crate::codec) fn scan<'c>(
    codec: &'c Codec,
    body: &[u8],
    rules: &Rules,
    Scanned { root, items, frames, is_too_long }: &mut Scanned<'c>,
) -> Result<(), Uninspected> {
    let mut scanner = Scanner { codec, body, rules, items, frames, is_too_long };
    scanner.message(root, ROOT, 0..body.len(), None).or(Err(Uninspected::InvalidProtobuf))
}

/// The file of each shape adds its reader.
pub(super) struct Scanner<'c, 'b> {
    pub(super) codec: &'c Codec,
    pub(super) body: &'b [u8],
    pub(super) rules: &'b Rules,
    pub(super) is_too_long: &'b mut bool,
    items: &'b mut Vec<Findings<'c>>,
    pub(super) frames: &'b mut Frames,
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
        findings.found[node] = Found::Object(container(&content, frame));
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
            (Role::Rival | Role::Inputs, _) => findings.found[node] = Found::Other,
            (Role::Plain, Some(scalar)) => {
                findings.found[node] = Found::Name(record.name(scalar, self.body)?);
            }
            (Role::Plain, None) => {
                let frame = enter();
                self.message(findings, node, content, frame)?;
            }
            (Role::Posteriors, _) => match &self.codec.form.shape {
                Shape::Inline(keys) => self.item(findings, node, keys, record, frame)?,
                _ => self.entry(findings, node, record, frame)?,
            },
            (Role::Column(index), _) => self.column(findings, node, index, record, frame)?,
            (Role::Candidates, _) => self.candidates(findings, node, record)?,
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
}

/// The message that has this content.
pub(super) fn container(content: &Range<usize>, frame: Option<FrameId>) -> Container {
    let (tail, is_empty) = (Site { range: content.end..content.end, frame }, content.is_empty());
    Container { tail, is_empty, has_kept: !is_empty }
}
