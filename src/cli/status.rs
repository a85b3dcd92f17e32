//! `sordino status`

use std::time::Duration;

use clap::Args;
use futures_util::{StreamExt, stream};
use indexmap::IndexMap;
use time::UtcDateTime;
use time::format_description::well_known::Rfc3339;

use super::arguments::Pods;
use super::runtime::block_on;
use super::text::{first_of, inert, progress};
use super::{Error, print};
use crate::telemetry::{Counted, NONE};
use crate::tools::kubectl::AT_ONCE;
use crate::tools::status::{self, Document, Fleet, Merged, Reading};
use crate::tools::traffic::grouped;

const LOCAL_ADMIN_PORT: &str = "http://127.0.0.1:9464";
/// The most names on one line, and the most lines of incidents that have ended.
const SHOWN: usize = 10;

/// Tell what is wrong now, in one pod or in many
///
/// It says what the status page says, and exits with 1 if something is wrong or a pod does not
/// answer. The same problem in many pods is told once, with its pods and callers.
#[derive(Args)]
#[command(after_help = "Examples:
  sordino status
  sordino status -l app.kubernetes.io/instance=ads --namespace prod")]
pub(super) struct Status {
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
    pub(super) fn run(self) -> Result<(), Error> {
        block_on(async {
            let fleet: Fleet = self.read().await?.into_iter().collect();
            let unanswered =
                fleet.unanswered.iter().map(|(name, why)| inert(&format!("{name}: {why}")));
            let unanswered = unanswered.collect::<Vec<_>>().join("\n");
            if fleet.documents.is_empty() {
                return Err(Error::Failed(unanswered));
            }
            let problems = fleet.problems();
            print(match self.json {
                true => fleet
                    .documents
                    .iter()
                    .map(|it| it.text.replace(['\r', '\n'], "") + "\n")
                    .collect(),
                false => as_text(&fleet, &problems),
            })?;
            match problems.len() {
                0 => Ok(()),
                _ if self.json && !unanswered.is_empty() => Err(Error::Failed(unanswered)),
                1 => Err(Error::Failed("1 problem".into())),
                count => Err(Error::Failed(format!("{count} problems"))),
            }
        })
    }

    async fn read(&self) -> Result<Vec<Reading>, Error> {
        let Some((kubectl, pods)) = self.pods.find().await? else {
            let sources = self.sources.iter().map(String::as_str);
            let sources = sources.chain(self.sources.is_empty().then_some(LOCAL_ADMIN_PORT));
            let readings = sources.map(|source| status::of_source(source, self.timeout));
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

fn as_text(fleet: &Fleet, problems: &[Merged]) -> String {
    let is_many = fleet.documents.len() + fleet.unanswered.len() > 1;
    let mut parts = vec![overview(fleet)];
    parts.extend(problems.iter().map(|merged| problem(merged, is_many)));
    let more: u64 = fleet.documents.iter().map(|document| document.more_problems).sum();
    if more > 0 {
        parts.push(format!("{} milder problems are left out.\n", grouped(more)));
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
        ("mode", fleet.by(|document| &document.mode)),
        ("config", fleet.by(|document| &document.config_hash)),
        ("version", fleet.by(|document| &document.version)),
    ] {
        for (at, (value, pods)) in groups.iter().take(SHOWN).enumerate() {
            let pods = match (groups.len(), at) {
                (1, _) => String::new(),
                (_, 0) => format!(" in {}", pods.len()),
                _ => format!(" in {}: {}", pods.len(), first_of(pods, SHOWN)),
            };
            text += &format!("  {what} {}{pods}\n", inert(value));
        }
    }
    text
}

fn problem(Merged { problem, pods }: &Merged, is_many: bool) -> String {
    let mut lines = Vec::new();
    lines.extend(problem.began.iter().map(|began| format!("Since {}", time(began))));
    lines.extend(is_many.then(|| format!("Pods ({}): {}", pods.len(), first_of(pods, SHOWN))));
    lines.extend(problem.detail.lines().map(Into::into));
    for (label, names) in [
        ("Variants", &problem.variants),
        ("Callers", &problem.callers),
        ("Actions", &problem.actions),
        ("Fields", &problem.fields),
    ] {
        let counted = |Counted { name, count }: &Counted| {
            format!("{} ({})", if name == NONE { "unnamed" } else { name }, grouped(*count))
        };
        let names: Vec<_> = names.iter().map(counted).collect();
        lines.extend((!names.is_empty()).then(|| format!("{label}: {}", first_of(&names, SHOWN))));
    }
    lines.push(format!("What to do: {}", problem.advice));
    let lines: String = lines.iter().map(|line| format!("  {}\n", inert(line))).collect();
    format!("{}: {}\n{lines}", <&str>::from(problem.severity), inert(&problem.headline))
}

/// The latest first.
fn ended(fleet: &Fleet, is_many: bool) -> String {
    let mut alike = IndexMap::<&str, (&str, &str, usize)>::new();
    for document in &fleet.documents {
        for incident in &document.ended {
            let (began, ended, times) =
                alike.entry(&incident.headline).or_insert((&incident.began, &incident.ended, 0));
            (*began, *ended) = ((*began).min(&incident.began), (*ended).max(&incident.ended));
            *times += 1;
        }
    }
    alike.shift_remove("");
    alike.sort_by(|_, a, _, b| b.1.cmp(a.1));
    let line = |(headline, (began, ended, times)): (&&str, &(&str, &str, usize))| {
        let times = if is_many || *times > 1 { format!(", {times} in all") } else { String::new() };
        format!("{}, from {} to {}{times}\n", inert(headline), time(began), time(ended))
    };
    alike.iter().take(SHOWN).map(line).collect()
}

fn effects(documents: &[Document]) -> String {
    let line = |pick: fn(&Document) -> [u64; 3], form: &dyn Fn([String; 3]) -> String| {
        let sums: [u64; 3] = std::array::from_fn(|at| {
            documents.iter().map(|it| pick(it)[at]).fold(0, u64::saturating_add)
        });
        if sums[0] > 0 { form(sums.map(grouped)) } else { String::new() }
    };
    let enforced = line(|it| it.enforced.figures(), &|[requests, avoided, remaining]| {
        format!(
            "Predicted for {requests} enforced requests: {avoided} warnings avoided, {remaining} remain.\n"
        )
    });
    let observed = line(|it| it.observed.figures(), &|[requests, avoided, remaining]| {
        format!(
            "Predicted for {requests} observed requests: {avoided} warnings would be avoided, {remaining} would remain.\n"
        )
    });
    enforced + &observed
}

/// An RFC 3339 timestamp, to the second.
fn time(timestamp: &str) -> String {
    let Ok(time) = UtcDateTime::parse(timestamp, &Rfc3339) else { return inert(timestamp) };
    let (hour, minute, second) = time.as_hms();
    format!("{} {hour:02}:{minute:02}:{second:02} UTC", time.date())
}
