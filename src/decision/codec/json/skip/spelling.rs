//! Checks, byte by byte, the few things that the masks leave over.

/// The position behind the escape at `at`. A surrogate has to be half of a pair.
pub fn end_of_escape(text: &[u8], at: usize) -> Option<usize> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
    };
    if matches!(text.get(at + 1)?, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') {
        return Some(at + 2);
    }
    match unit(at)? {
        0xd800..0xdc00 => (0xdc00..0xe000).contains(&unit(at + 6)?).then_some(at + 12),
        0xdc00..0xe000 => None,
        _ => Some(at + 6),
    }
}

/// The position behind the number, `true`, `false` or `null` that has a byte at `at`.
#[inline(always)]
pub fn end_of_atom(text: &[u8], at: usize) -> Option<usize> {
    let is_border =
        |byte: &u8| matches!(byte, b':' | b',' | b'[' | b']' | b'}' | b'\t' | b'\n' | b'\r' | b' ');
    let start = text[..at].iter().rposition(is_border)? + 1;
    let end = match &text[start..] {
        rest if rest.starts_with(b"false") => start + 5,
        rest if rest.starts_with(b"true") || rest.starts_with(b"null") => start + 4,
        _ => end_of_number(text, start)?,
    };
    text.get(end).is_some_and(is_border).then_some(end)
}

fn end_of_number(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start + usize::from(*text.get(start)? == b'-');
    at = if *text.get(at)? == b'0' { at + 1 } else { end_of_digits(text, at)? };
    if text.get(at) == Some(&b'.') {
        at = end_of_digits(text, at + 1)?;
    }
    if matches!(text.get(at), Some(b'e' | b'E')) {
        let has_sign = matches!(text.get(at + 1), Some(b'+' | b'-'));
        at = end_of_digits(text, at + 1 + usize::from(has_sign))?;
    }
    Some(at)
}

/// There has to be one at least.
fn end_of_digits(text: &[u8], start: usize) -> Option<usize> {
    let count = text.get(start..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then_some(start + count)
}
