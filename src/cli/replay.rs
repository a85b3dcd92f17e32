//! `sordino replay`

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::Args;
use regex::Regex;

use super::arguments::{ConfigFile, RequestHead, TrafficFile};
use super::text::{inert, list, table};
use super::{Error, print};
use crate::admin::guard_counter::Selector;
use crate::config::settings;
use crate::numbers::grouped;
use crate::tools::proof::{Against, Comparison, Cost, Guard, Moved, Outcome};
use crate::tools::replay::{self, Report, RequestDefaults, VariantReport};
use crate::tools::traffic::ReadSummary;

/// How long a call may take unless `upstream.timeout` is set. The proxy leaves it to its callers to
/// give up, but here sordino is the caller.
const CALL_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

/// How the output speaks of where the guard is measured.
#[derive(Clone, Copy)]
struct GuardSource {
    flag: &'static str,
    movement: &'static str,
}

const GUARD_METRIC: GuardSource = GuardSource { flag: "--guard-metric", movement: "counter moved" };
const GUARD_LOG: GuardSource = GuardSource { flag: "--guard-log", movement: "lines grew" };

/// Try a config on recorded requests; with --against, test its edits on the service
///
/// Says what enforce mode would do, whatever the config's mode is.
#[derive(Args)]
#[command(after_help = "Examples:
  sordino replay --config sordino.yaml traffic.jsonl
  sordino replay --config sordino.yaml --against http://127.0.0.1:8000 \\
    --guard-metric posteriors_missing_total traffic.jsonl")]
pub struct Replay {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    traffic: TrafficFile,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Exit with 1 if any request has an anomaly
    #[arg(long)]
    fail_on_anomaly: bool,
    #[command(flatten)]
    head: RequestHead,
    /// Call the service at this URL. These are real calls, several for each request, so use an
    /// instance whose decisions are not recorded. A path in the URL replaces the requests' own
    #[arg(long, value_name = "URL")]
    against: Option<String>,
    /// A dotted path or header:NAME in the answers that the edit may change; repeatable
    #[arg(long = "ignore-field", value_name = "PATH", requires = "against")]
    ignore_fields: Vec<String>,
    /// The service's own counter of its warnings, to measure them; it may have label matchers
    #[arg(long, value_name = "NAME", requires = "against")]
    guard_metric: Option<Selector>,
    /// The Prometheus page that has that counter [default: the service's /metrics]
    #[arg(long, value_name = "URL", requires = "guard_metric")]
    metrics_url: Option<String>,
    /// For a service with no such counter: a file that its log is being written to
    #[arg(long, value_name = "FILE", requires_all = ["against", "guard_pattern"])]
    #[arg(conflicts_with = "guard_metric")]
    guard_log: Option<PathBuf>,
    /// A regular expression that matches the warning in that file
    #[arg(long, value_name = "REGEX", requires = "guard_log")]
    guard_pattern: Option<Regex>,
    /// The decision in the answers, as a dotted path or header:NAME, for a policy that answers at
    /// random [default: the route's fields.decision, or a field named like an action]
    #[arg(long, value_name = "PATH", requires = "against")]
    compare_field: Option<String>,
    /// How much the share of a decision may change, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.05, requires = "against")]
    #[arg(value_parser = tolerance)]
    tolerance: f64,
    /// The maximum number of calls in flight
    #[arg(long, value_name = "N", default_value_t = 4, requires = "against")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    concurrency: u16,
    /// The maximum number of calls a second
    #[arg(long, value_name = "N", default_value = "300", requires = "against")]
    rate: NonZeroU32,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|&share| share > 0.0 && share < 1.0);
    share.ok_or("it is a share between 0 and 1, such as 0.05")
}

