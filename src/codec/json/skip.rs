//! Passes over a value that the scan has no use for, which is most of a large body.
//!
//! It takes only JSON that is plainly valid. For anything else it gives up, and jiter reads the
//! value and has the last word, so the two cannot disagree on a body.

const MAX_DEPTH: u32 = u64::BITS;
/// jiter refuses an integer with thousands of digits.
const MAX_NUMBER_BYTES: usize = 256;
const EVERY_BYTE: u64 = u64::from_ne_bytes([1; 8]);
const HIGH_BITS: u64 = EVERY_BYTE << 7;

/// The position behind the value at `at`. The text is known to be UTF-8.
pub(super) fn end_of_value(text: &[u8], mut at: usize) -> Option<usize> {
    // One bit for each open container, the innermost lowest. It is set for an object.
    let (mut open, mut depth) = (0_u64, 0);
    loop {
        at = match *text.get(at)? {
            b'"' => end_of_string(text, at + 1)?,
            b'-' | b'0'..=b'9' => end_of_number(text, at)?,
            bracket @ (b'{' | b'[') if depth < MAX_DEPTH => {
                let is_object = bracket == b'{';
                at = next_token(text, at + 1);
                if *text.get(at)? != if is_object { b'}' } else { b']' } {
                    (open, depth) = (open << 1 | u64::from(is_object), depth + 1);
                    at = if is_object { end_of_key(text, at)? } else { at };
                    continue;
                }
                at + 1
            }
            b't' => end_of_word(text, at, b"true")?,
            b'f' => end_of_word(text, at, b"false")?,
            b'n' => end_of_word(text, at, b"null")?,
            byte if is_space(byte) => {
                at += 1;
                continue;
            }
            _ => return None,
        };
        // Closes containers until one goes on.
        loop {
            if depth == 0 {
                return Some(at);
            }
            let (byte, in_object) = (*text.get(at)?, open & 1 == 1);
            at += 1;
            if byte == b',' {
                at = if in_object { end_of_key(text, at)? } else { at };
                break;
            } else if byte == if in_object { b'}' } else { b']' } {
                (open, depth) = (open >> 1, depth - 1);
            } else if !is_space(byte) {
                return None;
            }
        }
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

#[inline(always)]
fn next_token(text: &[u8], mut at: usize) -> usize {
    while text.get(at).is_some_and(|&byte| byte <= b' ' && is_space(byte)) {
        at += 1;
    }
    at
}

/// The position behind `byte`, which is the next token.
#[inline(always)]
fn behind(text: &[u8], at: usize, byte: u8) -> Option<usize> {
    if *text.get(at)? == byte {
        return Some(at + 1);
    }
    let at = next_token(text, at);
    (*text.get(at)? == byte).then_some(at + 1)
}

/// With its colon.
#[inline(always)]
fn end_of_key(text: &[u8], at: usize) -> Option<usize> {
    behind(text, end_of_string(text, behind(text, at, b'"')?)?, b':')
}

#[inline(always)]
fn end_of_word<const N: usize>(text: &[u8], at: usize, word: &[u8; N]) -> Option<usize> {
    (text.get(at..)?.first_chunk()? == word).then_some(at + N)
}

/// Eight bytes, the first lowest. Those past the text's end are zeros.
#[inline(always)]
fn word_at(text: &[u8], at: usize) -> u64 {
    let rest = text.get(at..).unwrap_or_default();
    match rest.first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Sets the high bit of the first byte that is below `limit`, and of none before it.
#[inline(always)]
fn marks_below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(EVERY_BYTE * u64::from(limit)) & !word & HIGH_BITS
}

/// `at` is behind the opening quote.
#[inline(always)]
fn end_of_string(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        let word = word_at(text, at);
        let equal = |byte: u8| marks_below(word ^ (EVERY_BYTE * u64::from(byte)), 1);
        let marks = equal(b'"') | equal(b'\\') | marks_below(word, b' ');
        if marks == 0 {
            at += 8;
            continue;
        }
        at += marks.trailing_zeros() as usize / 8;
        match *text.get(at)? {
            b'"' => return Some(at + 1),
            b'\\' => at = end_of_escape(text, at)?,
            _ => return None,
        }
    }
}

/// A surrogate has to be half of a pair.
fn end_of_escape(text: &[u8], at: usize) -> Option<usize> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
    };
    if b"\"\\/bfnrt".contains(text.get(at + 1)?) {
        return Some(at + 2);
    }
    match unit(at)? {
        0xd800..0xdc00 => (0xdc00..0xe000).contains(&unit(at + 6)?).then_some(at + 12),
        0xdc00..0xe000 => None,
        _ => Some(at + 6),
    }
}

#[inline(always)]
fn end_of_number(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start + usize::from(text[start] == b'-');
    at = if *text.get(at)? == b'0' { at + 1 } else { end_of_digits(text, at)? };
    if text.get(at) == Some(&b'.') {
        at = end_of_digits(text, at + 1)?;
    }
    if matches!(text.get(at), Some(b'e' | b'E')) {
        let has_sign = matches!(text.get(at + 1), Some(b'+' | b'-'));
        at = end_of_digits(text, at + 1 + usize::from(has_sign))?;
    }
    (at - start <= MAX_NUMBER_BYTES).then_some(at)
}

/// There has to be one at least.
#[inline(always)]
fn end_of_digits(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    while text.get(at).is_some_and(u8::is_ascii_digit) {
        at += 1;
    }
    (at > start).then_some(at)
}

/// For the fuzzer: whatever is skipped here, jiter skips too, and as far.
#[cfg(any(test, fuzzing))]
pub fn check(text: &[u8]) -> bool {
    let Some(end) = end_of_value(text, 0).filter(|_| str::from_utf8(text).is_ok()) else {
        return false;
    };
    let mut json = jiter::Jiter::new(&text[..end]);
    assert!(json.next_skip().and_then(|()| json.finish()).is_ok(), "{}", text.escape_ascii());
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = r#"{"a" : [1, -0.5e+3,true, null,{}, [ ],false],"é\n\ud83d\ude00\u00e9 and more":{"b":10E2}}"#;

    #[test]
    fn it_skips_valid_json_and_nothing_that_jiter_refuses() {
        assert_eq!(end_of_value(VALID.as_bytes(), 0), Some(VALID.len()));
        let mut skipped = 0;
        for at in 0..VALID.len() {
            assert!(!check(&VALID.as_bytes()[..at]));
            for byte in 0..=127 {
                let [mut replaced, mut inserted] = [VALID; 2].map(Vec::from);
                replaced[at] = byte;
                inserted.insert(at, byte);
                skipped += u32::from(check(&replaced)) + u32::from(check(&inserted));
            }
        }
        assert!(skipped > 1000, "{skipped}");
    }

    #[test]
    fn it_leaves_deep_nesting_and_huge_numbers_to_jiter() {
        let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        assert!(check(nested(64).as_bytes()) && !check(nested(65).as_bytes()));
        assert!(!check("9".repeat(5000).as_bytes()));
    }
}
