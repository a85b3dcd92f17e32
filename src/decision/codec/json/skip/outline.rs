//! Follows the strings and the brackets of a container, one block after the other.

use super::classes::{BLOCK_BYTES, Classes, Mask, first, from};
use super::spelling::end_of_escape;

/// Where the bytes of a group stand. Those behind the container's end are in no mask.
#[derive(Default)]
pub struct Context {
    /// From a string's opening quote up to its closing one, which is not in it.
    pub inside: Mask,
    /// Not part of any string.
    pub outside: Mask,
    /// The innermost container is an object.
    pub in_object: Mask,
}

pub struct Outline {
    /// All bits are set if the previous block ended inside a string.
    unclosed: u64,
    /// The position behind the latest escape.
    escaped_until: usize,
    /// One bit for each open container, below a set bit that marks the bottom. The innermost is
    /// the lowest, and an object's is set.
    open: u64,
    /// The position behind the container, once that is known.
    pub end: Option<usize>,
}

const NONE_OPEN: u64 = 1;

impl Outline {
    pub const NEW: Self = Self { unclosed: 0, escaped_until: 0, open: NONE_OPEN, end: None };

    pub fn is_in_string(&self) -> bool {
        self.unclosed != 0
    }

    /// Reads the block at `at`, and fills in its lane of `context`.
    #[inline(always)]
    pub fn read(
        &mut self,
        text: &[u8],
        at: usize,
        block: &[u8; BLOCK_BYTES],
        is: &Classes,
        lane: usize,
        context: &mut Context,
    ) -> Option<()> {
        let mut quotes = is.quote[lane];
        if is.backslash[lane] != 0 || self.escaped_until > at {
            quotes &= !self.escaped(text, at, is.backslash[lane])?;
        }
        // A byte is inside if the number of quotes up to it is odd.
        let parity = [1, 2, 4, 8, 16, 32].into_iter().fold(quotes, |bits, by| bits ^ bits << by);
        let mut inside = parity ^ self.unclosed;
        self.unclosed = (inside >> 63).wrapping_neg();
        let mut outside = !(inside | quotes);

        let mut brackets = (is.opening[lane] | is.closing[lane]) & outside;
        let mut in_object = (self.open & 1).wrapping_neg();
        while brackets != 0 {
            let (index, before) = (first(brackets), self.open);
            let is_brace = u64::from(block[index] >= b'{');
            if is.opening[lane] >> index & 1 == 1 {
                self.open = before.checked_mul(2)? | is_brace;
            } else if before & 1 == is_brace {
                self.open = before / 2;
            } else {
                return None;
            }
            if self.open == NONE_OPEN {
                self.end = Some(at + index + 1);
                (inside, outside) = (inside & !from(index), outside & !from(index + 1));
                break;
            }
            in_object ^= ((before ^ self.open) & 1).wrapping_neg() << index;
            brackets &= brackets - 1;
        }
        (context.inside[lane], context.outside[lane]) = (inside, outside);
        context.in_object[lane] = in_object;
        Some(())
    }

    /// The bytes of the block at `at` that are part of an escape.
    #[inline(always)]
    fn escaped(&mut self, text: &[u8], at: usize, mut backslashes: u64) -> Option<u64> {
        let mut escaped = !from(self.escaped_until.saturating_sub(at));
        loop {
            backslashes &= !escaped;
            if backslashes == 0 {
                return Some(escaped);
            }
            self.escaped_until = end_of_escape(text, at + first(backslashes))?;
            escaped |= from(first(backslashes)) & !from(self.escaped_until - at);
        }
    }
}