impl Replay {
    pub fn run(self) -> Result<(), Error> {
        let config = self.config.load()?;
        let (guard, source) = match (self.guard_metric, self.guard_log, self.guard_pattern) {
            (Some(selector), ..) => {
                (Some(Guard::Metric { selector, url: self.metrics_url }), GUARD_METRIC)
            }
            (None, Some(path), Some(pattern)) => (Some(Guard::Log { path, pattern }), GUARD_LOG),
            _ => (None, GUARD_METRIC),
        };
        let against = self.against.map(|url| Against {
            url,
            ignore_fields: self.ignore_fields,
            compare_field: self.compare_field,
            tolerance: self.tolerance,
            guard,
            concurrency: self.concurrency.into(),
            rate: self.rate,
        });
        let routed = self.head.route(&config.judge)?;
        let defaults = RequestDefaults {
            route: routed.route,
            head: routed.head(),
            target: routed.target.as_deref(),
        };
        let traffic = self.traffic.open()?;
        let write_timeout = config.file.upstream.timeout.map_or(CALL_TIMEOUT, |timeout| timeout.0);
        let upstream = settings::Upstream { write_timeout, ..(*config.upstream).clone() };
        let comparer = against.map(|against| against.start(&upstream)).transpose()?;
        let announce = |line: &str| eprintln!("{}", inert(line));
        let report = replay::replay(&config, &defaults, traffic, comparer, announce)?;
        print(if self.json {
            format!("{:#}\n", serde_json::json!(report))
        } else {
            as_text(&report, source)
        })?;

        let mut findings = Vec::new();
        for outcome in [Outcome::Changed, Outcome::Noisy, Outcome::Inconclusive] {
            let variants = compared(&report).filter(|(_, comparison)| comparison.result == outcome);
            let names: Vec<_> = variants.map(|(variant, _)| name(&report, variant)).collect();
            if !names.is_empty() {
                findings.push(format!("{outcome}: {}", list(names)));
            }
        }
        if report.guard.is_some_and(|moved| moved.originals == 0.0) && findings.is_empty() {
            findings.push(format!("inconclusive: no original moved {}", source.flag));
        }
        if self.fail_on_anomaly && !report.anomalies.is_empty() {
            findings.push(format!("anomalies: {}", counts(&report.anomalies)));
        }
        if findings.is_empty() { Ok(()) } else { Err(Error::Failed(findings.join("; "))) }
    }
}

fn compared(report: &Report) -> impl Iterator<Item = (&VariantReport, &Comparison)> {
    report.variants.iter().filter_map(|variant| Some((variant, variant.comparison.as_ref()?)))
}

/// A variant, with its route where the report has several.
fn name(report: &Report, variant: &VariantReport) -> String {
    let has_others = report.variants.iter().any(|other| other.route != variant.route);
    match variant.route.as_ref().filter(|_| has_others) {
        Some(route) => format!("{} ({route})", inert(&variant.variant)),
        None => inert(&variant.variant),
    }
}

fn counts(counts: &BTreeMap<impl Display, u64>) -> String {
    list(counts.iter().map(|(name, count)| format!("{} {name}", grouped(*count))))
}

fn as_text(report: &Report, source: GuardSource) -> String {
    let row = |v: &VariantReport| {
        format!(
            "{}\t{}\t{}\t{}\t{} -> {}\t{}",
            name(report, v),
            v.policy,
            grouped(v.requests),
            counts(&v.posteriors),
            grouped(v.warnings_before),
            grouped(v.warnings_after),
            counts(&v.anomalies),
        )
    };
    let heading = "VARIANT\tPOLICY\tREQUESTS\tPOSTERIORS\tWARNINGS\tANOMALIES".to_owned();
    let mut text = table([heading].into_iter().chain(report.variants.iter().map(row)));
    text += &format!(
        "\n{} requests. Predicted: an unmodified guard writes {} warnings today, and {} behind sordino in \
         enforce mode.\nAnomalies: {}.\n",
        grouped(report.requests),
        grouped(report.warnings_before),
        grouped(report.warnings_after),
        counts(&report.anomalies),
    );
    if report.uninspected_items > 0 {
        text += &format!(
            "{} items are not objects, and would be left alone.\n",
            grouped(report.uninspected_items)
        );
    }
    if report.rejected > 0 {
        text += &format!("{} requests would be rejected with 422.\n", grouped(report.rejected));
    }
    if matches!(&report.variants[..], [only] if only.variant == "_none") {
        text += "No body has a variant. Check decision.fields.variant; log records need --body-field.\n";
    }
    text += &bad_records(&report.reading);
    if let Some(url) = &report.against {
        text += &format!("\nAgainst {url}:\n{}", comparisons(report, source));
    }
    text
}

