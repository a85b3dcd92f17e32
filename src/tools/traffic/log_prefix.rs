//! What a container runtime, `kubectl logs` or a logger puts around the JSON on a line.

/// How far into a line its JSON may start.
pub const MAX_BYTES: usize = 512;

/// The prefix of a container runtime's log: a timestamp, a stream, and `F` or `P`.
#[derive(Debug, Clone, Copy)]
pub struct Runtime {
    pub length: usize,
    pub is_stdout: bool,
    /// The runtime cut a long line here, and the stream's next line goes on with it.
    pub is_partial: bool,
}

impl Runtime {
    pub fn of(text: &[u8]) -> Option<Self> {
        let mut words = first_line(text).splitn(4, |&byte| byte == b' ');
        let (time, stream, tag) = (words.next()?, words.next()?, words.next()?);
        let is_a_prefix = time.first().is_some_and(u8::is_ascii_digit)
            && matches!(stream, b"stdout" | b"stderr")
            && matches!(tag, b"F" | b"P")
            && words.next().is_some();
        if !is_a_prefix {
            return None;
        }
        let length = time.len() + stream.len() + tag.len() + 3;
        Some(Self { length, is_stdout: stream == b"stdout", is_partial: tag == b"P" })
    }
}

/// Where an object, or an array of objects, starts on the first line of `text`. A prefix has no
/// quote, which tells it from the rest of a record whose start is cut off. Braces with no key in
/// them, as loggers write for their context, belong to it if an object follows.
pub fn json_start(text: &[u8]) -> Option<usize> {
    let line = first_line(text);
    let before_quote = &line[..memchr::memchr(b'"', line).unwrap_or(line.len())];
    let brace = memchr::memrchr(b'{', before_quote)?;
    let is_closed = |part: &[u8]| part.iter().rfind(|byte| b"{}".contains(byte)) != Some(&b'{');
    let prefix = line[..brace].strip_suffix(b"[").unwrap_or(&line[..brace]);
    let ends_well =
        prefix.last().is_none_or(|byte| byte.is_ascii_whitespace() || b":=|]".contains(byte));
    if ends_well && is_closed(prefix) { Some(prefix.len()) } else { None }
}

/// Whether this is what a logger adds behind the JSON on a line, such as ` took=3ms`.
pub fn is_suffix(text: &[u8]) -> bool {
    let line = first_line(text);
    let starts_well = line.trim_ascii_start().first().is_none_or(|byte| !b",:\"[]".contains(byte));
    line.first().is_none_or(u8::is_ascii_whitespace)
        && starts_well
        && memchr::memchr2(b'{', b'}', line).is_none()
}

pub fn first_line(text: &[u8]) -> &[u8] {
    let text = &text[..text.len().min(MAX_BYTES)];
    &text[..memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())]
}
