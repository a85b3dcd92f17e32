//! Sends a service each body as it was and as treated, and compares its answers.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::Arc;
use std::thread::JoinHandle;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use governor::{Quota, RateLimiter};
use http::{HeaderMap, Method, Uri};
use serde::Serialize;
use serde_json::Value;
use strum::Display;
use tokio::sync::mpsc;

use super::{Answer, Error, Sender, grouped};
use crate::config::{Target, settings};

const EXAMPLES: usize = 3;
const EXAMPLE_BYTES: usize = 400;

pub struct Against {
    pub url: String,
    pub ignore_fields: Vec<String>,
    pub concurrency: usize,
    /// Calls a second.
    pub rate: NonZeroU32,
}

impl Against {
    /// `usual` is how the proxy would connect, and `path` is the target for a URL that has none.
    pub fn start(self, usual: &settings::Upstream, path: Option<&str>) -> Result<Comparer, Error> {
        let wrong = |error: String| Error::Usage(format!("--against: {error}"));
        let url = self.url.parse::<Uri>().ok().filter(|_| !self.url.starts_with("unix:"));
        let target =
            url.as_ref().map_or_else(|| self.url.parse(), Target::of_url).map_err(wrong)?;
        let settings = settings::Upstream { url: self.url.clone(), target, ..usual.clone() };
        let own = url.as_ref().and_then(Uri::path_and_query).filter(|own| own.path() != "/");
        let path = own.map(|own| own.as_str()).or(path);
        let path =
            path.ok_or_else(|| wrong("the route's path is a template; give --path".into()))?;
        Ok(Comparer::start(path.to_owned(), settings.into(), self))
    }
}

/// One recorded request in its two forms.
pub(super) struct Pair {
    /// The rows of the variants whose items were edited.
    pub(super) rows: Vec<usize>,
    pub(super) line: u64,
    pub(super) original: (HeaderMap, Bytes),
    pub(super) treated: (HeaderMap, Bytes),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Display, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Safe,
    Changed,
    #[default]
    Inconclusive,
}

/// How one variant's edited bodies fared.
#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    pub result: Outcome,
    pub reason: String,
    pub compared: u64,
    /// The treated body got another answer than the original.
    pub changed: u64,
    /// The original got two different answers.
    pub unstable: u64,
    /// A call got no answer.
    pub failed: u64,
    /// The original got a 2xx.
    #[serde(skip)]
    accepted: u64,
    pub examples: Vec<Example>,
}

/// Each answer is its status and the start of its body, or the error.
#[derive(Debug, Serialize)]
pub struct Example {
    pub line: u64,
    pub original: String,
    pub treated: String,
    pub repeated: String,
    #[serde(skip)]
    rank: Rank,
}

/// The order in which examples explain a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Unstable,
    Changed,
    Failed,
    Refused,
}

impl Comparison {
    fn add(&mut self, line: u64, answers: &[io::Result<Answer>; 3], ignored: &[String]) {
        self.compared += 1;
        let (count, rank) = match answers {
            [Ok(original), Ok(_), Ok(repeated)] if !same(original, repeated, ignored) => {
                (&mut self.unstable, Rank::Unstable)
            }
            [Ok(original), Ok(treated), Ok(_)] if !same(original, treated, ignored) => {
                (&mut self.changed, Rank::Changed)
            }
            [Ok(original), Ok(_), Ok(_)] if original.status.is_success() => {
                return self.accepted += 1;
            }
            [Ok(_), Ok(_), Ok(_)] => (&mut 0, Rank::Refused),
            _ => (&mut self.failed, Rank::Failed),
        };
        *count += 1;
        let [original, treated, repeated] = answers.each_ref().map(describe);
        self.examples.push(Example { line, original, treated, repeated, rank });
        self.examples.sort_by_key(|example| (example.rank, example.line));
        self.examples.truncate(EXAMPLES);
    }

