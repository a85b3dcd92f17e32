//! `sordino record`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, value_parser};
use futures_util::{StreamExt, stream};
use http::HeaderName;
use prost_reflect::DescriptorPool;
use tokio_util::sync::CancellationToken;

use super::Error;
use super::arguments::Pods;
use super::block_on;
use super::text::{inert, list, progress};
use crate::app::Signals;
use crate::config::protobuf_schema;
use crate::numbers::grouped;
use crate::record::redact::Place;
use crate::record::{Names, Order, Summary};
use crate::tools::kubectl::{AT_ONCE, Kubectl, Pod};
use crate::tools::recording::{self, Receiver};

/// The variants that the summary names.
const GROUPS_SHOWN: usize = 10;

/// Take a sample of requests from a running proxy, as JSON Lines on stdout
///
/// It records decision requests. If the config has no route, it records the JSON and protobuf
/// requests of each path that gets at least 10% of the POSTs. It drops the query, and replaces the
/// secrets, card numbers and addresses that it recognises. Bodies may still hold other personal
/// data. Ctrl-C ends it early. A summary goes to stderr.
///
/// With --selector, 32 pods record at a time, and --count and --per-variant are split among them.
/// If a pod does not answer, it is named and the exit status is 1.
#[derive(Args)]
#[command(after_help = "Examples:
  sordino record -l app.kubernetes.io/instance=ads --per-variant 300 >traffic.jsonl
  kubectl exec POD -c sordino -- /sordino record --for 60s --per-variant 300 \\
    --redact session.user_id >traffic.jsonl")]
pub struct Record {
    /// The proxy's --control-socket
    #[arg(long, value_name = "PATH", default_value = "/run/sordino/control.sock")]
    control_socket: PathBuf,
    /// How long to record
    #[arg(long = "for", value_name = "DURATION", default_value = "60s")]
    #[arg(value_parser = humantime::parse_duration)]
    duration: Duration,
    /// End after this many records
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The maximum number of records for each variant; with no route, for each path
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    per_variant: Option<u64>,
    /// Take only this path, however rare it is; it may be a template; repeatable
    #[arg(long, value_name = "PATH")]
    path: Vec<String>,
    /// Replace the value at this dotted path, or at query:NAME, with a stand-in; repeatable
    #[arg(long, value_name = "PATH", value_parser = |name: &str| Place::new(name).map(|it| it.0))]
    redact: Vec<String>,
    /// Record this header; all others are left out; repeatable
    #[arg(long, value_name = "NAME")]
    keep_header: Vec<HeaderName>,
    /// Record this query parameter, as well as those that a route reads; repeatable
    #[arg(long, value_name = "NAME")]
    keep_query: Vec<String>,
    /// The schema for redacting protobuf bodies that have no route; - reads .proto text from stdin
    #[arg(long, value_name = "FILE")]
    proto: Option<PathBuf>,
    #[command(flatten)]
    pods: Pods,
    /// What --selector runs in each pod
    #[arg(long, hide = true)]
    relay: bool,
}

impl Record {
    pub fn run(self) -> Result<(), Error> {
        if self.relay {
            return recording::relay(&self.control_socket).map_err(Error::Failed);
        }
        let schema = match &self.proto {
            Some(path) => {
                Some(read_schema(path).map_err(|why| Error::Usage(format!("--proto: {why}")))?)
            }
            None => None,
        };
        let order = Order {
            key: Order::new_key(),
            duration: self.duration,
            count: self.count,
            per_variant: self.per_variant,
            paths: self.path,
            keep_headers: self.keep_header.iter().map(ToString::to_string).collect(),
            keep_query: self.keep_query,
            redact: self.redact,
            schema: schema.map(|pool| BASE64_STANDARD.encode(pool.encode_to_vec())),
        };
        block_on(async {
            let pods = self.pods.find().await?;
            let mut signals = Signals::take()?;
            let time = humantime::format_duration(order.duration);
            let mut template = format!("{{human_pos}} records, {{elapsed}} of {time}");
            if let Some((_, pods)) = &pods {
                template += &format!(" in each of {} pods", pods.len());
            }
            let receiver = Receiver {
                progress: progress(&template),
                stop: CancellationToken::new(),
                closed: CancellationToken::new(),
            };
            let received = async {
                match &pods {
                    Some((kubectl, pods)) => from_pods(&receiver, kubectl, pods, &order).await,
                    None => vec![receiver.socket(&self.control_socket, &order).await],
                }
            };
            // The first Ctrl-C asks the proxy to end the recording, and a second one stops waiting.
            let interrupted = async {
                signals.stop.recv().await;
                receiver.stop.cancel();
                signals.stop.recv().await;
            };
            let received = tokio::select! {
                received = received => received,
                () = receiver.closed.cancelled() => return Ok(()),
                () = interrupted => {
                    let records = grouped(receiver.progress.position());
                    vec![Err(format!("the recording broke off after {records} records; those are complete"))]
                }
            };
            drop(receiver);
            report(received)
        })
    }
}

