//! Edits as replacements of byte ranges, and the protobuf lengths that have to follow them.

use std::num::NonZeroU32;
use std::ops::Range;

use prost::encoding::encode_varint;
use smallvec::SmallVec;

/// Replaces a range of a body's bytes.
#[derive(Debug)]
pub struct Splice {
    pub remove: Range<usize>,
    pub insert: Vec<u8>,
}

/// In ascending order, and disjoint.
pub type Splices = SmallVec<[Splice; 1]>;

/// Some bytes of the body, or a position between two.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    pub range: Range<usize>,
    /// The protobuf message that holds them, if its length is written in the body.
    pub frame: Option<FrameId>,
}

impl From<Range<usize>> for Site {
    fn from(range: Range<usize>) -> Self {
        Self { range, frame: None }
    }
}

/// An index into [`Frames`], counted from 1. A message's is greater than that of any around it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FrameId(NonZeroU32);

/// One occurrence of a message inside another. A body is under 4 GiB, so its offsets fit.
struct Frame {
    /// Where its length is written.
    prefix: Range<u32>,
    length: u32,
    new_length: u32,
    parent: Option<FrameId>,
}

/// The protobuf messages that a scan has entered, in the order of the body.
#[derive(Default)]
pub struct Frames(Vec<Frame>);

impl Frames {
    pub fn enter(
        &mut self,
        prefix: Range<usize>,
        length: usize,
        parent: Option<FrameId>,
    ) -> FrameId {
        let prefix = prefix.start as u32..prefix.end as u32;
        self.0.push(Frame { prefix, length: length as u32, new_length: length as u32, parent });
        FrameId(NonZeroU32::new(self.0.len() as u32).expect("one has just been added"))
    }

    /// Notes an edit inside `frame`. The outermost message has no length, and so no frame.
    fn resize(&mut self, frame: Option<FrameId>, added: usize, removed: usize) {
        if let Some(FrameId(id)) = frame {
            let length = &mut self.0[id.get() as usize - 1].new_length;
            *length = *length + added as u32 - removed as u32;
        }
    }
}

/// Collects the splices of one body.
pub struct Splicer<'f> {
    splices: Splices,
    frames: &'f mut Frames,
}

impl<'f> Splicer<'f> {
    pub fn new(frames: &'f mut Frames) -> Self {
        Self { splices: Splices::new(), frames }
    }

    pub fn len(&self) -> usize {
        self.splices.len()
    }

    pub fn replace(&mut self, site: impl Into<Site>, insert: Vec<u8>) {
        let Site { range, frame } = site.into();
        self.frames.resize(frame, insert.len(), range.len());
        self.splices.push(Splice { remove: range, insert });
    }

    /// Puts the splices from index `first` on in order, and gives the bytes that they add. Two at
    /// one position stay in the order in which they were made.
    pub fn sort_from(&mut self, first: usize) -> usize {
        let splices = &mut self.splices[first..];
        splices.sort_by_key(|splice| (splice.remove.start, splice.remove.end));
        splices.iter().map(|splice| splice.insert.len()).sum()
    }

    /// Adds a splice for each message whose length has changed.
    pub fn finish(mut self) -> Splices {
        let edits = self.splices.len();
        while let Some(Frame { prefix, length, new_length, parent }) = self.frames.0.pop() {
            if new_length != length {
                let mut insert = Vec::new();
                encode_varint(new_length.into(), &mut insert);
                let before = prefix.len() + length as usize;
                let after = insert.len() + new_length as usize;
                self.frames.resize(parent, after, before);
                self.splices
                    .push(Splice { remove: prefix.start as usize..prefix.end as usize, insert });
            }
        }
        if self.splices.len() > edits {
            // The edits ascend and the lengths descend, and this sort merges two runs in one pass.
            self.splices.sort_by_key(|splice| splice.remove.start);
        }
        self.splices
    }
}
