//! What a shape's writer is given, and where it puts what it writes.

use std::ops::Range;

use smallvec::SmallVec;

use super::fields::NodeId;
use super::findings::{Findings, Site};
use super::frames::Frames;
use super::shape::{Encoded, Prior};
use super::state::Target;
use super::{Codec, Splice, Splices};

/// What `fill` has to write in one request.
pub(super) struct Fill<'f> {
    pub(super) codec: &'f Codec,
    pub(super) body: &'f [u8],
    pub(super) findings: &'f Findings<'f>,
    pub(super) target: &'f Target<'f>,
    /// The actions that lack posteriors. With several rows, those of each row in turn.
    pub(super) missing: &'f [usize],
    pub(super) rows: usize,
    /// About the bytes of their priors.
    pub(super) size: usize,
}

impl Fill<'_> {
    /// Each missing action's prior, with the caller's bytes for its name if it is a candidate.
    pub(super) fn priors(&self) -> impl Iterator<Item = (&Prior, Option<&[u8]>)> {
        self.missing.iter().enumerate().map(|(at, &action)| {
            let name =
                self.target.lacking.get(at).map(|candidate| &self.body[candidate.name.clone()]);
            (self.codec.priors.of(action), name)
        })
    }
}

/// A field that a request gains, at the end of a path whose parents it may lack too.
pub(super) struct Member<'m> {
    pub(super) path: &'m [NodeId],
    pub(super) content: Content<'m>,
}

#[derive(Clone, Copy)]
pub(super) enum Content<'c> {
    /// The shape's writer gives it: all the entries, or the column of this index.
    Filled(usize),
    Ready(&'c Encoded),
}

/// Takes the edits of one request.
pub(super) struct Edits<'e> {
    pub(super) splices: &'e mut Splices,
    pub(super) frames: &'e mut Frames,
    pub(super) members: SmallVec<[Member<'e>; 2]>,
}

impl Edits<'_> {
    pub(super) fn replace(&mut self, Site { range, frame }: Site, insert: Vec<u8>) {
        self.frames.resize(frame, insert.len(), range.len());
        self.splices.push(Splice { remove: range, insert });
    }

    /// In JSON, where no length has to follow.
    pub(super) fn replace_text(&mut self, range: Range<usize>, insert: Vec<u8>) {
        self.replace(range.into(), insert);
    }
}
