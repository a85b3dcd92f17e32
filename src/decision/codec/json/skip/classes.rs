//! Sorts the bytes of a block into the classes that JSON's grammar tells apart.

use fearless_simd::prelude::*;
use fearless_simd::u8x64;

pub const BLOCK_BYTES: usize = 64;
/// The blocks of a group, which are checked side by side.
pub const LANES: usize = 4;

/// For each block of a group, one bit for each byte, the first lowest.
pub type Mask = [u64; LANES];

#[derive(Default)]
pub struct Classes {
    pub quote: Mask,
    pub backslash: Mask,
    pub control: Mask,
    pub space: Mask,
    pub opening: Mask,
    pub closing: Mask,
    pub colon: Mask,
    pub comma: Mask,
    pub digit: Mask,
    pub zero: Mask,
    pub point: Mask,
    pub minus: Mask,
}

impl Classes {
    #[inline(always)]
    pub fn sort<S: Simd>(&mut self, simd: S, lane: usize, block: &[u8; BLOCK_BYTES]) {
        let bytes = u8x64::from_slice(simd, block);
        // `[` and `{` differ only in this bit, and so do `]` and `}`.
        let folded = bytes | 0x20;
        let line_end = bytes.simd_eq(b'\n') | bytes.simd_eq(b'\r');
        self.quote[lane] = bytes.simd_eq(b'"').to_bitmask();
        self.backslash[lane] = bytes.simd_eq(b'\\').to_bitmask();
        self.control[lane] = bytes.simd_lt(b' ').to_bitmask();
        self.space[lane] = (bytes.simd_eq(b' ') | bytes.simd_eq(b'\t') | line_end).to_bitmask();
        self.opening[lane] = folded.simd_eq(b'{').to_bitmask();
        self.closing[lane] = folded.simd_eq(b'}').to_bitmask();
        self.colon[lane] = bytes.simd_eq(b':').to_bitmask();
        self.comma[lane] = bytes.simd_eq(b',').to_bitmask();
        self.digit[lane] = (bytes - b'0').simd_le(9).to_bitmask();
        self.zero[lane] = bytes.simd_eq(b'0').to_bitmask();
        self.point[lane] = bytes.simd_eq(b'.').to_bitmask();
        self.minus[lane] = bytes.simd_eq(b'-').to_bitmask();
    }
}

/// Whether a string that is open before this block is still open and valid behind it.
#[inline(always)]
pub fn is_plain_text<S: Simd>(simd: S, block: &[u8; BLOCK_BYTES]) -> bool {
    let bytes = u8x64::from_slice(simd, block);
    (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\') | bytes.simd_lt(b' ')).all_false()
}

/// The bits from this index on.
#[inline(always)]
pub fn from(index: usize) -> u64 {
    u64::MAX.unbounded_shl(index as u32)
}

/// The index of the first bit.
#[inline(always)]
pub fn first(bits: u64) -> usize {
    bits.trailing_zeros() as usize
}
