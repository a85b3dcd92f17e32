//! Posteriors as a map or a list. On the wire both are repeated messages that name their actions.

use prost::encoding::encode_key;

use super::candidates::Named;
use super::scan::Scanner;
use super::values;
use super::wire::{Invalid, Record, put_bytes};
use crate::codec::edits::{Content, Edits, Fill, Member};
use crate::codec::fields::NodeId;
use crate::codec::findings::{Findings, Found, Site};
use crate::codec::frames::FrameId;
use crate::codec::values::ENTRY;
use crate::policy::Given;

impl Scanner<'_, '_> {
    /// Adds one entry.
    pub(super) fn entry(
        &self,
        findings: &mut Findings<'_>,
        node: NodeId,
        record: &Record,
        frame: Option<FrameId>,
    ) -> Result<(), Invalid> {
        let mut given = match std::mem::replace(&mut findings.found[node], Found::Nothing) {
            Found::Posteriors(earlier, _) => earlier,
            _ => Given::Entries(Box::default()),
        };
        let (codec, mut named, mut readings) = (self.codec, Named::default(), self.codec.unread());
        let mut content = record.content.clone();
        while !content.is_empty() {
            let field = Record::read(self.body, &mut content)?;
            named.read(&field, &codec.form.naming, self.body)?;
            if let Some(values) = &codec.values {
                values::read(&field, self.body, values, ENTRY, &mut readings);
            }
        }
        match (named.meant(&codec.form.naming), &mut given) {
            (Some(name), Given::Entries(entries)) => {
                let action = entries.add(&name, &self.rules.actions, codec.unlisted(findings));
                codec.assess(action, &readings, self.rules, entries);
            }
            _ => given = Given::Malformed,
        }
        let behind = Site { range: record.whole.end..record.whole.end, frame };
        findings.found[node] = Found::Posteriors(given, behind);
        findings.note_copy(Site { range: record.whole.clone(), frame });
        Ok(())
    }
}

/// Puts the entries behind the last one, if there is one.
pub(super) fn fill<'f>(fill: &Fill<'f>, edits: &mut Edits<'f>) {
    let path = fill.target.path;
    let Found::Posteriors(_, behind) = fill.findings.at_end(path) else {
        return edits.members.push(Member { path, content: Content::Filled(0) });
    };
    let mut insert = Vec::with_capacity(fill.size + 32);
    write(fill, &mut insert);
    edits.replace(behind.clone(), insert);
}

pub(super) fn write(fill: &Fill<'_>, out: &mut Vec<u8>) {
    let field = fill.findings.tree[fill.target.path[fill.target.path.len() - 1]].wire;
    let (field, (key, _)) =
        field.zip(fill.codec.form.naming.wire.as_ref()).expect("the route has a schema");
    let mut tag = Vec::new();
    if !fill.target.lacking.is_empty() {
        encode_key(key.number, key.wire_type, &mut tag);
    }
    for (prior, name) in fill.priors() {
        let Some(name) = name else {
            put_bytes(field, &[&prior.named.protobuf], out);
            continue;
        };
        // A name that the candidate leaves out is left out here too.
        let tag = if name.is_empty() { &[][..] } else { &tag };
        put_bytes(field, &[tag, name, &prior.parts[0].protobuf], out);
    }
}
