//! The lengths of the protobuf messages that a scan has entered, and their mending after an edit.

use std::num::NonZeroU32;
use std::ops::Range;

use prost::encoding::encode_varint;

use super::{Splice, Splices};

/// An index into [`Frames`], counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FrameId(NonZeroU32);

/// One occurrence of a message inside another. A body is under 4 GiB, so its offsets fit.
struct Frame {
    /// Where its length is written.
    prefix: Range<u32>,
    length: u32,
    new_length: u32,
    parent: Option<FrameId>,
}

/// In the order of the body, so that each comes after the one that holds it.
#[derive(Default)]
pub(super) struct Frames(Vec<Frame>);

impl Frames {
    pub(super) fn enter(
        &mut self,
        prefix: Range<usize>,
        length: usize,
        parent: Option<FrameId>,
    ) -> FrameId {
        let (prefix, length) = (prefix.start as u32..prefix.end as u32, length as u32);
        self.0.push(Frame { prefix, length, new_length: length, parent });
        FrameId(NonZeroU32::new(self.0.len() as u32).expect("one has just been added"))
    }

    /// Notes an edit inside `frame`. The outermost message has no length, and so no frame.
    pub(super) fn resize(&mut self, frame: Option<FrameId>, added: usize, removed: usize) {
        if let Some(FrameId(id)) = frame {
            let length = &mut self.0[id.get() as usize - 1].new_length;
            *length = *length + added as u32 - removed as u32;
        }
    }

    /// Adds a splice for each length that has changed, and puts all of them in order.
    pub(super) fn mend_lengths(&mut self, splices: &mut Splices) {
        let edits = splices.len();
        while let Some(Frame { prefix, length, new_length, parent }) = self.0.pop() {
            if new_length != length {
                let mut insert = Vec::new();
                encode_varint(new_length.into(), &mut insert);
                let (before, after) =
                    (prefix.len() + length as usize, insert.len() + new_length as usize);
                self.resize(parent, after, before);
                splices.push(Splice { remove: prefix.start as usize..prefix.end as usize, insert });
            }
        }
        if splices.len() > edits {
            // The edits ascend and the lengths descend, and this sort merges two runs in one pass.
            splices.sort_by_key(|splice| splice.remove.start);
        }
    }
}
