//! Reads a file of recorded requests, for `suggest` and `replay`.
//!
//! A line may have a prefix of up to 512 bytes with no quote in it, as container runtimes and
//! loggers write, and words behind its JSON. Lines that the runtime marks as partial are joined. A
//! line of CSV, logfmt, Python's `repr` or nginx's `\x22` escapes is a bad record, whose message
//! names that form. A raw HTTP capture is refused if it has answers or several paths in it.

pub mod body_field;
pub mod decode;
pub mod feedback;
mod foreign;
mod log_fields;
mod log_prefix;
pub mod records;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use http::{HeaderMap, Method, Uri};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use smallvec::{SmallVec, smallvec};

use crate::numbers::grouped;
use crate::record::Record;
pub use log_fields::LogFields;
use log_fields::PathWatch;
use records::Records;

/// Bad records that are shown with their line. The rest are only counted.
const BAD_RECORDS_SHOWN: usize = 20;
/// Input may be endless. It is given up if this much of it has had no usable record.
const MAX_UNUSABLE_MIB: u64 = 64;
const MAX_UNUSABLE_RECORDS: u64 = 100_000;
/// The most of a pipe that is kept to be read again.
const MAX_SPOOL_MIB: u64 = 1024;

#[derive(Debug)]
pub enum Error {
    /// The arguments are wrong.
    Usage(String),
    Failed(String),
}

/// How reading a file went.
#[derive(Debug, Default, Serialize)]
pub struct ReadSummary {
    /// Bad ones included.
    pub records: u64,
    pub bad_records: u64,
    pub first_bad_records: Vec<BadRecord>,
    /// Records of requests to a path that has no route.
    pub other_requests: u64,
    /// The arrays that the records were in.
    #[serde(skip)]
    pub arrays: u64,
    /// The target of the first of the other requests.
    #[serde(skip)]
    other_target: Option<Uri>,
}

impl ReadSummary {
    /// Hands a request to the visitor, and counts what became of it. Says whether it was usable.
    fn visit(
        &mut self,
        line: u64,
        request: Result<Recorded, String>,
        visitor: &mut impl FnMut(&Recorded) -> Result<(), Skip>,
    ) -> Result<bool, Error> {
        self.records += 1;
        let error = match request {
            Err(error) => error,
            Ok(request) => match visitor(&request) {
                Ok(()) => return Ok(true),
                Err(Skip::Other) => {
                    self.other_requests += 1;
                    self.other_target = self.other_target.take().or(request.target);
                    return Ok(true);
                }
                Err(Skip::Stop(error)) => return Err(error),
                Err(Skip::BadRecord(error)) => error,
            },
        };
        self.bad_records += 1;
        if self.first_bad_records.len() < BAD_RECORDS_SHOWN {
            self.first_bad_records.push(BadRecord { line, error });
        }
        Ok(false)
    }

    /// `name` is that of the file.
    fn why_none_was_taken(&self, name: &str) -> String {
        if let Some(BadRecord { line, error }) = self.first_bad_records.first() {
            let records = grouped(self.records);
            format!(
                "{name} has no usable record among {records}; the first, on line {line}: {error}"
            )
        } else if let Some(target) = &self.other_target {
            let path = target.path();
            format!("no request in {name} has the path of a route; the first is to {path:?}")
        } else {
            format!("{name} has no records: it is empty")
        }
    }
}

#[derive(Debug, Serialize)]
pub struct BadRecord {
    pub line: u64,
    pub error: String,
}

/// One request of a traffic file.
#[derive(Clone)]
pub struct Recorded {
    pub line: u64,
    /// Absent, like all headers, for a bare body.
    pub target: Option<Uri>,
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Where `record` has replaced a value.
    pub stand_ins: BTreeSet<String>,
}

impl Recorded {
    fn of(line: u64, record: Record) -> Result<Self, String> {
        let method = record.method()?;
        let stand_ins = record.redacted.clone();
        let (target, headers, body) = record.into_request()?;
        Ok(Self { line, target: Some(target), method, headers, body: body.into(), stand_ins })
    }

    /// A body that was stored without its path and its headers.
    fn bare(line: u64, body: Bytes) -> Self {
        let (headers, stand_ins) = (HeaderMap::new(), BTreeSet::new());
        Self { line, target: None, method: Method::POST, headers, body, stand_ins }
    }
}

/// Why a visitor does not take a request.
pub enum Skip {
    /// It is no decision request.
    Other,
    /// Counted, and the rest goes on.
    BadRecord(String),
    Stop(Error),
}

pub struct Traffic {
    name: String,
    file: File,
    log_fields: Option<LogFields>,
    /// Each body is an array, so a `[` in the file does not open a list of records.
    bodies_are_arrays: bool,
}

