//! Splits a stream into JSON objects: one to a line, run together, or in an array.
//!
//! A bad record costs only itself. The search for the next one starts from where the bad one
//! began, not from where the parser gave up, which for a line cut short is in a later record.

use std::io::{self, Read};

use jiter::{Jiter, JiterErrorType, JsonErrorType};

const MAX_RECORD_BYTES: usize = 32 << 20;
const READ_BYTES: usize = 256 << 10;
const BOM: &[u8] = b"\xEF\xBB\xBF";

pub(super) struct Records<R> {
    input: R,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts.
    start: usize,
    ended: bool,
    /// Why the input ended early. It is reported as one last bad record.
    failure: Option<io::Error>,
    line: u64,
    /// The white space at the start of this line, and whether it goes on.
    indent: (usize, bool),
    in_array: bool,
    /// Whether a `[` here would open the file's array, rather than be a record of a wrong type.
    array_may_open: bool,
    /// The byte with which a record begins.
    opening: u8,
}

impl<R: Read> Records<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            input,
            buffer: Vec::new(),
            start: 0,
            ended: false,
            failure: None,
            line: 1,
            indent: (0, true),
            in_array: false,
            array_may_open: true,
            opening: b'{',
        }
    }

    /// Has each record be an array, in place of an object.
    pub(super) fn read_arrays(&mut self) {
        (self.opening, self.array_may_open) = (b'[', false);
    }

    /// The next record's first line, and its bytes or what is wrong with it.
    pub(super) fn next(&mut self) -> Option<(u64, Result<&[u8], String>)> {
        let Some(first) = self.skip_separators() else {
            let error = self.failure.take()?;
            return Some((self.line, Err(format!("the rest of the file cannot be read: {error}"))));
        };
        let line = self.line;
        let measured = match self.opening {
            opening if opening == first => self.measure(),
            b'[' => Err("not a JSON array".into()),
            _ => Err("not a JSON object".into()),
        };
        match measured {
            Ok(length) => {
                let record = self.start..self.start + length;
                self.line +=
                    memchr::memchr_iter(b'\n', &self.buffer[record.clone()]).count() as u64;
                (self.start, self.indent.1, self.array_may_open) = (record.end, false, false);
                Some((line, Ok(&self.buffer[record])))
            }
            Err(error) => {
                self.skip_bad_record(first);
                Some((line, Err(error)))
            }
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn buffered(&self) -> usize {
        self.buffer.capacity()
    }

    /// Reads more, and says whether there was any.
    fn fill(&mut self) -> bool {
        if self.ended {
            return false;
        }
        self.buffer.drain(..self.start);
        self.start = 0;
        let before = self.buffer.len();
        // Doubling keeps the time for a large record linear.
        let wanted = before.max(READ_BYTES);
        self.failure = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer).err();
        self.ended = self.failure.is_some() || self.buffer.len() < before + wanted;
        self.buffer.len() > before
    }

    /// The unread bytes: at least `wanted`, unless the input ends first.
    fn ahead(&mut self, wanted: usize) -> &[u8] {
        while self.buffer.len() - self.start < wanted && self.fill() {}
        &self.buffer[self.start..]
    }

    fn peek(&mut self) -> Option<u8> {
        self.ahead(1).first().copied()
    }

    fn advance(&mut self, over: u8) {
        self.start += 1;
        match over {
            b'\n' => (self.line, self.indent) = (self.line + 1, (0, true)),
            b'\r' => self.indent = (0, true),
            b' ' | b'\t' => self.indent.0 += usize::from(self.indent.1),
            _ => self.indent.1 = false,
        }
    }

    /// Gives the first byte of the next record.
    fn skip_separators(&mut self) -> Option<u8> {
        loop {
            let byte = self.peek()?;
            match byte {
                b' ' | b'\t' | b'\r' | b'\n' | b',' | 0x1a | 0x1e => {}
                0xEF if self.ahead(BOM.len()).starts_with(BOM) => self.start += BOM.len() - 1,
                b'[' if self.array_may_open && self.opens_array_of_objects() => {
                    (self.in_array, self.array_may_open) = (true, false);
                }
                b']' if self.in_array => (self.in_array, self.array_may_open) = (false, true),
                _ => return Some(byte),
            }
            self.advance(byte);
        }
    }

    /// Tells a file's array from a log line such as `[INFO] starting`.
    fn opens_array_of_objects(&mut self) -> bool {
        let inside = &self.ahead(4096)[1..];
        let first = inside.trim_ascii_start();
        matches!(first.first(), Some(b'{' | b']' | b'"') | None)
            || first.starts_with(b"null")
            || inside.starts_with(b"\n")
            || inside.starts_with(b"\r\n")
    }

    /// The length of the object that starts here.
    fn measure(&mut self) -> Result<usize, String> {
        use JsonErrorType::{
            EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue,
        };
        loop {
            let unread = &self.buffer[self.start..];
            let mut json = Jiter::new(unread).with_allow_inf_nan();
            let error = match json.next_skip() {
                Ok(()) => return Ok(json.current_index()),
                Err(error) => error,
            };
            let problem = match error.error_type {
                JiterErrorType::JsonError(
                    EofWhileParsingList
                    | EofWhileParsingObject
                    | EofWhileParsingString
                    | EofWhileParsingValue,
                ) => "cut short by the end of the file".into(),
                // An escape or a word may merely be split by the end of the buffer.
                JiterErrorType::JsonError(problem) if error.index + 16 > unread.len() => {
                    format!("not valid JSON: {problem}")
                }
                problem => return Err(format!("not valid JSON: {problem}")),
            };
            if unread.len() >= MAX_RECORD_BYTES {
                return Err("larger than 32 MiB".into());
            }
            if !self.fill() {
                return Err(problem);
            }
        }
    }

    /// Skips to where its brackets close, if they do on this line. Otherwise skips the line, and
    /// the following ones that by their indentation belong to it.
    fn skip_bad_record(&mut self, first: u8) {
        let indent = self.indent.0;
        let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
        while let Some(byte) = self.peek().filter(|byte| !matches!(byte, b'\n' | b'\r')) {
            if self.in_array && depth == 0 && !in_string && matches!(byte, b',' | b']') {
                return;
            }
            self.advance(byte);
            match byte {
                _ if escaped => escaped = false,
                b'\\' => escaped = in_string,
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            if first == b'{' && depth == 0 {
                return;
            }
        }
        while let Some(byte) = self.peek().filter(|_| first == b'{') {
            let starts_line = self.indent.1 && !byte.is_ascii_whitespace();
            if starts_line && self.indent.0 <= indent && byte != b'"' {
                return if byte == b'}' {
                    self.advance(byte)
                };
            }
            // A stray space before the next line of JSON Lines does not make it part of this one.
            if starts_line && byte == b'{' && self.indent.0 <= indent + 1 {
                return;
            }
            self.advance(byte);
        }
    }
}
