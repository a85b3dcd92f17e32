//! Posteriors as repeated numbers for each key of the prior, in the order of the actions.

use super::scan::Scanner;
use super::values;
use super::wire::{Invalid, Record, put_bytes};
use crate::codec::edits::{Content, Edits, Fill, Member};
use crate::codec::fields::NodeId;
use crate::codec::findings::{Findings, Found, Site};
use crate::codec::frames::FrameId;

impl Scanner<'_, '_> {
    /// Adds the numbers of one record.
    pub(super) fn column(
        &self,
        findings: &mut Findings<'_>,
        node: NodeId,
        index: usize,
        record: &Record,
        frame: Option<FrameId>,
    ) -> Result<(), Invalid> {
        let mut column = match std::mem::replace(&mut findings.found[node], Found::Nothing) {
            Found::Column(earlier) => earlier,
            _ => Box::default(),
        };
        let key = &self.codec.form.shape.keys()[index];
        let (field, leaf) = key.wire.zip(key.leaf.as_ref()).expect("a column is repeated numbers");
        record.each_element(&field, self.body, |number| {
            column.push(values::scalar(leaf, number.bits, &[]), self.codec.column_room());
            Ok(())
        })?;
        findings.note_copy(Site { range: record.whole.clone(), frame });
        // A record with no numbers is none to a parser, and `fill` adds one behind it.
        if column.length > 0 {
            findings.found[node] = Found::Column(column);
        }
        Ok(())
    }
}

pub(super) fn fill<'f>(fill: &Fill<'f>, edits: &mut Edits<'f>) {
    let columns = fill.codec.fields.columns.iter().enumerate();
    edits
        .members
        .extend(columns.map(|(index, path)| Member { path, content: Content::Filled(index) }));
}

/// Every parser takes packed numbers, whatever the schema says.
pub(super) fn write(fill: &Fill<'_>, index: usize, out: &mut Vec<u8>) {
    let numbers: Vec<_> =
        fill.priors().map(|(prior, _)| &prior.parts[index].protobuf[..]).collect();
    put_bytes(
        fill.codec.form.shape.keys()[index].wire.expect("the route has a schema"),
        &numbers,
        out,
    );
}
