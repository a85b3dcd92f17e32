//! `sordino status`

use std::cmp::Reverse;
use std::time::Duration;

use clap::Args;
use futures_util::{StreamExt, stream};
use indexmap::IndexMap;
use time::UtcDateTime;
use time::format_description::well_known::Rfc3339;

use super::arguments::Pods;
use super::block_on;
use super::text::{first_of, inert, progress};
use super::{Error, print};
use crate::numbers::{counted, grouped};
use crate::telemetry::{Counted, NONE};
use crate::tools::kubectl::AT_ONCE;
use crate::tools::status::{self, Document, Effects, Ended, Fleet, Merged, PodStatus};

const LOCAL_ADMIN_PORT: &str = "http://127.0.0.1:9464";
/// The most names on one line, and the most lines of incidents that have ended.
const SHOWN: usize = 10;

/// Show what is wrong now, in one pod or in many
///
/// It says what the status page says, and exits with 1 if something is wrong or a pod does not
/// answer. The same problem in many pods is listed once, with its pods and callers.
#[derive(Args)]
#[command(after_help = "Examples:
  sordino status
  sordino status -l app.kubernetes.io/instance=ads --namespace prod")]
pub struct Status {
    /// An admin port's URL, or a file of status.json documents; - is stdin [default: http://127.0.0.1:9464]
    #[arg(value_name = "SOURCE", conflicts_with = "selector")]
    sources: Vec<String>,
    #[command(flatten)]
    pods: Pods,
    /// Print the documents, one on each line
    #[arg(long)]
    json: bool,
    /// How long to wait for each pod or URL
    #[arg(long, value_name = "DURATION", default_value = "20s")]
    #[arg(value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Status {
    pub fn run(self) -> Result<(), Error> {
        block_on(async {
            let fleet: Fleet = self.read().await?.into_iter().collect();
            let unanswered: Vec<_> = fleet.unanswered_lines().iter().map(|it| inert(it)).collect();
            let unanswered = unanswered.join("\n");
            if fleet.documents.is_empty() {
                return Err(Error::Failed(unanswered));
            }
            let problems = fleet.problems();
            print(if self.json { as_json_lines(&fleet) } else { as_text(&fleet, &problems) })?;
            if problems.is_empty() {
                Ok(())
            } else if self.json && !unanswered.is_empty() {
                // The documents say nothing of the pods that gave none.
                Err(Error::Failed(unanswered))
            } else {
                Err(Error::Failed(counted(problems.len() as u64, "problem")))
            }
        })
    }

    async fn read(&self) -> Result<Vec<PodStatus>, Error> {
        let Some((kubectl, pods)) = self.pods.find().await? else {
            if self.sources.is_empty() {
                return Ok(vec![status::of_source(LOCAL_ADMIN_PORT, self.timeout).await]);
            }
            let readings =
                self.sources.iter().map(|source| status::of_source(source, self.timeout));
            return Ok(stream::iter(readings).buffered(AT_ONCE).collect().await);
        };
        let bar = progress(&format!("{{pos}} of {} pods have answered", pods.len()));
        let readings = pods.into_iter().map(|pod| status::of_pod(&kubectl, pod, self.timeout));
        let readings = stream::iter(readings).buffer_unordered(AT_ONCE).inspect(|_| bar.inc(1));
        let mut readings: Vec<_> = readings.collect().await;
        readings.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(readings)
    }
}

fn as_json_lines(fleet: &Fleet) -> String {
    fleet.documents.iter().map(|document| document.text.replace(['\r', '\n'], "") + "\n").collect()
}