impl Traffic {
    /// `-` is stdin.
    pub fn open(path: &Path, log_fields: Option<LogFields>) -> Result<Self, Error> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "stdin".into() } else { path.display().to_string() };
        let file = if is_stdin {
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else if path.is_dir() {
            Err(io::ErrorKind::IsADirectory.into())
        } else {
            File::open(path)
        };
        let file = file.map_err(|error| Error::Usage(format!("cannot read {name}: {error}")))?;
        Ok(Self { name, file, log_fields, bodies_are_arrays: false })
    }

    pub fn with_arrays(self, bodies_are_arrays: bool) -> Self {
        Self { bodies_are_arrays, ..self }
    }

    fn unreadable(&self, error: io::Error) -> Error {
        Error::Failed(format!("cannot read {}: {error}", self.name))
    }

    /// Goes back to the start. What cannot seek, a pipe for one, is first copied to a file that
    /// has no name, and so is gone when the process ends.
    pub fn rewind(&mut self) -> Result<(), Error> {
        if self.file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            return self.file.rewind().map_err(|error| self.unreadable(error));
        }
        let (name, folder) = (&self.name, std::env::temp_dir());
        let (spool, copied) = self.copy_to_a_temporary_file().map_err(|error| {
            Error::Failed(format!(
                "{name} is read more than once, and cannot be copied to {}: {error}; mount a \
                 writable folder there, as with `docker run --tmpfs /tmp`, or name one in TMPDIR",
                folder.display()
            ))
        })?;
        if copied > MAX_SPOOL_MIB << 20 {
            let advice = "take a sample of it, or save it as a file";
            return Err(Error::Failed(format!(
                "{name} has more than {MAX_SPOOL_MIB} MiB; {advice}"
            )));
        }
        self.file = spool;
        Ok(())
    }

    /// It stops just past the limit, and also gives the number of bytes that it has copied.
    fn copy_to_a_temporary_file(&self) -> io::Result<(File, u64)> {
        let mut spool = tempfile::tempfile()?;
        let copied = io::copy(&mut (&self.file).take((MAX_SPOOL_MIB << 20) + 1), &mut spool)?;
        spool.rewind()?;
        Ok((spool, copied))
    }

    /// Calls `visit` with each request. Fails if it takes none.
    pub fn each_request(
        &self,
        mut visit: impl FnMut(&Recorded) -> Result<(), Skip>,
    ) -> Result<ReadSummary, Error> {
        // The first usable record lifts this limit.
        let bytes_left = Cell::new(Some(MAX_UNUSABLE_MIB << 20));
        let input = self.decoded().map_err(|error| self.unreadable(error))?;
        let mut records = Records::new(Limited { input, left: &bytes_left });
        if self.bodies_are_arrays && self.log_fields.is_none() {
            records.read_arrays();
        }
        let mut summary = ReadSummary::default();
        let mut paths = PathWatch::default();
        while let Some((line, record)) = records.next() {
            if let (Ok(record), Some(LogFields { body, path: None })) = (&record, &self.log_fields)
                && let Err(advice) = paths.check(record, body)
            {
                return Err(Error::Failed(format!("{}, line {line}: {advice}", self.name)));
            }
            let requests = match record {
                Ok(record) => self.requests(line, record),
                Err(why) => smallvec![Err(why)],
            };
            for request in requests {
                if summary.visit(line, request, &mut visit)? {
                    bytes_left.set(None);
                }
            }
            if let Some((line, advice)) = records.refusal {
                return Err(Error::Failed(format!("{}, line {line}: {advice}", self.name)));
            }
            if bytes_left.get().is_some() && summary.records == MAX_UNUSABLE_RECORDS {
                break;
            }
        }
        if bytes_left.get() == Some(0) {
            let name = &self.name;
            return Err(Error::Failed(format!(
                "{name} has no usable record in its first {MAX_UNUSABLE_MIB} MiB"
            )));
        }
        summary.arrays = records.arrays;
        if summary.bad_records + summary.other_requests == summary.records {
            return Err(Error::Failed(summary.why_none_was_taken(&self.name)));
        }
        Ok(summary)
    }

    /// The requests in one record. Only a log record can have several.
    fn requests(&self, line: u64, record: &[u8]) -> SmallVec<[Result<Recorded, String>; 1]> {
        if let Some(fields) = &self.log_fields {
            return fields.requests(line, record).into();
        }
        let Some(record) = Record::parse(record) else {
            return smallvec![Ok(Recorded::bare(line, Bytes::copy_from_slice(record)))];
        };
        smallvec![Recorded::of(line, record)]
    }

    pub fn has_body_field(&self) -> bool {
        self.log_fields.is_some()
    }

    /// The file's text: inflated if it is gzip, and UTF-8 if it has a UTF-16 BOM.
    fn decoded(&self) -> io::Result<impl Read> {
        let size = self.file.metadata().ok().filter(|metadata| metadata.is_file()).map(|m| m.len());
        let mut input = BufReader::with_capacity(1 << 16, progress(size).wrap_read(&self.file));
        let inflated: Box<dyn Read> = match input.fill_buf()?.first() {
            Some(0x1f) => Box::new(MultiGzDecoder::new(input)),
            _ => Box::new(input),
        };
        Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(inflated))
    }
}

/// Ends after the bytes that are `left`, unless that limit is lifted first.
struct Limited<'l, R> {
    input: R,
    left: &'l Cell<Option<u64>>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.by_ref().take(self.left.get().unwrap_or(u64::MAX)).read(buffer)?;
        self.left.set(self.left.get().map(|left| left - read as u64));
        Ok(read)
    }
}

/// Drawn on stderr, and only if that is a terminal.
fn progress(size: Option<u64>) -> ProgressBar {
    let (bar, template) = match size {
        Some(size) => (ProgressBar::new(size), "{wide_bar} {bytes}/{total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} read"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
