//! Sends a service each body as it was and as treated, and compares what it does.

mod comparison;
pub(super) mod guard;
mod seen;
mod shares;

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU32;
use std::pin::pin;
use std::thread::JoinHandle;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{HeaderMap, Method, Uri};
use prost_reflect::MessageDescriptor;
use tokio::sync::mpsc;

pub use comparison::{Comparison, Outcome};
pub use guard::Moved;

use super::{Error, Sender};
use crate::config::file::UpstreamProtocol;
use crate::config::{Target, settings};
use guard::Counter;
use seen::Seen;

/// The most that is held, to be sent between two readings of the guard's counter.
const TURN_PAIRS: usize = 1000;
const TURN_BYTES: usize = 32 << 20;

pub struct Against {
    pub url: String,
    pub ignore_fields: Vec<String>,
    pub compare_field: Option<String>,
    pub tolerance: f64,
    pub guard_metric: Option<String>,
    pub metrics_url: Option<String>,
    pub concurrency: usize,
    /// Calls a second.
    pub rate: NonZeroU32,
}

impl Against {
    /// `usual` is how the proxy would connect.
    pub fn start(self, usual: &settings::Upstream) -> Result<Comparer, Error> {
        let (settings, path) = destination("--against", &self.url, usual)?;
        let (page_settings, page) = match &self.metrics_url {
            Some(url) => destination("--metrics-url", url, usual)?,
            None => (settings.clone(), None),
        };
        let page_settings =
            settings::Upstream { protocol: UpstreamProtocol::Http1, ..page_settings };
        let (url, measures_guard) = (self.url.clone(), self.guard_metric.is_some());
        let (pairs, waiting) = mpsc::channel(self.concurrency);
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                let page = page.unwrap_or_else(|| "/metrics".into());
                let counter =
                    self.guard_metric.clone().map(|name| Counter::new(name, page_settings, page));
                Calls::new(self, settings).compare(waiting, counter).await
            })
        });
        Ok(Comparer { url, path, measures_guard, pairs, thread })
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

/// One recorded request in its two forms.
pub(super) struct Pair {
    pub(super) line: u64,
    pub(super) target: String,
    /// The row of each item's variant.
    pub(super) items: Vec<Option<usize>>,
    /// The rows of the items that were edited.
    pub(super) edited: Vec<usize>,
    pub(super) original: (HeaderMap, Bytes),
    /// Absent if sordino would reject the request.
    pub(super) treated: Option<(HeaderMap, Bytes)>,
    /// The type of the answer, if the route has a schema.
    pub(super) answer: Option<MessageDescriptor>,
}

impl Pair {
    fn rows(&self) -> Vec<usize> {
        let mut rows: Vec<_> = self.items.iter().flatten().copied().collect();
        rows.sort_unstable();
        rows.dedup();
        rows
    }

    /// As it was, as treated, and as it was again, so that a drift in the service shows in the
    /// originals. A body that is not edited has no answers to compare, and needs no third call.
    fn forms(&self) -> [Option<&(HeaderMap, Bytes)>; 3] {
        let again = (!self.edited.is_empty()).then_some(&self.original);
        [Some(&self.original), self.treated.as_ref(), again]
    }
}

#[derive(Default)]
pub(super) struct Findings {
    /// Of each row that had a pair.
    pub(super) rows: BTreeMap<usize, Comparison>,
    pub(super) guard: Option<Moved>,
}

/// Makes the calls on a thread of its own, so that a slow file holds up none that is in flight.
pub struct Comparer {
    pub(super) url: String,
    /// The URL's own path, which beats every other.
    pub(super) path: Option<String>,
    /// It wants every request, and not only those that are edited.
    pub(super) measures_guard: bool,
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

/// By the position of a form; absent for one that was not sent.
type Answers = [Option<io::Result<Seen>>; 3];

struct Calls {
    against: Against,
    sender: Sender,
    pace: DefaultDirectRateLimiter,
}

impl Calls {
    fn new(against: Against, settings: settings::Upstream) -> Self {
        // A burst of 10 ms' worth makes up for the timer's grain, and no more.
        let burst = NonZeroU32::new(against.rate.get() / 100).unwrap_or(NonZeroU32::MIN);
        let pace = RateLimiter::direct(Quota::per_second(against.rate).allow_burst(burst));
        Self { against, sender: Sender::new(settings.into()), pace }
    }

