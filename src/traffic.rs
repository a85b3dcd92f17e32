//! Recorded requests: reading them, suggesting a config from them, replaying them.

mod body_field;
pub mod compare;
#[cfg(any(test, fuzzing))]
pub mod oracle;
mod records;
pub mod replay;
mod sender;
pub mod suggest;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub use sender::{Answer, Sender};

use records::Records;

/// Bad records that are shown with their line. The rest are only counted.
const BAD_RECORDS_SHOWN: usize = 20;

#[derive(Debug)]
pub enum Error {
    /// The arguments are wrong.
    Usage(String),
    Failed(String),
}

/// How reading a file went.
#[derive(Debug, Default, Serialize)]
pub struct Reading {
    /// Bad ones included.
    pub records: u64,
    pub bad_records: u64,
    pub first_bad_records: Vec<BadRecord>,
}

#[derive(Debug, Serialize)]
pub struct BadRecord {
    pub line: u64,
    pub error: String,
}

/// Why a visitor does not take a body.
enum Skip {
    /// Counted, and the rest goes on.
    BadRecord(String),
    Stop(Error),
}

pub struct Traffic {
    name: String,
    file: File,
    body_field: Option<String>,
    /// Each body is an array, so a `[` in the file does not open a list of records.
    bodies_are_arrays: bool,
}

impl Traffic {
    /// `-` is stdin.
    pub fn open(path: &Path, body_field: Option<String>) -> Result<Self, Error> {
        let (name, file) = match path.to_str() {
            Some("-") => ("stdin".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from)),
            _ if path.is_dir() => {
                (path.display().to_string(), Err(io::ErrorKind::IsADirectory.into()))
            }
            _ => (path.display().to_string(), File::open(path)),
        };
        let file = file.map_err(|error| Error::Usage(format!("cannot read {name}: {error}")))?;
        Ok(Self { name, file, body_field, bodies_are_arrays: false })
    }

    fn with_arrays(self, bodies_are_arrays: bool) -> Self {
        Self { bodies_are_arrays, ..self }
    }

    fn unreadable(&self, error: io::Error) -> Error {
        Error::Failed(format!("cannot read {}: {error}", self.name))
    }

    /// Goes back to the start. What cannot seek, a pipe for one, is first copied to a file that
    /// has no name, and so is gone when the process ends.
    fn rewind(&mut self) -> Result<(), Error> {
        if self.file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            return self.file.rewind().map_err(|error| self.unreadable(error));
        }
        let spool = tempfile::tempfile().and_then(|mut spool| {
            io::copy(&mut self.file, &mut spool)?;
            spool.rewind().map(|()| spool)
        });
        let no_room =
            |error| Error::Failed(format!("cannot copy {} to $TMPDIR: {error}", self.name));
        self.file = spool.map_err(no_room)?;
        Ok(())
    }

    /// Calls `visit` with the line and bytes of each body. Fails if it takes none.
    fn each_body(
        &self,
        mut visit: impl FnMut(u64, &[u8]) -> Result<(), Skip>,
    ) -> Result<Reading, Error> {
        let mut records = Records::new(self.decoded().map_err(|error| self.unreadable(error))?);
        if self.bodies_are_arrays && self.body_field.is_none() {
            records.read_arrays();
        }
        let mut reading = Reading::default();
        while let Some((line, record)) = records.next() {
            reading.records += 1;
            let body = record.and_then(|record| match &self.body_field {
                Some(path) => body_field::extract(record, path),
                None => Ok(record.into()),
            });
            match body.map_err(Skip::BadRecord).and_then(|body| visit(line, &body)) {
                Ok(()) => {}
                Err(Skip::Stop(error)) => return Err(error),
                Err(Skip::BadRecord(error)) => {
                    reading.bad_records += 1;
                    if reading.first_bad_records.len() < BAD_RECORDS_SHOWN {
                        reading.first_bad_records.push(BadRecord { line, error });
                    }
                }
            }
        }
        if reading.bad_records < reading.records {
            return Ok(reading);
        }
        Err(Error::Failed(match reading.first_bad_records.first() {
            None => format!("{} has no records: it is empty", self.name),
            Some(BadRecord { line, error }) => format!(
                "{} has no usable record among {}; the first, on line {line}: {error}",
                self.name,
                grouped(reading.records),
            ),
        }))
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

/// Drawn on stderr, and only if that is a terminal.
fn progress(size: Option<u64>) -> ProgressBar {
    let (bar, template) = match size {
        Some(size) => (ProgressBar::new(size), "{wide_bar} {bytes}/{total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} read"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// A count with commas between its thousands.
pub fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}
