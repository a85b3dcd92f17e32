//! The messages of a Connect stream. Each has a byte of flags and a length in front of it, and the
//! last one says how the stream has ended.

use bytes::Bytes;

const PREFIX_BYTES: usize = 5;
const END_OF_STREAM: u8 = 2;

/// Wraps the JSON that ends a stream.
pub fn end_of_stream(json: &str) -> Bytes {
    [&[END_OF_STREAM][..], &(json.len() as u32).to_be_bytes(), json.as_bytes()].concat().into()
}

/// Follows a stream as it passes, to know whether sordino may end it with a message of its own.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Envelopes {
    prefix: [u8; PREFIX_BYTES],
    /// How much of the next prefix has passed.
    filled: usize,
    /// The bytes of the current message that have yet to pass.
    left: usize,
    has_had_its_end: bool,
}

impl Envelopes {
    pub fn pass(&mut self, mut data: &[u8]) {
        loop {
            let skipped = self.left.min(data.len());
            self.left -= skipped;
            let Some((&byte, rest)) = data[skipped..].split_first() else { return };
            data = rest;
            self.prefix[self.filled] = byte;
            self.filled += 1;
            if self.filled == PREFIX_BYTES {
                let [flags, length @ ..] = self.prefix;
                self.has_had_its_end |= flags & END_OF_STREAM != 0;
                self.left = u32::from_be_bytes(length) as usize;
                self.filled = 0;
            }
        }
    }

    /// Whether it is between two messages, and the service has not ended it.
    pub fn may_be_ended(&self) -> bool {
        self.filled == 0 && self.left == 0 && !self.has_had_its_end
    }
}

/// Panics unless the bytes are read alike however they are split. The fuzz target calls it.
#[cfg(any(test, feature = "fuzzing"))]
pub fn check(bytes: &[u8]) -> bool {
    let in_parts_of = |size| {
        let mut envelopes = Envelopes::default();
        bytes.chunks(size).for_each(|part| envelopes.pass(part));
        envelopes
    };
    let whole = in_parts_of(usize::MAX);
    (1..=6).for_each(|size| assert_eq!(in_parts_of(size), whole));
    whole.may_be_ended()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_may_be_ended_only_between_messages_and_only_once() {
        let stream = [&b"\0\0\0\0\x02\x02\x02\x01\0\0\0\0"[..], &end_of_stream("{}")].concat();
        let places: Vec<_> = (0..=stream.len()).filter(|&end| check(&stream[..end])).collect();
        assert_eq!(places, [0, 7, 12]);
    }
}
