//! Checks, byte by byte, the few things that the masks leave over.

/// The position behind the escape at `at`. A surrogate has to be half of a pair.
pub fn end_of_escape(text: &[u8], at: usize) -> Option<usize> {
    if matches!(text.get(at + 1)?, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') {
        return Some(at + 2);
    }
    match code_unit(text, at)? {
        0xd800..0xdc00 => match code_unit(text, at + 6)? {
            0xdc00..0xe000 => Some(at + 12),
            _ => None,
        },
        0xdc00..0xe000 => None,
        _ => Some(at + 6),
    }
}

/// The value of the `\u` escape at `at`.
fn code_unit(text: &[u8], at: usize) -> Option<u32> {
    let mut unit = 0;
    for &digit in text.get(at..at + 6)?.strip_prefix(b"\\u")? {
        unit = unit << 4 | char::from(digit).to_digit(16)?;
    }
    Some(unit)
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
    if is_border(text.get(end)?) { Some(end) } else { None }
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

/// Gives nothing unless there is at least one digit.
fn end_of_digits(text: &[u8], start: usize) -> Option<usize> {
    let count = text.get(start..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
    if count > 0 { Some(start + count) } else { None }
}