    fn conclude(&mut self) {
        let of_all = |count| format!("{} of {}", grouped(count), grouped(self.compared));
        (self.result, self.reason) = if self.unstable > 0 {
            let advice = "it answers at random, or a field needs --ignore-field";
            let reason =
                format!("{} originals got two different answers: {advice}", of_all(self.unstable));
            (Outcome::Inconclusive, reason)
        } else if self.changed > 0 {
            (
                Outcome::Changed,
                format!("{} treated bodies got another answer", of_all(self.changed)),
            )
        } else if self.failed > 0 {
            (Outcome::Inconclusive, format!("{} bodies got no answer", of_all(self.failed)))
        } else if self.accepted == 0 {
            // Equal 404s prove nothing.
            (
                Outcome::Inconclusive,
                "no original got a 2xx; check the URL's path and --header".into(),
            )
        } else {
            self.examples.clear();
            (Outcome::Safe, format!("{} treated bodies got the same answer", of_all(self.compared)))
        };
        let telling = self.examples.first().map(|example| example.rank);
        self.examples.retain(|example| Some(example.rank) == telling);
    }
}

fn same(a: &Answer, b: &Answer, ignored: &[String]) -> bool {
    let parsed = |answer: &Answer| {
        let mut value = serde_json::from_slice(&answer.body).ok()?;
        ignored.iter().for_each(|path| remove(&mut value, path));
        Some(value)
    };
    a.status == b.status && (a.body == b.body || parsed(a).is_some_and(|a| Some(a) == parsed(b)))
}

/// Removes a dotted path, from each item where it leads through an array.
fn remove(value: &mut Value, path: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| remove(item, path)),
        Value::Object(members) => {
            members.remove(path);
            if let Some((key, below)) = path.split_once('.')
                && let Some(member) = members.get_mut(key)
            {
                remove(member, below);
            }
        }
        _ => {}
    }
}

fn describe(answer: &io::Result<Answer>) -> String {
    match answer {
        Ok(Answer { status, body }) => {
            let start = String::from_utf8_lossy(&body[..body.len().min(EXAMPLE_BYTES)]);
            format!("{} {}", status.as_u16(), start.trim_end())
        }
        Err(error) => format!("no answer: {error}"),
    }
}

type Comparisons = BTreeMap<usize, Comparison>;

/// Makes the calls on a thread of its own, so that a slow file holds up none that is in flight.
pub struct Comparer {
    pub(super) url: String,
    pairs: mpsc::Sender<Pair>,
    thread: JoinHandle<io::Result<Comparisons>>,
}

impl Comparer {
    fn start(target: String, settings: Arc<settings::Upstream>, against: Against) -> Self {
        let url = against.url.clone();
        let (pairs, waiting) = mpsc::channel(against.concurrency);
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(compare(waiting, &against, &target, &Sender::new(settings)))
        });
        Self { url, pairs, thread }
    }

    /// Waits for room. If this fails, [`Comparer::finish`] says why.
    pub(super) fn offer(&self, pair: Pair) -> Result<(), Error> {
        self.pairs.blocking_send(pair).map_err(|_| Error::Failed("the comparison stopped".into()))
    }

    /// The comparison of each row that had a pair.
    pub(super) fn finish(self) -> Result<Comparisons, Error> {
        drop(self.pairs);
        let compared = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        compared.map_err(|error| Error::Failed(error.to_string()))
    }
}

async fn compare(
    mut waiting: mpsc::Receiver<Pair>,
    against: &Against,
    target: &str,
    sender: &Sender,
) -> io::Result<Comparisons> {
    // A burst of 10 ms' worth makes up for the timer's grain, and no more.
    let burst = NonZeroU32::new(against.rate.get() / 100).unwrap_or(NonZeroU32::MIN);
    let pace = RateLimiter::direct(Quota::per_second(against.rate).allow_burst(burst));
    let call = async |(headers, body): &(HeaderMap, Bytes)| {
        pace.until_ready().await;
        sender.call(Method::POST, target, headers.clone(), body.clone()).await
    };
    // The treated call goes between the originals, so that a drift in the service shows in them.
    let calls = stream::poll_fn(|cx| waiting.poll_recv(cx)).map(async |pair| {
        let answers =
            [call(&pair.original).await, call(&pair.treated).await, call(&pair.original).await];
        (pair.rows, pair.line, answers)
    });
    let mut calls = pin!(calls.buffer_unordered(against.concurrency));
    let mut comparisons = Comparisons::new();
    while let Some((rows, line, answers)) = calls.next().await {
        if let [Err(error), Err(_), Err(_)] = &answers
            && error.kind() == io::ErrorKind::ConnectionRefused
        {
            return Err(io::Error::other(error.to_string()));
        }
        for row in rows {
            comparisons.entry(row).or_default().add(line, &answers, &against.ignore_fields);
        }
    }
    comparisons.values_mut().for_each(Comparison::conclude);
    Ok(comparisons)
}
