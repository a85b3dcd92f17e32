//! Sends a service each body as it was and as treated, and compares what it does.
//!
//! The experiment is a [`trial`], which sends one request twice as it was and once edited, in
//! random order. A request is usually sent 6 to 8 times in all, and some up to about 70 times.
//! Answers are compared field by field, as JSON, with their status and headers. Protobuf is decoded
//! by the route's schema first, and a field that the schema lacks has a name such as `#7`. `Date`,
//! `ETag` and the headers of the transport are not compared.
//!
//! - The result is `changed` if the edited request's answer is the odd one out for one request in
//!   11 trials in a row, or for more requests than a chance of 0.1% explains.
//! - A field that differs between two answers to one original is noise. It is left out, and named
//!   in the reason and in `left_out`. If that field is the decision, [`shares`] compares it.
//! - The result is `inconclusive` if there is noise that is neither a time nor an id while no
//!   decision field is known, since the noise may be the decision. It also is if a difference does
//!   not come back when the request is sent again, if half of the originals fail, or if every
//!   request gets the same decision and `record` has replaced values in them. A 200 with a
//!   top-level `error` or `errors` is a failure.
//!
//! The decision is `--compare-field`, or else the route's `fields.decision`, or else the field
//! whose name ends in `action`, `arm` or `decision`.

mod calls;
mod cohorts;
mod comparison;
mod contrast;
mod cost;
mod differences;
mod evidence;
mod fields;
mod first_answers;
mod guard;
mod measurements;
mod memory;
mod outage;
mod outcome;
mod pace;
mod pair;
mod seen;
mod shares;
mod trial;
mod turn;

use std::io;
use std::num::NonZeroU32;
use std::thread::JoinHandle;

use tokio::sync::mpsc;

pub use comparison::Comparison;
pub use cost::Cost;
pub use guard::{Guard, Moved};
pub use outage::{Loss, Outage};
pub use outcome::Outcome;
pub use pair::{Call, Pair};
pub use turn::Results;

use super::traffic::Error;
use crate::admin::guard_counter::Counter;
use crate::config::settings;
use calls::Calls;
use guard::{LogFile, Meter, Source};

pub struct Against {
    pub url: String,
    pub ignore_fields: Vec<String>,
    pub compare_field: Option<String>,
    pub tolerance: f64,
    pub guard: Option<Guard>,
    pub concurrency: usize,
    /// Calls a second.
    pub rate: NonZeroU32,
}

impl Against {
    /// `usual` is how the proxy would connect.
    pub fn start(mut self, usual: &settings::Upstream) -> Result<Comparer, Error> {
        let (settings, path) =
            usual.at(&self.url).map_err(|error| Error::Usage(format!("--against: {error}")))?;
        let meter = match self.guard.take() {
            None => None,
            Some(Guard::Metric { selector, url }) => {
                let counter = Counter::new(selector, &settings, url.as_deref())
                    .map_err(|error| Error::Usage(format!("--metrics-url: {error}")))?;
                Some(Meter::new(Source::Counter(counter.into())))
            }
            Some(Guard::Log { path, pattern }) => {
                let unusable =
                    |error| Error::Usage(format!("--guard-log {}: {error}", path.display()));
                Some(Meter::new(Source::Log(LogFile::open(&path, pattern).map_err(unusable)?)))
            }
        };
        let url = self.url.clone();
        let compare_field = self.compare_field.clone();
        let (pairs, waiting) = mpsc::channel(self.concurrency);
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build_local(Default::default())?;
            runtime
                .block_on(async { turn::compare(Calls::new(self, settings), meter, waiting).await })
        });
        Ok(Comparer { url, path, compare_field, pairs, thread })
    }
}

/// Makes the calls on a thread of its own, so that a slow file holds up none that is in flight.
pub struct Comparer {
    pub url: String,
    /// The URL's own path, which beats every other.
    pub path: Option<String>,
    pub compare_field: Option<String>,
    pairs: mpsc::Sender<Pair>,
    thread: JoinHandle<io::Result<Results>>,
}

impl Comparer {
    /// Waits for room. If this fails, [`Comparer::finish`] says why.
    pub fn offer(&self, pair: Pair) -> Result<(), Error> {
        self.pairs.blocking_send(pair).map_err(|_| Error::Failed("the comparison stopped".into()))
    }

    pub fn finish(self) -> Result<Results, Error> {
        drop(self.pairs);
        let compared = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        compared.map_err(|error| Error::Failed(error.to_string()))
    }
}
