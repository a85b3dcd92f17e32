//! Turns one request's plan into splices: its shape's writer, and the fields that it gains.

use smallvec::SmallVec;

use super::edits::{Content, Edits, Fill, Member};
use super::findings::{Findings, Found};
use super::frames::Frames;
use super::state::Target;
use super::{Codec, Format, Splices, json, protobuf};
use crate::policy::{Defaults, Plan};

impl Codec {
    /// Adds one request's splices. Gives the bytes that they add, or nothing if that is past `room`.
    pub(super) fn edit(
        &self,
        (format, body): (Format, &[u8]),
        (findings, target): (&Findings<'_>, &Target<'_>),
        (plan, defaults): (&Plan<'_>, Defaults),
        (splices, frames): (&mut Splices, &mut Frames),
        room: usize,
    ) -> Option<usize> {
        let missing = if let Plan::Fill(missing) = plan { &missing[..] } else { &[] };
        let size = missing.iter().map(|&action| self.priors.of(action).size(format)).sum();
        if size > room.saturating_mul(2) {
            return None;
        }
        let rows = findings.rows(&self.fields.variant);
        let fill = Fill { codec: self, body, findings, target, missing, rows, size };
        let first = splices.len();
        let mut edits = Edits { splices, frames, members: SmallVec::new() };
        match (plan, format) {
            (Plan::Keep, _) => {}
            (Plan::Strip, _) => {
                findings.copies.iter().for_each(|it| edits.replace(it.clone(), Vec::new()))
            }
            (Plan::Fill(_), Format::Json) => json::fill(&fill, &mut edits),
            (Plan::Fill(_), Format::Protobuf) => protobuf::fill(&fill, &mut edits),
        }
        for field in defaults.fields.iter() {
            let content = Content::Ready(&self.defaults[defaults.table][field]);
            edits.members.push(Member { path: &self.fields.defaults[field], content });
        }
        if !edits.members.is_empty() {
            let mut members = std::mem::take(&mut edits.members);
            members.sort_unstable_by_key(|member| member.path);
            let is_stripped = matches!(plan, Plan::Strip);
            Placer { format, fill: &fill, is_stripped }.place(&members, 0, &mut edits);
        }
        // Of two at one position, the one in the deeper message was made first, and stays first.
        let own = &mut edits.splices[first..];
        own.sort_by_key(|splice| (splice.remove.start, splice.remove.end));
        Some(own.iter().map(|splice| splice.insert.len()).sum()).filter(|&added| added <= room)
    }
}

/// Puts new fields at the end of the deepest parent that the body has.
///
/// In protobuf, appending a second copy of the parent would need no lengths mended, but some
/// parsers replace a message where they should merge.
struct Placer<'p> {
    format: Format,
    fill: &'p Fill<'p>,
    is_stripped: bool,
}

impl Placer<'_> {
    /// The paths of `members` are alike up to `depth`, and the body has that much of them.
    fn place(&self, members: &[Member<'_>], depth: usize, edits: &mut Edits<'_>) {
        let found = &self.fill.findings.found;
        let mut insert = Vec::new();
        let parent = match &found[members[0].path[depth]] {
            Found::Object(parent) => parent,
            Found::Null(null) => {
                self.write_value(members, depth, &mut insert);
                return edits.replace_text(null.clone(), insert);
            }
            _ => unreachable!("a field under any other parent is malformed, not absent"),
        };
        let has_members = if self.is_stripped { parent.has_kept } else { !parent.is_empty };
        for below in by_child(members, depth) {
            if let Found::Nothing = found[below[0].path[depth + 1]] {
                let follows = has_members || !insert.is_empty();
                if insert.is_empty() {
                    insert = Vec::with_capacity(self.fill.size + 32);
                }
                self.write_member(below, depth + 1, follows, &mut insert);
            } else {
                self.place(below, depth + 1, edits);
            }
        }
        if !insert.is_empty() {
            edits.replace(parent.tail.clone(), insert);
        }
    }

    /// The field at `depth` with its key. In JSON, one that `follows` another needs a comma.
    fn write_member(&self, members: &[Member<'_>], depth: usize, follows: bool, out: &mut Vec<u8>) {
        let node = &self.fill.findings.tree[members[0].path[depth]];
        match (self.format, node.wire) {
            (Format::Protobuf, Some(field)) if members[0].path.len() > depth + 1 => {
                let mut message = Vec::new();
                self.write_value(members, depth, &mut message);
                protobuf::put_bytes(field, &[&message], out);
            }
            // A leaf's content has its own keys.
            (Format::Protobuf, _) => self.write_value(members, depth, out),
            (Format::Json, _) => {
                out.extend(follows.then_some(b','));
                out.extend_from_slice(node.label.as_bytes());
                self.write_value(members, depth, out);
            }
        }
    }

    fn write_value(&self, members: &[Member<'_>], depth: usize, out: &mut Vec<u8>) {
        if members[0].path.len() == depth + 1 {
            return match (members[0].content, self.format) {
                (Content::Ready(value), format) => out.extend_from_slice(value.bytes(format)),
                (Content::Filled(part), Format::Json) => json::write(self.fill, part, out),
                (Content::Filled(part), Format::Protobuf) => protobuf::write(self.fill, part, out),
            };
        }
        let is_json = self.format == Format::Json;
        out.extend(is_json.then_some(b'{'));
        for (index, below) in by_child(members, depth).enumerate() {
            self.write_member(below, depth + 1, index > 0, out);
        }
        out.extend(is_json.then_some(b'}'));
    }
}

fn by_child<'s, 'm>(
    members: &'s [Member<'m>],
    depth: usize,
) -> impl Iterator<Item = &'s [Member<'m>]> {
    members.chunk_by(move |a, b| a.path[depth + 1] == b.path[depth + 1])
}
