//! Counts the guard's warnings, by the service's own counter or by the lines of its log.
//!
//! After the trials of up to 1,000 requests, each variant's are sent once more edited and once more
//! as they were, and the count is read around each run. If the last originals do not move it, the
//! service may warn only about requests that are new to it, and the result is `inconclusive`. A
//! batch's warnings count for each variant in it, and once in the total.

mod log_file;

use std::io;
use std::ops::AddAssign;
use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;
use serde::Serialize;

pub use log_file::LogFile;

use super::pair::Form;
use crate::admin::guard_counter::{Counter, Selector};

/// How long a counter has to stand still before the first call.
const REST: Duration = Duration::from_millis(300);

/// Where the guard's warnings show.
pub enum Guard {
    /// Without a URL, the page is the service's `/metrics`.
    Metric {
        selector: Selector,
        url: Option<String>,
    },
    Log {
        path: PathBuf,
        pattern: Regex,
    },
}

/// How far the guard's count moved for the bodies as they were, and as treated.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Moved {
    pub originals: f64,
    pub treated: f64,
}

impl Moved {
    pub fn of(&mut self, form: Form) -> &mut f64 {
        match form {
            Form::Original => &mut self.originals,
            Form::Treated => &mut self.treated,
        }
    }
}

/// What the service's log has gained while the guard was measured, in all of its lines.
#[derive(Debug, Default)]
pub struct LogBytes {
    bytes: Moved,
    requests: Moved,
}

impl LogBytes {
    pub fn add(&mut self, form: Form, bytes: u64, requests: usize) {
        *self.bytes.of(form) += bytes as f64;
        *self.requests.of(form) += requests as f64;
    }

    pub fn per_request(&self) -> Moved {
        Moved {
            originals: self.bytes.originals / self.requests.originals,
            treated: self.bytes.treated / self.requests.treated,
        }
    }
}

impl AddAssign for Moved {
    fn add_assign(&mut self, other: Self) {
        self.originals += other.originals;
        self.treated += other.treated;
    }
}

pub struct Meter {
    source: Source,
    /// It has moved for requests that the service had not seen before.
    has_moved_at_first: bool,
}

pub enum Source {
    Counter(Box<Counter>),
    Log(LogFile),
}

impl Meter {
    pub fn new(source: Source) -> Self {
        Self { source, has_moved_at_first: false }
    }

    /// What a message calls it.
    pub fn name(&self) -> String {
        match &self.source {
            Source::Counter(counter) => format!("`{}`", counter.selector),
            Source::Log(log) => format!("the count of `{}` in {}", log.pattern, log.path.display()),
        }
    }

    pub async fn check_that_it_rests(&mut self) -> io::Result<()> {
        // A log begins with what `kubectl logs` had to catch up on.
        self.advance().await?;
        tokio::time::sleep(REST).await;
        if self.advance().await? > 0.0 {
            let advice = "use an instance that has no other callers";
            return Err(io::Error::other(format!(
                "{} rises even when `replay` sends nothing; {advice}",
                self.name()
            )));
        }
        Ok(())
    }

    /// Reads it again, and gives how far it has moved.
    pub async fn advance(&mut self) -> io::Result<f64> {
        match &mut self.source {
            Source::Counter(counter) => counter.advance().await,
            Source::Log(log) => log.advance(false).await,
        }
    }

    /// The bytes that the log has gained so far, if it is one.
    pub fn log_bytes(&self) -> Option<u64> {
        match &self.source {
            Source::Counter(_) => None,
            Source::Log(log) => Some(log.bytes_gained),
        }
    }

    /// Call it after the trials. If there were any, their originals should have made the guard warn.
    pub async fn skip_first_warnings(&mut self, had_trials: bool) -> io::Result<()> {
        let moved = match &mut self.source {
            Source::Counter(counter) => counter.advance().await?,
            Source::Log(log) => log.advance(had_trials && !self.has_moved_at_first).await?,
        };
        self.has_moved_at_first |= moved > 0.0;
        Ok(())
    }

    /// Why originals may not have moved it.
    pub fn why_still(&self) -> String {
        if self.has_moved_at_first {
            return "it moves for other requests, or only for one that is new, so the service may \
                    answer from a cache"
                .into();
        }
        match &self.source {
            Source::Counter(counter) => counter
                .absence()
                .unwrap_or_else(|| "it may count something other than the guard's warnings".into()),
            Source::Log(log) => log.absence(),
        }
    }
}
