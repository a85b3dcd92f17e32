//! Turns each request's plan into splices: what it loses, what is filled in place, and the fields
//! that it gains.

use std::cmp::Reverse;

use super::fill::{Content, Fill, NewField, NewFields};
use super::findings::{Findings, Gap};
use super::format::Format;
use super::posteriors::Target;
use super::spec::Spec;
use super::splices::{Frames, Splicer, Splices};
use super::wire::put_bytes;
use super::{json, protobuf};
use crate::decision::policy::{FieldEdits, FieldSet, Plan, Uninspected};

/// One decision request of the body.
pub struct Request<'r> {
    pub findings: &'r Findings<'r>,
    pub gaps: &'r [Gap],
    pub target: &'r Target<'r>,
    pub rows: usize,
}

pub struct Editor<'e> {
    spec: &'e Spec,
    format: Format,
    body: &'e [u8],
    splicer: Splicer<'e>,
    /// The bytes that further edits may add.
    room: usize,
}

impl<'e> Editor<'e> {
    pub fn new(spec: &'e Spec, format: Format, body: &'e [u8], frames: &'e mut Frames) -> Self {
        Self { spec, format, body, splicer: Splicer::new(frames), room: spec.bounds.growth }
    }

    /// Call it for the requests in their order.
    pub fn edit(
        &mut self,
        request: &Request<'_>,
        plan: &Plan<'_>,
        fields: FieldEdits,
    ) -> Result<(), Uninspected> {
        let Self { spec, format, body, .. } = *self;
        let missing = if let Plan::Fill(missing) = plan { &missing[..] } else { &[] };
        let size = missing.iter().map(|&action| spec.priors.of(action).size(format)).sum();
        let mut new_fields = NewFields::new();
        let mut estimate = size;
        for gap in request.gaps.iter().filter(|gap| fields.set.contains(gap.field)) {
            let value = &spec.defaults[fields.table][gap.field];
            estimate += value.bytes(format).len();
            let path = &spec.keys.named[gap.field].path;
            new_fields.push(NewField {
                path,
                anchor: gap.anchor.clone(),
                content: Content::Default(value),
            });
        }
        // An edit that is plainly too large is not even written.
        if estimate > self.room.saturating_mul(2) {
            return Err(Uninspected::TooLarge);
        }

        let first_splice = self.splicer.len();
        let strips = matches!(plan, Plan::Strip);
        let mut emptied = Vec::new();
        if strips || !fields.dropped.is_empty() {
            emptied = self.remove(request.findings, strips, fields.dropped);
        }
        let fill = Fill {
            spec,
            body,
            findings: request.findings,
            target: request.target,
            missing,
            rows: request.rows,
            size,
        };
        match (plan, format) {
            (Plan::Fill(_), Format::Json) => json::fill(&fill, &mut self.splicer, &mut new_fields),
            (Plan::Fill(_), Format::Protobuf) => {
                protobuf::fill(&fill, &mut self.splicer, &mut new_fields)
            }
            (Plan::Keep | Plan::Strip, _) => {}
        }
        FieldWriter { format, fill: &fill }.add(&mut new_fields, &emptied, &mut self.splicer);

        let added = self.splicer.sort_from(first_splice);
        self.room = self.room.checked_sub(added).ok_or(Uninspected::TooLarge)?;
        Ok(())
    }

    /// Gives the ends of the JSON objects that lose all their members, in ascending order.
    fn remove(&mut self, findings: &Findings<'_>, strips: bool, dropped: FieldSet) -> Vec<usize> {
        let removed = findings.removables().iter().filter(|removable| match removable.field {
            Some(field) => dropped.contains(field),
            None => strips,
        });
        let sites = removed.map(|removable| removable.site.clone());
        match self.format {
            Format::Json => json::remove_members(self.body, sites, &mut self.splicer),
            Format::Protobuf => {
                sites.for_each(|site| self.splicer.replace(site, Vec::new()));
                Vec::new()
            }
        }
    }

    pub fn finish(self) -> Splices {
        self.splicer.finish()
    }
}

/// Writes new fields at the end of the deepest parent that the body has.
///
/// In protobuf, appending a second copy of the parent would need no lengths mended, but some
/// parsers replace a message where they should merge.
struct FieldWriter<'w> {
    format: Format,
    fill: &'w Fill<'w>,
}

impl FieldWriter<'_> {
    fn add(&self, fields: &mut [NewField<'_>], emptied: &[usize], splicer: &mut Splicer<'_>) {
        // A message and the one around it can end at one position. The inner one has to come first.
        fields.sort_unstable_by_key(|field| {
            (field.anchor.site.range.start, Reverse(field.anchor.site.frame), field.path)
        });
        for group in fields.chunk_by(|a, b| a.anchor.site == b.anchor.site) {
            let anchor = &group[0].anchor;
            let mut text = Vec::with_capacity(self.capacity_for(group));
            if anchor.is_null() {
                self.write_value(group, anchor.depth, &mut text);
            } else {
                let is_empty =
                    anchor.is_empty || emptied.binary_search(&anchor.site.range.start).is_ok();
                self.write_members(group, anchor.depth, !is_empty, &mut text);
            }
            splicer.replace(anchor.site.clone(), text);
        }
    }

    fn capacity_for(&self, fields: &[NewField<'_>]) -> usize {
        const FOR_KEYS: usize = 32;
        let has_posteriors =
            fields.iter().any(|field| matches!(field.content, Content::Filled { .. }));
        FOR_KEYS + if has_posteriors { self.fill.size } else { 0 }
    }

    /// Writes the children that the node at `depth` of these fields' paths gains. In JSON, the
    /// first needs a comma if it `follows_another`.
    fn write_members(
        &self,
        fields: &[NewField<'_>],
        depth: usize,
        mut follows_another: bool,
        out: &mut Vec<u8>,
    ) {
        for below in fields.chunk_by(|a, b| a.path[depth + 1] == b.path[depth + 1]) {
            let path = below[0].path;
            let node = &self.fill.findings.tree()[path[depth + 1]];
            match (self.format, node.wire) {
                (Format::Json, _) => {
                    if follows_another {
                        out.push(b',');
                    }
                    out.extend_from_slice(node.label.as_bytes());
                    self.write_value(below, depth + 1, out);
                }
                (Format::Protobuf, Some(field)) if path.len() > depth + 2 => {
                    let mut message = Vec::new();
                    self.write_value(below, depth + 1, &mut message);
                    put_bytes(field, &[&message], out);
                }
                // A leaf's content has its own keys.
                (Format::Protobuf, _) => self.write_value(below, depth + 1, out),
            }
            follows_another = true;
        }
    }

    /// Writes the value of the node at `depth` of these fields' paths.
    fn write_value(&self, fields: &[NewField<'_>], depth: usize, out: &mut Vec<u8>) {
        let is_leaf = fields[0].path.len() == depth + 1;
        match (fields[0].content, self.format) {
            (Content::Default(value), format) if is_leaf => {
                out.extend_from_slice(value.bytes(format))
            }
            (Content::Filled { column }, Format::Json) if is_leaf => {
                json::write(self.fill, column, out)
            }
            (Content::Filled { column }, Format::Protobuf) if is_leaf => {
                protobuf::write(self.fill, column, out)
            }
            (_, Format::Json) => {
                out.push(b'{');
                self.write_members(fields, depth, false, out);
                out.push(b'}');
            }
            (_, Format::Protobuf) => self.write_members(fields, depth, false, out),
        }
    }
}
