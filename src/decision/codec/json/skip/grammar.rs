//! Checks the numbers and the order of the tokens, in all the blocks of a group at once.

use fearless_simd::prelude::*;
use fearless_simd::{mask64x4, u64x4};

use super::classes::{Classes, LANES, Mask};
use super::outline::Context;

/// Moves each bit of a mask forward, from lane to lane and from one group to the next.
#[derive(Clone, Copy)]
struct Carry<S: Simd> {
    previous: u64x4<S>,
    /// 1 if a bit was still crossing gaps at the end of the previous group.
    crossing: u64,
}

impl<S: Simd> Carry<S> {
    /// The byte behind each one in `mask`.
    #[inline(always)]
    fn next(&mut self, mask: u64x4<S>) -> u64x4<S> {
        let earlier_lanes =
            std::mem::replace(&mut self.previous, mask).slide::<{ LANES - 1 }>(mask);
        mask << 1 | earlier_lanes >> 63
    }

    /// The first byte behind each one in `mask` that is not in `gaps`. An addition's carry runs
    /// through a row of set bits and sets the bit behind it: within the lanes, and then among them.
    #[inline(always)]
    fn next_beyond(&mut self, mask: u64x4<S>, gaps: u64x4<S>) -> u64x4<S> {
        let sum = self.next(mask) + gaps;
        let (overflows, full) = (sum.simd_lt(gaps).to_bitmask(), sum.simd_eq(!0).to_bitmask());
        let carries = ((overflows << 1 | self.crossing) + full) ^ full;
        self.crossing = carries >> LANES;
        mask64x4::from_bitmask(sum.simd, carries).select(sum + 1, sum) & !gaps
    }
}

/// An atom is a number, `true`, `false` or `null`. A token is the bit of its first byte.
pub struct Grammar<S: Simd> {
    simd: S,
    string: Carry<S>,
    atom: Carry<S>,
    minus: Carry<S>,
    point: Carry<S>,
    fraction: Carry<S>,
    leading_zero: Carry<S>,
    opening: Carry<S>,
    member: Carry<S>,
    key: Carry<S>,
    value: Carry<S>,
}

impl<S: Simd> Grammar<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let none = Carry { previous: u64x4::splat(simd, 0), crossing: 0 };
        Self {
            simd,
            string: none,
            atom: none,
            minus: none,
            point: none,
            fraction: none,
            leading_zero: none,
            opening: none,
            member: none,
            key: none,
            value: none,
        }
    }

    /// Gives nothing if the group breaks a rule. Otherwise it marks some byte of each atom that is
    /// not a plain decimal number, and whose spelling is still to be checked.
    #[inline(always)]
    pub fn check(&mut self, is: &Classes, context: &Context) -> Option<Mask> {
        let simd = self.simd;
        let load = |mask: &Mask| u64x4::from_slice(simd, mask);
        let (inside, outside, digit) =
            (load(&context.inside), load(&context.outside), load(&is.digit));
        let (opening, closing) = (load(&is.opening) & outside, load(&is.closing) & outside);
        let (colon, comma) = (load(&is.colon) & outside, load(&is.comma) & outside);
        let (point, minus) = (load(&is.point) & outside, load(&is.minus) & outside);
        let punctuation = opening | closing | colon | comma;

        // A plain decimal number has a minus only at its start, one point at most, digits behind
        // both, and no leading zero. Any other atom is marked as unusual.
        let in_atom = outside & !(load(&is.space) | punctuation);
        let atom = in_atom & !self.atom.next(in_atom);
        let behind_minus = self.minus.next(minus);
        let lacking_digits = (behind_minus | self.point.next(point)) & !digit;
        let unusual = in_atom & !(digit | point | minus & atom)
            | point & (atom | self.fraction.next_beyond(point, digit))
            | digit & self.leading_zero.next(load(&is.zero) & (atom | behind_minus));

        // In an object, a key or the closing brace follows each `{` and `,`. A colon comes just
        // after each key, and a comma or a closing bracket just after each value.
        let string = inside & !self.string.next(inside);
        let gaps = !(punctuation | string | atom);
        let member = self.member.next_beyond((opening | comma) & load(&context.in_object), gaps);
        let after_opening = self.opening.next_beyond(opening, gaps);
        let after_key = self.key.next_beyond(member & string, gaps);
        let after_value = self.value.next_beyond(string & !member | atom | closing, gaps);
        let misplaced = member & !(string | closing)
            | colon ^ after_key
            | (comma | closing & !after_opening) ^ after_value;

        let faults = lacking_digits | misplaced | load(&is.control) & inside;
        // jiter refuses an integer with thousands of digits, so a block that is all one atom is left
        // to it.
        let is_valid = faults.simd_eq(0) & !in_atom.simd_eq(!0);
        if is_valid.all_true() { Some(unusual.into()) } else { None }
    }
}
