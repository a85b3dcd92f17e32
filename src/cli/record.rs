//! `sordino record`

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, value_parser};
use http::HeaderName;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::Error;
use super::run::block_on;
use super::text::{inert, list};
use crate::app::Signals;
use crate::config::protobuf_schema;
use crate::record::redact::Place;
use crate::record::{Message, Names, Order, Summary};
use crate::tools::traffic::grouped;

/// The variants that the summary names.
const GROUPS_SHOWN: usize = 10;

/// Take a sample of requests from a running proxy, as JSON Lines on stdout
///
/// It takes decision requests, or with no route every POST of JSON or protobuf. It drops the query
/// and redacts keys such as `password`, but bodies may still hold personal data. Ctrl-C ends it
/// early, and what it took, redacted and lost goes to stderr.
#[derive(Args)]
#[command(after_help = "Example:
  kubectl exec POD -c sordino -- /sordino record --for 60s --per-variant 300 \\
    --redact session.user_id >traffic.jsonl")]
pub(super) struct Record {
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
    /// The most records of each variant; with no route, of each path
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    per_variant: Option<u64>,
    /// Replace the value at this dotted path, or at query:NAME, with a stand-in; repeatable
    #[arg(long, value_name = "PATH", value_parser = |name: &str| Place::new(name).map(|it| it.0))]
    redact: Vec<String>,
    /// A header to record; no other is; repeatable
    #[arg(long, value_name = "NAME")]
    keep_header: Vec<HeaderName>,
    /// A query parameter to record, beside those that a route reads; repeatable
    #[arg(long, value_name = "NAME")]
    keep_query: Vec<String>,
    /// The schema by which to redact protobuf that has no route; - is .proto text on stdin
    #[arg(long, value_name = "FILE")]
    proto: Option<PathBuf>,
}

impl Record {
    pub(super) fn run(self) -> Result<(), Error> {
        let schema = self.proto.as_ref().map(|path| match path.to_str() {
            Some("-") => io::read_to_string(io::stdin())
                .map_err(|error| error.to_string())
                .and_then(protobuf_schema::of_text),
            _ => protobuf_schema::of_file(path),
        });
        let schema = schema.transpose().map_err(|why| Error::Usage(format!("--proto: {why}")))?;
        let order = Order {
            duration: self.duration,
            count: self.count,
            per_variant: self.per_variant,
            keep_headers: self.keep_header.iter().map(ToString::to_string).collect(),
            keep_query: self.keep_query,
            redact: self.redact,
            schema: schema.map(|pool| BASE64_STANDARD.encode(pool.encode_to_vec())),
        };
        block_on(async {
            let stream = UnixStream::connect(&self.control_socket).await.map_err(|error| {
                Error::Failed(format!(
                    "cannot connect to {}: {error}; `sordino run --control-socket` opens it",
                    self.control_socket.display()
                ))
            })?;
            let Some(summary) = receive(stream, &order).await? else { return Ok(()) };
            let _ = write!(io::stderr(), "{}", as_text(&summary));
            match summary.taken {
                0 => Err(Error::Failed("no request was recorded".into())),
                _ => Ok(()),
            }
        })
    }
}

/// Copies the records to stdout. Gives no summary if stdout's reader has had enough.
async fn receive(mut stream: UnixStream, order: &Order) -> Result<Option<Summary>, Error> {
    let mut signals = Signals::take()?;
    let (reader, mut writer) = stream.split();
    writer.write_all(format!("{}\n", serde_json::json!(order)).as_bytes()).await?;
    let (mut lines, progress) = (BufReader::new(reader).lines(), progress(order.duration));
    let mut is_ending = false;
    loop {
        let line = tokio::select! {
            line = lines.next_line() => line.ok().flatten(),
            () = signals.stop.recv() => match std::mem::replace(&mut is_ending, true) {
                true => None,
                false => {
                    writer.shutdown().await?;
                    continue;
                }
            },
        };
        match line.and_then(|line| serde_json::from_str(&line).ok()) {
            Some(Message::Record(record)) => {
                match writeln!(io::stdout(), "{}", serde_json::json!(record)) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(None),
                    written => written?,
                }
                progress.inc(1);
            }
            Some(Message::End(summary)) => return Ok(Some(summary)),
            Some(Message::Refused(reason)) => return Err(Error::Failed(reason)),
            None => {
                let records = grouped(progress.position());
                return Err(Error::Failed(format!(
                    "the recording broke off after {records} records, which are whole"
                )));
            }
        }
    }
}

/// Drawn on stderr, and only if that is a terminal.
fn progress(duration: Duration) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {human_pos} records, {elapsed} of {msg}");
    let bar = ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_message(humantime::format_duration(duration).to_string())
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

fn as_text(summary: &Summary) -> String {
    let mut groups: Vec<_> = summary.groups.iter().collect();
    groups.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let named = groups.iter().take(GROUPS_SHOWN);
    let named = named.map(|(name, count)| format!("{} {}", grouped(**count), inert(name)));
    let more = groups.len().saturating_sub(GROUPS_SHOWN);
    let groups = list(named.chain((more > 0).then(|| format!("and those of {more} more"))));
    let mut text = format!("Recorded {} requests: {groups}.\n", grouped(summary.taken));
    for (count, fate) in [
        (summary.past_quota, "were past --per-variant"),
        (summary.lost, "were lost, because the records were not read fast enough"),
        (summary.too_large, "were too large; see limits.max_body_bytes"),
        (summary.other_types, "were neither JSON nor protobuf, and were left out"),
        (summary.unredactable, "could not be redacted and were left out; protobuf needs --proto"),
        (summary.unread, "could not be read in full, and may hold secrets; protobuf needs --proto"),
    ] {
        text.extend((count > 0).then(|| format!("{} {fate}.\n", grouped(count))));
    }
    for (names, what, advice) in [
        (&summary.redacted, "Redacted", ""),
        (&summary.dropped_query, "Dropped from the query", " --keep-query NAME keeps one."),
        (&summary.namesakes, "Kept in clear", " Add a --redact for each that has to go too."),
    ] {
        text.extend(
            (!names.first.is_empty()).then(|| format!("{what}: {}.{advice}\n", quoted(names))),
        );
    }
    for place in summary.never_redacted.iter().filter(|_| summary.taken > 0) {
        text += &format!("No record has `{place}`. Check that path before you share the file.\n");
    }
    text
}

fn quoted(names: &Names) -> String {
    let first = names.first.iter().map(|name| format!("`{}`", inert(name)));
    list(first.chain(names.has_more.then(|| "and more".into())))
}