fn as_text(fleet: &Fleet, problems: &[Merged]) -> String {
    let is_many = fleet.documents.len() + fleet.unanswered.len() > 1;
    let mut parts = vec![overview(fleet)];
    parts.extend(problems.iter().map(|merged| problem(merged, is_many)));
    let more: u64 = fleet.documents.iter().map(|document| document.more_problems).sum();
    if more > 0 {
        parts.push(format!("Left out: {}.\n", counted(more, "milder problem")));
    } else if problems.is_empty() {
        let is_idle = fleet.documents.iter().all(|it| it.responses_in_5_minutes == 0);
        let idle = if is_idle { " No request was counted in the last 5 minutes." } else { "" };
        parts.push(format!("Nothing is wrong now.{idle}\n"));
    }
    parts.push(ended(fleet, is_many) + &effects(&fleet.documents));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn overview(fleet: &Fleet) -> String {
    let now = fleet.documents.iter().map(|document| &document.now).max();
    let mut text = match &fleet.documents[..] {
        [only] => inert(&only.pod),
        all => format!("{} pods", all.len()),
    };
    text += &format!(", as of {}\n", now.map(|it| time(it)).unwrap_or_default());
    for (what, groups) in [
        ("mode", fleet.grouped_by(|document| &document.mode)),
        ("config", fleet.grouped_by(|document| &document.config_hash)),
        ("version", fleet.grouped_by(|document| &document.version)),
    ] {
        for (position, (value, pods)) in groups.iter().take(SHOWN).enumerate() {
            text += &format!("  {what} {}", inert(value));
            if groups.len() > 1 {
                text += &format!(" in {}", pods.len());
            }
            // Only the pods that differ from most are named.
            if position > 0 {
                text += &format!(": {}", first_of(pods, SHOWN));
            }
            text += "\n";
        }
    }
    text
}

fn problem(Merged { problem, pods }: &Merged, is_many: bool) -> String {
    let mut lines = Vec::new();
    if let Some(began) = &problem.began {
        lines.push(format!("Since {}", time(began)));
    }
    if is_many {
        lines.push(format!("Pods ({}): {}", pods.len(), first_of(pods, SHOWN)));
    }
    lines.extend(problem.detail.lines().map(Into::into));
    for (label, names) in [
        ("Variants", &problem.variants),
        ("Callers", &problem.callers),
        ("Actions", &problem.actions),
        ("Fields", &problem.fields),
    ] {
        let with_count = |Counted { name, count }: &Counted| {
            format!("{} ({})", if name == NONE { "unnamed" } else { name }, grouped(*count))
        };
        let names: Vec<_> = names.iter().map(with_count).collect();
        if !names.is_empty() {
            lines.push(format!("{label}: {}", first_of(&names, SHOWN)));
        }
    }
    lines.push(format!("What to do: {}", problem.advice));
    let lines: String = lines.iter().map(|line| format!("  {}\n", inert(line))).collect();
    format!("{}: {}\n{lines}", <&str>::from(problem.severity), inert(&problem.headline))
}

/// What has ended, the latest first. Entries with the same headline share a line.
fn ended(fleet: &Fleet, is_many: bool) -> String {
    let mut alike = IndexMap::<&str, Vec<&Ended>>::new();
    for entry in fleet.documents.iter().flat_map(|document| &document.ended) {
        if !entry.headline.is_empty() {
            alike.entry(&entry.headline).or_default().push(entry);
        }
    }
    for entries in alike.values_mut() {
        entries.sort_by_key(|entry| Reverse(&entry.ended));
    }
    alike.sort_by(|_, a, _, b| b[0].ended.cmp(&a[0].ended));

    let mut text = String::new();
    for (headline, entries) in alike.iter().take(SHOWN) {
        let latest = entries[0];
        let began = entries.iter().map(|entry| &entry.began).min().unwrap_or(&latest.began);
        text += &format!("{}, from {} to {}", inert(headline), time(began), time(&latest.ended));
        if is_many || entries.len() > 1 {
            text += &format!(", {}", counted(entries.len() as u64, "time"));
        }
        text += "\n";
        if entries.len() == 1 && !latest.detail.is_empty() {
            text += &format!("  {}\n", inert(&latest.detail));
        }
    }
    text
}

fn effects(documents: &[Document]) -> String {
    let enforced: Effects = documents.iter().map(|document| &document.enforced).sum();
    let observed: Effects = documents.iter().map(|document| &document.observed).sum();
    let mut text = String::new();
    for (effects, request, avoided, remaining) in [
        (enforced, "enforced request", "avoided", "remaining"),
        (observed, "observed request", "would be avoided", "would remain"),
    ] {
        if effects.requests > 0 {
            text += &format!(
                "Predicted for {}: {} {avoided}, {} {remaining}.\n",
                counted(effects.requests, request),
                counted(effects.warnings_avoided, "warning"),
                grouped(effects.warnings_remaining),
            );
        }
    }
    text
}

/// An RFC 3339 timestamp, to the second.
fn time(timestamp: &str) -> String {
    let Ok(time) = UtcDateTime::parse(timestamp, &Rfc3339) else { return inert(timestamp) };
    let (hour, minute, second) = time.as_hms();
    format!("{} {hour:02}:{minute:02}:{second:02} UTC", time.date())
}
