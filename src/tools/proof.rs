//! Sends a service each body as it was and as treated, and compares what it does.

mod calls;
mod comparison;
mod cost;
mod guard;
mod memory;
mod outcome;
mod pair;
mod seen;
mod shares;
mod turn;

use std::io;
use std::num::NonZeroU32;
use std::thread::JoinHandle;

use http::Uri;
use tokio::sync::mpsc;

pub use comparison::Comparison;
pub use cost::Cost;
pub use guard::{Guard, Moved, Selector};
pub use outcome::Outcome;
pub(super) use pair::Pair;
pub(super) use turn::Findings;

use super::traffic::Error;
use crate::config::file::UpstreamProtocol;
use crate::config::{Target, settings};
use calls::Calls;
use guard::{Counter, LogFile, Meter, Source};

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
        let (settings, path) = destination("--against", &self.url, usual)?;
        let meter = match self.guard.take() {
            None => None,
            Some(Guard::Metric { selector, url }) => {
                let (settings, page) = match &url {
                    Some(url) => destination("--metrics-url", url, usual)?,
                    None => (settings.clone(), None),
                };
                let settings = settings::Upstream { protocol: UpstreamProtocol::Http1, ..settings };
                let page = page.unwrap_or_else(|| "/metrics".into());
                Some(Meter::new(Source::Counter(Counter::new(selector, settings, page).into())))
            }
            Some(Guard::Log { path, pattern }) => {
                let unusable =
                    |error| Error::Usage(format!("--guard-log {}: {error}", path.display()));
                Some(Meter::new(Source::Log(LogFile::open(&path, pattern).map_err(unusable)?)))
            }
        };
        let url = self.url.clone();
        let (pairs, waiting) = mpsc::channel(self.concurrency);
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime
                .block_on(async { turn::compare(Calls::new(self, settings), meter, waiting).await })
        });
        Ok(Comparer { url, path, pairs, thread })
    }
}

/// How to connect to a URL, and its path if it has one.
fn destination(
    flag: &str,
    url: &str,
    usual: &settings::Upstream,
) -> Result<(settings::Upstream, Option<String>), Error> {
    let uri = url.parse::<Uri>().ok().filter(|_| !url.starts_with("unix:"));
    let target = uri.as_ref().map_or_else(|| url.parse(), Target::of_url);
    let target = target.map_err(|error| Error::Usage(format!("{flag}: {error}")))?;
    let path = uri.as_ref().and_then(Uri::path_and_query).filter(|own| own.path() != "/");
    Ok((
        settings::Upstream { url: url.into(), target, ..usual.clone() },
        path.map(|it| it.to_string()),
    ))
}

/// Makes the calls on a thread of its own, so that a slow file holds up none that is in flight.
pub struct Comparer {
    pub(super) url: String,
    /// The URL's own path, which beats every other.
    pub(super) path: Option<String>,
    pairs: mpsc::Sender<Pair>,
    thread: JoinHandle<io::Result<Findings>>,
}

impl Comparer {
    /// Waits for room. If this fails, [`Comparer::finish`] says why.
    pub(super) fn offer(&self, pair: Pair) -> Result<(), Error> {
        self.pairs.blocking_send(pair).map_err(|_| Error::Failed("the comparison stopped".into()))
    }

    pub(super) fn finish(self) -> Result<Findings, Error> {
        drop(self.pairs);
        let compared = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        compared.map_err(|error| Error::Failed(error.to_string()))
    }
}