    async fn compare(
        self,
        mut waiting: mpsc::Receiver<Pair>,
        mut counter: Option<Counter>,
    ) -> io::Result<Findings> {
        let mut findings = Findings::default();
        match &mut counter {
            None => self.one_by_one(&mut waiting, &mut findings).await?,
            Some(counter) => self.in_turns(&mut waiting, counter, &mut findings).await?,
        }
        for comparison in findings.rows.values_mut() {
            comparison.conclude(&self.against, counter.as_ref());
        }
        Ok(findings)
    }

    async fn one_by_one(
        &self,
        waiting: &mut mpsc::Receiver<Pair>,
        findings: &mut Findings,
    ) -> io::Result<()> {
        let calls = stream::poll_fn(|cx| waiting.poll_recv(cx)).map(async |pair| {
            let answers =
                [self.call(&pair, 0).await, self.call(&pair, 1).await, self.call(&pair, 2).await];
            (pair, answers)
        });
        let mut calls = pin!(calls.buffer_unordered(self.against.concurrency));
        while let Some((pair, answers)) = calls.next().await {
            findings.add(&pair, &answers)?;
        }
        Ok(())
    }

    /// The counter does not say which request moved it. So it is read around each form of each
    /// variant's requests, while nothing else is in flight.
    async fn in_turns(
        &self,
        waiting: &mut mpsc::Receiver<Pair>,
        counter: &mut Counter,
        findings: &mut Findings,
    ) -> io::Result<()> {
        counter.check_that_it_rests().await?;
        let mut total = Moved::default();
        while let Some(turn) = next_turn(waiting).await {
            for (rows, pairs) in turn {
                let mut answers: Vec<Answers> = pairs.iter().map(|_| Answers::default()).collect();
                let mut moves = [0.0; 3];
                for (form, moved) in moves.iter_mut().enumerate() {
                    let calls = pairs.iter().zip(&mut answers);
                    stream::iter(calls)
                        .for_each_concurrent(self.against.concurrency, async |(pair, answers)| {
                            answers[form] = self.call(pair, form).await;
                        })
                        .await;
                    *moved = counter.advance().await?;
                }
                let moved = Moved { originals: moves[0], treated: moves[1] };
                total += moved;
                for row in rows {
                    *findings.rows.entry(row).or_default().guard.get_or_insert_default() += moved;
                }
                pairs.iter().zip(&answers).try_for_each(|(pair, it)| findings.add(pair, it))?;
            }
        }
        findings.guard = Some(total);
        Ok(())
    }

    async fn call(&self, pair: &Pair, form: usize) -> Option<io::Result<Seen>> {
        let (headers, body) = pair.forms()[form]?;
        self.pace.until_ready().await;
        let answer = self.sender.call(Method::POST, &pair.target, headers.clone(), body.clone());
        Some(answer.await.map(|answer| Seen::of(&answer, pair.answer.clone(), &self.against)))
    }
}

/// The next pairs, by the rows that they have.
async fn next_turn(waiting: &mut mpsc::Receiver<Pair>) -> Option<BTreeMap<Vec<usize>, Vec<Pair>>> {
    let (mut turn, mut count, mut bytes) = (BTreeMap::<_, Vec<_>>::new(), 0, 0);
    while count < TURN_PAIRS
        && bytes < TURN_BYTES
        && let Some(pair) = waiting.recv().await
    {
        count += 1;
        bytes += pair.forms().iter().flatten().map(|(_, body)| body.len()).sum::<usize>();
        turn.entry(pair.rows()).or_default().push(pair);
    }
    (count > 0).then_some(turn)
}

impl Findings {
    /// Fails if nothing listens, because every further call would fail too.
    fn add(&mut self, pair: &Pair, answers: &Answers) -> io::Result<()> {
        if let Some(Err(error)) = &answers[0]
            && error.kind() == io::ErrorKind::ConnectionRefused
            && answers.iter().flatten().all(Result::is_err)
        {
            return Err(io::Error::other(error.to_string()));
        }
        for row in pair.rows() {
            match answers.each_ref().map(Option::as_ref) {
                [Some(original), Some(treated), Some(again)] if pair.edited.contains(&row) => {
                    let is_own: Vec<_> = pair.items.iter().map(|it| *it == Some(row)).collect();
                    let comparison = self.rows.entry(row).or_default();
                    comparison.add(pair.line, [original, treated, again], &is_own);
                }
                _ => {
                    let Some(comparison) = self.rows.get_mut(&row) else { continue };
                    comparison.add_unedited(answers.iter().flatten());
                }
            }
        }
        Ok(())
    }
}
