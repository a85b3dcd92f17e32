//! Posteriors as one array for each key of the prior, in the order of the actions.

use jiter::{JiterError, Peek};

use super::scan::Scanner;
use super::values;
use crate::codec::edits::{Content, Edits, Fill, Member};
use crate::codec::findings::{Column, Found};
use crate::policy::Reading;

impl Scanner<'_, '_> {
    pub(super) fn column(&mut self, index: usize, peek: Peek) -> Result<Found, JiterError> {
        let (start, mut column) = (self.position(), Box::<Column>::default());
        match peek {
            Peek::Null => self.json.known_null()?,
            Peek::Array => {
                let mut next = self.json.known_array()?;
                while let Some(peek) = next {
                    self.element(index, peek, &mut column)?;
                    next = self.json.array_step()?;
                }
            }
            _ => return self.skip().map(|()| Found::Other),
        }
        column.value = start..self.position();
        Ok(Found::Column(column))
    }

    /// Adds the next value to the column of this index.
    pub(super) fn element(
        &mut self,
        index: usize,
        peek: Peek,
        column: &mut Column,
    ) -> Result<(), JiterError> {
        let (room, leaf) =
            (self.codec.column_room(), self.codec.form.shape.keys()[index].leaf.as_ref());
        let reading = match peek {
            Peek::Null => self.json.known_null().map(|()| Reading::Absent)?,
            _ if column.length < room => values::scalar(&mut self.json, peek)?,
            _ => self.skip().map(|()| Reading::Other)?,
        };
        column.push(leaf.map_or(reading, |leaf| leaf.reading(reading)), room);
        Ok(())
    }
}

pub(super) fn fill<'f>(fill: &Fill<'f>, edits: &mut Edits<'f>) {
    for (index, path) in fill.codec.fields.columns.iter().enumerate() {
        match fill.findings.at_end(path) {
            Found::Column(empty) => edits.replace_text(empty.value.clone(), array(fill, index)),
            _ => edits.members.push(Member { path, content: Content::Filled(index) }),
        }
    }
}

pub(super) fn array(fill: &Fill<'_>, index: usize) -> Vec<u8> {
    let mut array = Vec::new();
    write(fill, index, &mut array);
    array
}

pub(super) fn write(fill: &Fill<'_>, index: usize, out: &mut Vec<u8>) {
    for (position, (prior, _)) in fill.priors().enumerate() {
        out.push(if position == 0 { b'[' } else { b',' });
        out.extend_from_slice(prior.parts[index].json.as_bytes());
    }
    out.push(b']');
}
