//! Edits as splices: every byte outside them is passed on as it came.

use std::ops::Range;

use bytes::Bytes;
use smallvec::{SmallVec, smallvec};

use super::Priors;
use super::encoding::Encoding;
use super::scan::{Found, Given, Scan};

/// Below this size, one copy of the body is cheaper than sending it in pieces.
const COPY_BELOW: usize = 8 * 1024;

/// A body in the order in which it is sent.
pub type Pieces = SmallVec<[Bytes; 3]>;

/// In ascending order, and disjoint.
pub(super) type Splices = SmallVec<[Splice; 1]>;

#[derive(Debug)]
pub(super) struct Splice {
    remove: Range<usize>,
    insert: Vec<u8>,
}

/// A change to a body that has not been made yet, so that `observe` does not pay for it.
#[derive(Debug)]
pub struct Edit {
    text: Bytes,
    splices: Splices,
    encoding: Encoding,
}

impl Edit {
    pub(super) fn new(text: Bytes, splices: Splices, encoding: Encoding) -> Self {
        Self { text, splices, encoding }
    }

    /// The edited body, in the encoding in which it came.
    pub fn into_bytes(self) -> Bytes {
        let added: usize = self.splices.iter().map(|splice| splice.insert.len()).sum();
        let mut edited = Vec::with_capacity(self.text.len() + added);
        let mut copied = 0;
        for Splice { remove, insert } in &self.splices {
            edited.extend_from_slice(&self.text[copied..remove.start]);
            edited.extend_from_slice(insert);
            copied = remove.end;
        }
        edited.extend_from_slice(&self.text[copied..]);
        self.encoding.encode(edited)
    }

    /// As [`Edit::into_bytes`], but a large body is not copied. No piece is empty.
    pub fn into_pieces(mut self) -> Pieces {
        let worth_it = self.text.len() >= COPY_BELOW && self.encoding == Encoding::Identity;
        match &mut self.splices[..] {
            [Splice { remove, insert }] if worth_it => {
                let insert = std::mem::take(insert).into();
                let pieces =
                    [self.text.slice(..remove.start), insert, self.text.slice(remove.end..)];
                pieces.into_iter().filter(|piece| !piece.is_empty()).collect()
            }
            _ => smallvec![self.into_bytes()],
        }
    }
}

/// Removes every copy of the posteriors member.
pub(super) fn strip(scan: &Scan<'_>) -> Splices {
    scan.copies.iter().map(|copy| Splice { remove: copy.clone(), insert: Vec::new() }).collect()
}

/// Adds the prior of each missing action to the copy that wins.
pub(super) fn fill(scan: &Scan<'_>, priors: &Priors) -> Splices {
    match scan.posteriors() {
        Given::Absent => smallvec![create(scan, priors)],
        Given::Empty(value) => {
            smallvec![Splice { remove: value.clone(), insert: priors.whole.to_vec() }]
        }
        Given::Entries(given) => {
            let mut insert = Vec::new();
            for (index, entry) in priors.entries.iter().enumerate() {
                if !given.actions.contains(index) {
                    insert.push(b',');
                    insert.extend_from_slice(entry.as_bytes());
                }
            }
            smallvec![Splice { remove: given.tail..given.tail, insert }]
        }
        Given::Malformed => Splices::new(),
    }
}

/// Creates the posteriors member, and the parents that it lacks, in the deepest one that exists.
fn create(scan: &Scan<'_>, priors: &Priors) -> Splice {
    let path = &scan.fields.fill_path;
    let existing = path.iter().take_while(|&&node| !matches!(scan.found[node], Found::Nothing));
    let (parents, new) = path.split_at(existing.count());

    let mut insert = Vec::with_capacity(priors.whole.len() + 64);
    let (remove, mut unclosed) = match parents.last().map(|&node| &scan.found[node]) {
        Some(&Found::Object { tail, empty }) => {
            if !empty {
                insert.push(b',');
            }
            (tail..tail, 0)
        }
        Some(Found::Null(null)) => {
            insert.push(b'{');
            (null.clone(), 1)
        }
        _ => unreachable!("posteriors under any other parent are malformed, not absent"),
    };
    for (depth, &node) in new.iter().enumerate() {
        if depth > 0 {
            insert.push(b'{');
            unclosed += 1;
        }
        insert.extend_from_slice(scan.fields.nodes[node].label.as_bytes());
    }
    insert.extend_from_slice(&priors.whole);
    insert.resize(insert.len() + unclosed, b'}');
    Splice { remove, insert }
}