fn read_schema(path: &Path) -> Result<DescriptorPool, String> {
    if path != Path::new("-") {
        return protobuf_schema::of_file(path);
    }
    let text = io::read_to_string(io::stdin()).map_err(|error| error.to_string())?;
    protobuf_schema::of_text(text)
}

/// Each pod gets an even part of the counts. A failure names its pod.
async fn from_pods(
    receiver: &Receiver,
    kubectl: &Kubectl,
    pods: &[Pod],
    order: &Order,
) -> Vec<Result<Summary, String>> {
    let all = pods.len() as u64;
    let recordings = (0..).zip(pods).filter_map(|(number, pod)| {
        let count = order.count.map(|count| count / all + u64::from(number < count % all));
        let per_variant = order.per_variant.map(|most| most.div_ceil(all));
        let order = Order { count, per_variant, ..order.clone() };
        let named = move |why| inert(&format!("{} gave no recording: {why}", pod.name));
        if count == Some(0) || receiver.stop.is_cancelled() {
            return None;
        }
        Some(async move { receiver.pod(kubectl, pod, &order).await.map_err(named) })
    });
    stream::iter(recordings).buffer_unordered(AT_ONCE).collect().await
}

fn report(received: Vec<Result<Summary, String>>) -> Result<(), Error> {
    let mut failures: Vec<_> =
        received.iter().filter_map(|it| it.as_ref().err().cloned()).collect();
    failures.sort();
    if let Some(summary) = received.into_iter().flatten().reduce(Summary::merged) {
        let _ = write!(io::stderr(), "{}", as_text(&summary));
        if summary.taken == 0 {
            failures.push("no request was recorded".into());
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(Error::Failed(failures.join("\n"))) }
}

fn as_text(summary: &Summary) -> String {
    let mut groups: Vec<_> = summary.groups.iter().collect();
    groups.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let mut named = Vec::new();
    for (name, count) in groups.iter().take(GROUPS_SHOWN) {
        named.push(format!("{} {}", grouped(**count), inert(name)));
    }
    if groups.len() > GROUPS_SHOWN {
        named.push(format!("and those of {} more", groups.len() - GROUPS_SHOWN));
    }
    let mut text = format!("Recorded {} requests: {}.\n", grouped(summary.taken), list(named));
    for (count, outcome) in [
        (summary.past_quota, "were past --per-variant"),
        (summary.lost, "were lost, because the records were not read fast enough"),
        (summary.too_large, "were too large; see limits.max_body_bytes"),
        (summary.other_paths, "were to other paths, and were left out; --path PATH takes one"),
        (summary.other_types, "were neither JSON nor protobuf, and were left out"),
        (summary.unredactable, "could not be redacted and were left out; protobuf needs --proto"),
        (summary.unread, "could not be read in full, and may hold secrets; protobuf needs --proto"),
    ] {
        if count > 0 {
            text += &format!("{} {outcome}.\n", grouped(count));
        }
    }
    for (names, what, advice) in [
        (&summary.redacted, "Redacted", ""),
        (&summary.dropped_query, "Dropped from the query", " --keep-query NAME keeps one."),
        (&summary.namesakes, "Kept in clear", " Add a --redact for each that has to go too."),
    ] {
        if !names.first.is_empty() {
            text += &format!("{what}: {}.{advice}\n", quoted(names));
        }
    }
    if summary.taken > 0 {
        for place in &summary.never_redacted {
            text +=
                &format!("No record has `{place}`. Check that path before you share the file.\n");
        }
    }
    text
}

fn quoted(names: &Names) -> String {
    let mut shown: Vec<_> = names.first.iter().map(|name| format!("`{}`", inert(name))).collect();
    if names.has_more {
        shown.push("and more".into());
    }
    list(shown)
}
