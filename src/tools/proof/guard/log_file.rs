//! Counts the guard's warnings among the lines that a growing file gains.
//!
//! Logs lag. So each reading waits until the file has gained no warning for 1.2 s, or for twice the
//! lag that the first warnings showed, and those may take 10 s. The first 64 KiB of each line are
//! searched.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use regex::Regex;

/// The file has settled once it has gained no warning for this long, or for twice its lag.
const LEAST_QUIET: Duration = Duration::from_millis(1200);
/// How long the first warning may take.
const LONGEST_LAG: Duration = Duration::from_secs(10);
/// A file that still gains warnings after this long has another source for them.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);
/// Only so much of a line is searched.
const MAX_LINE_BYTES: usize = 64 << 10;

pub struct LogFile {
    pub path: PathBuf,
    pub pattern: Regex,
    reader: BufReader<File>,
    /// The line that has not ended yet.
    line: Vec<u8>,
    lines_gained: u64,
    pub bytes_gained: u64,
    quiet: Duration,
}

impl LogFile {
    pub fn open(path: &Path, pattern: Regex) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other(
                "it is not a regular file; write the log to one, as `>app.log` does",
            ));
        }
        let mut file = File::open(path)?;
        file.seek(SeekFrom::End(0))?;
        let (path, reader) = (path.to_owned(), BufReader::new(file));
        Ok(Self {
            path,
            pattern,
            reader,
            line: Vec::new(),
            lines_gained: 0,
            bytes_gained: 0,
            quiet: LEAST_QUIET,
        })
    }

    /// Waits for the file to settle, and gives the warnings that it has gained. If some are
    /// `expected`, it waits longer for the first, and learns the lag from that.
    pub async fn advance(&mut self, expected: bool) -> io::Result<f64> {
        let (began, mut warnings) = (Instant::now(), 0);
        let mut end = began + if expected { LONGEST_LAG } else { self.quiet };
        loop {
            let gained = self.read().map_err(|error| self.error(&error.to_string()))?;
            let now = Instant::now();
            if gained > 0 {
                if expected {
                    self.quiet = self.quiet.max((now - began).min(LONGEST_LAG) * 2);
                }
                (warnings, end) = (warnings + gained, now + self.quiet);
            } else if now >= end {
                return Ok(warnings as f64);
            }
            if now > began + LONGEST_WAIT {
                return Err(
                    self.error("it rises even when `replay` sends nothing; use an instance that has no other callers")
                );
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Gives the warnings among the lines that have ended.
    fn read(&mut self) -> io::Result<u64> {
        if self.path.metadata()?.len() < self.reader.stream_position()? {
            return Err(io::Error::other("it was truncated or rotated, so lines may be lost"));
        }
        let (mut warnings, mut piece) = (0, Vec::new());
        while self.reader.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut piece)? > 0 {
            let has_ended = piece.ends_with(b"\n");
            self.bytes_gained += piece.len() as u64;
            self.line.append(&mut piece);
            self.line.truncate(MAX_LINE_BYTES);
            if has_ended {
                let line = String::from_utf8_lossy(&self.line);
                warnings += u64::from(self.pattern.is_match(line.trim_end_matches(['\r', '\n'])));
                self.lines_gained += 1;
                self.line.clear();
            }
        }
        Ok(warnings)
    }

    pub fn absence(&self) -> String {
        match self.lines_gained {
            0 => "the file gained no line; the service may buffer its output".into(),
            lines => format!("none of the {lines} lines that it gained matches --guard-pattern"),
        }
    }

    fn error(&self, problem: &str) -> io::Error {
        io::Error::other(format!("--guard-log {}: {problem}", self.path.display()))
    }
}
