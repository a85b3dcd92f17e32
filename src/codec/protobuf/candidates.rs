//! The actions that a request brings itself: repeated names, or messages that have one.

use std::borrow::Cow;
use std::ops::Range;

use compact_str::CompactString;

use super::scan::Scanner;
use super::wire::{Invalid, Record};
use crate::codec::Naming;
use crate::codec::fields::NodeId;
use crate::codec::findings::{Candidate, Findings, Found};

/// The action that a message names, with where that is written, unless it leaves it to the default.
#[derive(Default)]
pub(super) struct Named(Option<(CompactString, Range<usize>)>);

impl Named {
    /// Takes in one field of the message.
    pub(super) fn read(
        &mut self,
        record: &Record,
        naming: &Naming,
        body: &[u8],
    ) -> Result<(), Invalid> {
        let (key, rivals) = naming.wire.as_ref().expect("the route has a schema");
        match key.scalar {
            Some(scalar) if record.is(key) => {
                self.0 = Some((record.name(scalar, body)?, record.value()))
            }
            _ if rivals.iter().any(|rival| record.is(rival)) => self.0 = None,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn meant<'n>(&'n self, naming: &'n Naming) -> Option<Cow<'n, str>> {
        naming.meant(self.0.as_ref().map(|(name, _)| name.as_str()))
    }
}

impl Scanner<'_, '_> {
    /// Adds those of one record.
    pub(super) fn candidates(
        &mut self,
        findings: &mut Findings<'_>,
        node: NodeId,
        record: &Record,
    ) -> Result<(), Invalid> {
        let naming = self.codec.form.candidates.as_ref().expect("the route has candidates");
        let field = findings.tree[node].wire.expect("the route has a schema");
        let Findings { found, unlisted, .. } = findings;
        if let Found::Nothing = found[node] {
            found[node] = Found::Candidates(Vec::new());
        }
        record.each_element(&field, self.body, |element| {
            let mut named = Named::default();
            let mut content = element.content.clone();
            while field.scalar.is_none() && !content.is_empty() {
                named.read(&Record::read(self.body, &mut content)?, naming, self.body)?;
            }
            if field.scalar.is_some() {
                named.read(element, naming, self.body)?;
            }
            match (named.meant(naming), &mut found[node]) {
                (_, Found::Candidates(all)) if all.len() == self.codec.bounds.items => {
                    *self.is_too_long = true
                }
                (Some(name), Found::Candidates(all)) => {
                    let action =
                        unlisted.get_or_insert_default().index_of(&name, &self.rules.actions);
                    all.push(Candidate {
                        action,
                        name: named.0.as_ref().map_or(0..0, |it| it.1.clone()),
                    });
                }
                (_, found) => *found = Found::Other,
            }
            Ok(())
        })
    }
}
