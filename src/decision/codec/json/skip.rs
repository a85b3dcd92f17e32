//! Passes over an object or an array that the scan has no use for, which is most of a large body.
//!
//! A parser that goes from token to token took twice as long as all the rest of forwarding such a
//! body. This checks 256 bytes at once, with one bit for each byte in a mask.
//!
//! It takes only JSON that is plainly valid. For anything else it gives up, and jiter reads the
//! value and has the last word, so the two cannot disagree on a body.

mod classes;
mod grammar;
mod outline;
mod spelling;

use std::hint::black_box;

use fearless_simd::{Level, Simd, dispatch};

use classes::{BLOCK_BYTES, Classes, LANES, first, from, is_plain_text};
use grammar::Grammar;
use outline::{Context, Outline};
use spelling::end_of_atom;

/// The position behind the object or array that begins at `start`. The text is known to be UTF-8.
pub fn end_of_container(text: &[u8], start: usize) -> Option<usize> {
    end_at_level(widest_level(), text, start)
}

/// AVX-512 is left out, so that nearly every x86 machine runs the code that was tested and profiled.
fn widest_level() -> Level {
    let level = Level::new();
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = level.as_avx2() {
        return avx2.level();
    }
    level
}

pub fn end_at_level(level: Level, text: &[u8], start: usize) -> Option<usize> {
    dispatch!(level, simd => check_groups(simd, text, start))
}

/// Everything in here is inlined, so that it is compiled for each level of SIMD.
#[inline(always)]
fn check_groups<S: Simd>(simd: S, text: &[u8], mut start: usize) -> Option<usize> {
    let (mut outline, mut grammar) = (Outline::NEW, Grammar::new(simd));
    let (mut classes, mut last) = (Classes::default(), [b' '; BLOCK_BYTES]);
    while outline.end.is_none() {
        while outline.is_in_string()
            && text.get(start..)?.first_chunk().is_some_and(|block| is_plain_text(simd, block))
        {
            start += BLOCK_BYTES;
        }
        let mut context = Context::default();
        for lane in 0..LANES {
            let at = start + lane * BLOCK_BYTES;
            let rest = text.get(at..)?;
            let block = rest.first_chunk().unwrap_or_else(|| {
                last[..rest.len()].copy_from_slice(rest);
                &last
            });
            classes.sort(simd, lane, block);
            // Without this barrier, LLVM turns the masks back into vectors, one bit at a time.
            outline.read(text, at, block, black_box(&classes), lane, &mut context)?;
            if outline.end.is_some() {
                break;
            }
        }
        for mut unusual in grammar.check(&classes, &context)? {
            while unusual != 0 {
                unusual &= from(end_of_atom(text, start + first(unusual))? - start);
            }
            start += BLOCK_BYTES;
        }
    }
    outline.end
}
