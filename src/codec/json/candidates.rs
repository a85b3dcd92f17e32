//! The actions that a request brings itself: an array of names, or of objects that have one.

use std::borrow::Cow;
use std::ops::Range;

use compact_str::CompactString;
use jiter::{JiterError, Peek};

use super::scan::{Scanner, name};
use crate::codec::Naming;
use crate::codec::findings::{Candidate, Findings, Found};

/// How an entry or a candidate names its action.
pub(super) enum Named {
    /// With where that is written.
    As(CompactString, Range<usize>),
    Not,
    Wrongly,
}

impl Named {
    pub(super) fn meant<'n>(&'n self, naming: &'n Naming) -> Option<Cow<'n, str>> {
        match self {
            Self::As(name, _) => naming.meant(Some(name)),
            Self::Not => naming.meant(None),
            Self::Wrongly => None,
        }
    }
}

impl Scanner<'_, '_> {
    /// Reads the next value as an action's name.
    pub(super) fn named(&mut self, naming: &Naming) -> Result<Named, JiterError> {
        let (peek, start) = (self.json.peek()?, self.position());
        let name = name(&mut self.json, peek)?.map(CompactString::from);
        let written = start..self.position();
        Ok(match name {
            Some(name) => Named::As(name, written),
            None if peek == Peek::Null => Named::Not,
            // To ProtoJSON, 10.0 is an integer too.
            None if peek.is_num() && naming.names.is_numeric() => {
                Named::As(CompactString::from_utf8_lossy(&self.body[written.clone()]), written)
            }
            None => Named::Wrongly,
        })
    }

    pub(super) fn candidates(
        &mut self,
        findings: &mut Findings<'_>,
        peek: Peek,
    ) -> Result<Found, JiterError> {
        if peek != Peek::Array {
            self.skip()?;
            return Ok(if peek == Peek::Null {
                Found::Candidates(Vec::new())
            } else {
                Found::Other
            });
        }
        let mut found = Found::Candidates(Vec::new());
        let mut next = self.json.known_array()?;
        while let Some(peek) = next {
            self.candidate(findings, peek, &mut found)?;
            next = self.json.array_step()?;
        }
        Ok(found)
    }

    /// Adds the next value to `found`, or makes that `Other` if it names no action.
    pub(super) fn candidate(
        &mut self,
        findings: &mut Findings<'_>,
        peek: Peek,
        found: &mut Found,
    ) -> Result<(), JiterError> {
        let naming = self.codec.form.candidates.as_ref().expect("the route has candidates");
        let named = match peek {
            Peek::Object => self.name_inside(naming)?,
            Peek::Null => self.skip().map(|()| Named::Wrongly)?,
            _ => self.named(naming)?,
        };
        match (named.meant(naming), &mut *found) {
            (_, Found::Candidates(all)) if all.len() == self.codec.bounds.items => {
                *self.is_too_long = true
            }
            (Some(name), Found::Candidates(all)) => {
                let action =
                    findings.unlisted.get_or_insert_default().index_of(&name, &self.rules.actions);
                let name = if let Named::As(_, written) = &named { written.clone() } else { 0..0 };
                all.push(Candidate { action, name });
            }
            _ => *found = Found::Other,
        }
        Ok(())
    }

    fn name_inside(&mut self, naming: &Naming) -> Result<Named, JiterError> {
        let mut named = Named::Not;
        let mut key = self.json.known_object()?;
        while let Some(text) = key {
            match naming.is_key(text) {
                true => named = self.named(naming)?,
                false => self.skip()?,
            }
            key = self.json.next_key()?;
        }
        Ok(named)
    }
}
