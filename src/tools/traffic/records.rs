//! Splits a stream into JSON objects: one to a line, run together, in an array, or in a log.
//!
//! A bad record costs only itself. The search for the next one starts from where the bad one
//! began, not from where the parser gave up, which for a line cut short is in a later record.

use std::io::{self, Read};

use jiter::{Jiter, JiterErrorType, JsonErrorType};

use super::foreign::Foreign;
use super::log_prefix::{self, Runtime};
use crate::decision::codec::json::BOM;

const MAX_RECORD_BYTES: usize = 32 << 20;
const READ_BYTES: usize = 256 << 10;
const DOS_END_OF_FILE: u8 = 0x1a;
/// It comes before each value of a JSON text sequence, as `jq --seq` writes one.
const RECORD_SEPARATOR: u8 = 0x1e;

pub struct Records<R> {
    input: R,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts.
    start: usize,
    ended: bool,
    /// Why the input ended early. It is reported as one last bad record.
    failure: Option<io::Error>,
    line: u64,
    /// The number of spaces and tabs at the start of this line.
    indent: usize,
    /// Nothing but those has been read on this line.
    is_at_line_start: bool,
    in_array: bool,
    /// Whether a `[` here would open the file's array, rather than be a record of a wrong type.
    array_may_open: bool,
    /// An array is a record too.
    takes_arrays: bool,
    /// How many arrays of records have been opened.
    pub arrays: u64,
    /// The latest line of a log, without the runtime's prefixes.
    log_line: Vec<u8>,
    /// The path of the first request line, if this is a capture of raw HTTP.
    http_path: Option<String>,
    /// Why the file must not be read as it is, once a line has shown that.
    pub refusal: Option<(u64, &'static str)>,
    /// The latest record began its line, which may go on with a logger's own words.
    may_have_suffix: bool,
}

impl<R: Read> Records<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            buffer: Vec::new(),
            start: 0,
            ended: false,
            failure: None,
            line: 1,
            indent: 0,
            is_at_line_start: true,
            in_array: false,
            array_may_open: true,
            takes_arrays: false,
            arrays: 0,
            log_line: Vec::new(),
            http_path: None,
            refusal: None,
            may_have_suffix: false,
        }
    }

    /// Takes an array for one record, and not for a list of them.
    pub fn read_arrays(&mut self) {
        self.takes_arrays = true;
        self.array_may_open = false;
    }

    /// The next record's first line, and its bytes or what is wrong with it.
    pub fn next(&mut self) -> Option<(u64, Result<&[u8], String>)> {
        if std::mem::take(&mut self.may_have_suffix)
            && log_prefix::is_suffix(self.ahead(log_prefix::MAX_BYTES))
        {
            self.log_line.clear();
            self.take_line();
        }
        let Some(first) = self.skip_separators() else {
            let error = self.failure.take()?;
            return Some((self.line, Err(format!("the rest of the file cannot be read: {error}"))));
        };
        let line = self.line;
        let measured =
            if self.opens_record(first) { self.measure() } else { Err(self.wrong_type()) };
        match measured {
            Ok(length) => {
                let record = self.start..self.start + length;
                self.line +=
                    memchr::memchr_iter(b'\n', &self.buffer[record.clone()]).count() as u64;
                self.may_have_suffix = self.is_at_line_start && !self.in_array;
                self.start = record.end;
                self.is_at_line_start = false;
                self.array_may_open = false;
                Some((line, Ok(&self.buffer[record])))
            }
            Err(error) => {
                let foreign = self.foreign();
                if foreign.is_none() && first != b'{' && self.is_at_log_line() {
                    return Some((line, self.log_record()));
                }
                self.skip_bad_record(first);
                match foreign {
                    Some(foreign) => Some((line, Err(foreign.advice().into()))),
                    None => Some((line, Err(error))),
                }
            }
        }
    }

    /// What this line is, if it is of a form that is often taken for traffic.
    fn foreign(&mut self) -> Option<Foreign> {
        let (line, starts_line) = (self.line, self.is_at_line_start && !self.in_array);
        let text = log_prefix::first_line(self.ahead(log_prefix::MAX_BYTES));
        // A log's every line comes here, and one with JSON in it is none of these.
        let has_json = log_prefix::json_start(text).is_some_and(|at| text[at..].contains(&b'"'));
        // nginx escapes in its own way even where its format is meant to be JSON.
        let may_be_nginx = text.starts_with(b"{") && memchr::memmem::find(text, br"\x22").is_some();
        if !starts_line || has_json && !may_be_nginx {
            return None;
        }
        let foreign = Foreign::of(text)?;
        let is_mixed = match &foreign {
            Foreign::HttpRequest(path) => {
                self.http_path.get_or_insert_with(|| path.clone()) != path
            }
            other => *other == Foreign::HttpResponse,
        };
        if is_mixed && self.refusal.is_none() {
            self.refusal = Some((line, foreign.advice()));
        }
        Some(foreign)
    }

    fn opens_record(&self, first: u8) -> bool {
        first == b'{' || first == b'[' && self.takes_arrays
    }

    fn wrong_type(&self) -> String {
        if self.takes_arrays { "not a JSON array" } else { "not a JSON object" }.into()
    }

    fn is_at_log_line(&mut self) -> bool {
        let starts_line = self.is_at_line_start && !self.in_array;
        let text = self.ahead(log_prefix::MAX_BYTES);
        starts_line && (Runtime::of(text).is_some() || log_prefix::json_start(text).is_some())
    }

    /// The JSON in the rest of a log's line, joined with the lines that go on with it.
    fn log_record(&mut self) -> Result<&[u8], String> {
        self.log_line.clear();
        let mut prefix = Runtime::of(self.ahead(log_prefix::MAX_BYTES));
        loop {
            self.start += prefix.map_or(0, |prefix| prefix.length);
            self.take_line();
            let Some(cut) = prefix.filter(|prefix| prefix.is_partial) else { break };
            prefix = Runtime::of(self.ahead(log_prefix::MAX_BYTES));
            if prefix.is_none_or(|next| next.is_stdout != cut.is_stdout) {
                return Err("the rest of this partial line does not follow it".into());
            }
        }
        if self.log_line.len() > MAX_RECORD_BYTES {
            return Err("larger than 32 MiB".into());
        }
        let start = log_prefix::json_start(&self.log_line);
        let start = start.filter(|&start| self.opens_record(self.log_line[start]));
        let record = self.log_line[start.ok_or_else(|| self.wrong_type())?..].trim_ascii_end();
        let mut json = Jiter::new(record).with_allow_inf_nan();
        let whole = json.next_skip().and_then(|()| match record.split_at(json.current_index()) {
            (record, rest) if log_prefix::is_suffix(rest) => Ok(record),
            _ => json.finish().map(|()| record),
        });
        whole.map_err(|error| format!("not valid JSON: {}", error.error_type))
    }

    /// Moves past this line's end, and adds its text to `log_line` until that is too large.
    fn take_line(&mut self) {
        while self.peek().is_some_and(|byte| !matches!(byte, b'\n' | b'\r')) {
            let unread = &self.buffer[self.start..];
            let length = memchr::memchr2(b'\n', b'\r', unread).unwrap_or(unread.len());
            if self.log_line.len() <= MAX_RECORD_BYTES {
                self.log_line.extend(&unread[..length]);
            }
            self.start += length;
        }
        while let Some(end @ (b'\n' | b'\r')) = self.peek() {
            self.advance(end);
        }
    }

    #[cfg(any(test, feature = "fuzzing"))]
    pub fn buffered(&self) -> usize {
        self.buffer.capacity().max(self.log_line.capacity())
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
            b'\n' | b'\r' => {
                self.line += u64::from(over == b'\n');
                self.indent = 0;
                self.is_at_line_start = true;
            }
            b' ' | b'\t' => self.indent += usize::from(self.is_at_line_start),
            _ => self.is_at_line_start = false,
        }
    }

    /// Gives the first byte of the next record.
    fn skip_separators(&mut self) -> Option<u8> {
        loop {
            let byte = self.peek()?;
            match byte {
                b' ' | b'\t' | b'\r' | b'\n' | b',' | DOS_END_OF_FILE | RECORD_SEPARATOR => {}
                0xEF if self.ahead(BOM.len()).starts_with(BOM) => self.start += BOM.len() - 1,
                b'[' if self.array_may_open && self.opens_array_of_objects() => {
                    (self.in_array, self.array_may_open) = (true, false);
                    self.arrays += 1;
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
        let indent = self.indent;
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
        if first != b'{' {
            return;
        }
        while let Some(byte) = self.peek() {
            let starts_line = self.is_at_line_start && !byte.is_ascii_whitespace();
            if starts_line && self.indent <= indent && byte != b'"' {
                if byte == b'}' {
                    self.advance(byte);
                }
                return;
            }
            // A stray space before the next line of JSON Lines does not make it part of this one.
            if starts_line && byte == b'{' && self.indent <= indent + 1 {
                return;
            }
            self.advance(byte);
        }
    }
}