fn comparisons(report: &Report, source: GuardSource) -> String {
    if compared(report).next().is_none() {
        return "The treatment changes no body, so no call was made.\n".into();
    }
    let mut text = table(compared(report).map(|(variant, comparison)| {
        format!("{}\t{}\t{}", name(report, variant), comparison.result, inert(&comparison.reason))
    }));
    text += &match report.guard {
        Some(Moved { originals, treated }) => format!(
            "\nMeasured: the guard's {} by {originals} for the originals, and by {treated} for the \
             treated.\n",
            source.movement
        ),
        None => "\nThe warnings are only predicted. --guard-metric or --guard-log measures them.\n"
            .into(),
    };
    if let Some(Moved { originals, treated }) = report.log_bytes {
        text += &format!(
            "Measured: the log gains {originals:.0} bytes for each request as it was, and \
             {treated:.0} behind sordino.\n"
        );
    }
    if !report.untested_rules.is_empty() {
        let rules = list(report.untested_rules.iter().map(|rule| format!("`{}`", inert(rule))));
        text += &format!("Not tested, since no request falls under them: {rules}.\n");
    }
    if let Some(cost) = report.cost {
        text += &describe_cost(cost);
    }
    for (variant, comparison) in compared(report) {
        for example in &comparison.examples {
            text += &format!("\n{}, line {}:\n", name(report, variant), example.line);
            let answers = [
                ("original", &example.original),
                ("treated", &example.treated),
                ("original again", &example.repeated),
            ];
            text += &table(answers.map(|(name, answer)| format!("  {name}\t{}", inert(answer))));
        }
    }
    text
}

fn describe_cost(cost: Cost) -> String {
    let Cost { pairs, original_ms, treated_ms, saved_ms, saved_ms_interval: [least, most], .. } =
        cost;
    let answer = match cost.pays_off {
        Some(true) => "the saving is larger, so a sidecar should lower latency",
        Some(false) => "the saving is smaller, so at this load a sidecar would add latency",
        None => "these calls cannot tell whether the saving is larger",
    };
    format!(
        "Measured in {} pairs: an original took {original_ms:.2} ms and a treated body {treated_ms:.2} ms, \
         which saves {saved_ms:.2} ms (95%: {least:.2} to {most:.2}).\n\
         Predicted: {:.0}% of the requests save that, and each pays about {} ms for the hop; {answer}.\n",
        grouped(pairs),
        cost.edited_share * 100.0,
        cost.hop_ms,
    )
}

/// Lists the records that were left out. It is empty if there are none.
pub fn bad_records(reading: &ReadSummary) -> String {
    let mut text = match reading.other_requests {
        0 => String::new(),
        others => format!("{} requests are to other paths.\n", grouped(others)),
    };
    if reading.bad_records == 0 {
        return text;
    }
    let (bad, all) = (grouped(reading.bad_records), grouped(reading.records));
    text += &format!("\n{bad} of {all} records were skipped:\n");
    for record in &reading.first_bad_records {
        text += &format!("  line {}: {}\n", record.line, inert(&record.error));
    }
    match reading.bad_records - reading.first_bad_records.len() as u64 {
        0 => text,
        more => format!("{text}  and {} more\n", grouped(more)),
    }
}
