//! Applies a codec's splices to a body.

use bytes::Bytes;
use smallvec::{SmallVec, smallvec};

use crate::decision::codec::{Splice, Splices};
use crate::decision::protocol::Framing;

/// A body in the order in which it is sent.
pub type Pieces = SmallVec<[Bytes; 3]>;

/// A change to a body that has not been made yet, so that `observe` does not pay for it.
#[derive(Debug)]
pub struct Edit {
    /// The body without its framing, to which the splices refer.
    pub message: Bytes,
    pub splices: Splices,
    pub framing: Framing,
}

impl Edit {
    /// The edited body, in the framing in which it came.
    pub fn into_bytes(self) -> Bytes {
        let added: usize = self.splices.iter().map(|splice| splice.insert.len()).sum();
        self.framing.wrap(self.message.len() + added, |edited| {
            let mut copied = 0;
            for Splice { remove, insert } in &self.splices {
                edited.extend_from_slice(&self.message[copied..remove.start]);
                edited.extend_from_slice(insert);
                copied = remove.end;
            }
            edited.extend_from_slice(&self.message[copied..]);
        })
    }

    /// As [`Edit::into_bytes`], but a plain body with a single splice is not copied.
    pub fn into_pieces(mut self) -> Pieces {
        match &mut self.splices[..] {
            [Splice { remove, insert }] if self.framing.is_bare() => {
                let after = self.message.split_off(remove.end);
                self.message.truncate(remove.start);
                Pieces::from_buf([self.message, std::mem::take(insert).into(), after])
            }
            _ => smallvec![self.into_bytes()],
        }
    }
}
