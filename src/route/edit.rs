//! Applies a codec's splices to a body.

use bytes::Bytes;
use smallvec::{SmallVec, smallvec};

use crate::codec::{Splice, Splices};
use crate::protocol::Encoding;

/// A body in the order in which it is sent.
pub type Pieces = SmallVec<[Bytes; 3]>;

/// A change to a body that has not been made yet, so that `observe` does not pay for it.
#[derive(Debug)]
pub struct Edit {
    /// The body without its encoding, to which the splices refer.
    pub(super) message: Bytes,
    pub(super) splices: Splices,
    pub(super) encoding: Encoding,
}

impl Edit {
    /// The edited body, in the encoding in which it came.
    pub fn into_bytes(self) -> Bytes {
        let added: usize = self.splices.iter().map(|splice| splice.insert.len()).sum();
        let mut edited = Vec::with_capacity(self.message.len() + added);
        let mut copied = 0;
        for Splice { remove, insert } in &self.splices {
            edited.extend_from_slice(&self.message[copied..remove.start]);
            edited.extend_from_slice(insert);
            copied = remove.end;
        }
        edited.extend_from_slice(&self.message[copied..]);
        self.encoding.encode(edited)
    }

    /// As [`Edit::into_bytes`], but a plain body with a single splice is not copied.
    pub fn into_pieces(mut self) -> Pieces {
        match &mut self.splices[..] {
            [Splice { remove, insert }] if self.encoding == Encoding::Identity => {
                let after = self.message.split_off(remove.end);
                self.message.truncate(remove.start);
                Pieces::from_buf([self.message, std::mem::take(insert).into(), after])
            }
            _ => smallvec![self.into_bytes()],
        }
    }
}
