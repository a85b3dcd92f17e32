//! What a format's writer is given to fill one request, and where it puts what it writes.

use smallvec::SmallVec;

use super::findings::{Anchor, Findings};
use super::format::Encoded;
use super::posteriors::Target;
use super::shape::Prior;
use super::spec::Spec;
use super::tree::NodeId;

pub struct Fill<'f> {
    pub spec: &'f Spec,
    pub body: &'f [u8],
    pub findings: &'f Findings<'f>,
    pub target: &'f Target<'f>,
    /// The actions that lack posteriors. With several rows, those of each row in turn.
    pub missing: &'f [usize],
    pub rows: usize,
    /// About the bytes of their priors.
    pub size: usize,
}

impl<'f> Fill<'f> {
    /// Each missing action's prior, with the caller's bytes for its name if it is a candidate.
    pub fn priors(&self) -> impl Iterator<Item = (&Prior, Option<&[u8]>)> {
        self.missing.iter().enumerate().map(|(position, &action)| {
            let name = self
                .target
                .lacking
                .get(position)
                .map(|candidate| &self.body[candidate.name.clone()]);
            (self.spec.priors.of(action), name)
        })
    }

    /// The field of the entries, or the column of this index, for a body that lacks it.
    pub fn new_field(&self, path: &'f [NodeId], column: usize) -> NewField<'f> {
        NewField { path, anchor: self.findings.anchor(path), content: Content::Filled { column } }
    }
}

/// A field that a request gains, at the end of a path whose parents it may lack too.
pub struct NewField<'f> {
    pub path: &'f [NodeId],
    pub anchor: Anchor,
    pub content: Content<'f>,
}

pub type NewFields<'f> = SmallVec<[NewField<'f>; 1]>;

#[derive(Clone, Copy)]
pub enum Content<'c> {
    /// The format's writer gives it: all the entries, or one column.
    Filled {
        column: usize,
    },
    Default(&'c Encoded),
}
