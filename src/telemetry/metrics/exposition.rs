//! Renders the metrics. Their names and labels are public.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use http::HeaderMap;
use http::header::ACCEPT;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use super::histogram::Buckets;
use super::{CallerFault, Closed, VariantCounts};
use super::{OTHER, fits_a_label};
use crate::config::Config;
use crate::decision::policy::{Anomalies, Anomaly, Uninspected};
use crate::decision::protocol::header_list;
use crate::decision::route::Judge;
use crate::telemetry::safeguard::is_edited;
use crate::telemetry::{Fault, Telemetry};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    OpenMetrics,
    Prometheus,
}

impl Format {
    /// OpenMetrics, if the request's `Accept` weighs it above 0, and no lower than the text format.
    pub fn accepted_by(headers: &HeaderMap) -> Self {
        let open_metrics = weight(headers, "application/openmetrics-text");
        if open_metrics > 0.0 && open_metrics >= weight(headers, "text/plain") {
            Self::OpenMetrics
        } else {
            Self::Prometheus
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Prometheus => "text/plain; version=0.0.4; charset=utf-8",
        }
    }
}

/// The highest `q` that the `Accept` header gives to a media type, or 0 if it does not list it.
fn weight(headers: &HeaderMap, media_type: &str) -> f64 {
    let mut highest = 0.0_f64;
    for range in header_list(headers, &ACCEPT) {
        if let Ok(range) = str::from_utf8(range)
            && let Ok(range) = range.parse::<mime::Mime>()
            && range.essence_str() == media_type
        {
            let given = range.get_param("q").and_then(|q| q.as_str().parse().ok());
            highest = highest.max(given.unwrap_or(1.0));
        }
    }
    highest
}

/// The value of every series at one moment.
#[derive(Debug, Default)]
pub struct Scrape(Vec<Family>);

impl Scrape {
    /// `gauges` are the name, help and value of each gauge that `telemetry` does not keep.
    pub fn of(
        telemetry: &Telemetry,
        config: &Config,
        gauges: &[(&'static str, &'static str, u64)],
    ) -> Self {
        let mut scrape = Self::default();
        scrape.add_variants(&telemetry.variants.all(), &config.judge);
        scrape.add_safeguard(telemetry, config);
        scrape.add_process(telemetry);
        for &(name, help, value) in gauges {
            scrape.family_of(MetricType::Gauge, name, help).add([], Sample::Gauge(value));
        }
        let help = "The config in force. Pods that agree have the same hash.";
        let hash = ("hash", config.hash.clone().into());
        scrape.family_of(MetricType::Gauge, "config_info", help).add([hash], Sample::Gauge(1));
        scrape
    }

    pub fn render(self, format: Format) -> String {
        let mut registry = Registry::with_prefix("sordino");
        registry.register_collector(Box::new(self));
        let mut page = String::new();
        let written = match format {
            Format::OpenMetrics => text::encode(&mut page, &registry),
            Format::Prometheus => prometheus_text::encode(&mut page, &registry),
        };
        written.expect("writing to a string cannot fail");
        page
    }

    /// A family of counters.
    fn family(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family_of(MetricType::Counter, name, help)
    }

    /// It is described even while it has no series, so that its name can be looked up.
    fn family_of(
        &mut self,
        kind: MetricType,
        name: &'static str,
        help: &'static str,
    ) -> &mut Family {
        self.0.push_mut(Family { name, help, kind, series: Vec::new(), route: None })
    }

    fn add_variants(&mut self, variants: &[Arc<VariantCounts>], judge: &Judge) {
        let each = || variants.iter().map(|v| (v, ("variant", Cow::from(v.label.clone()))));

        let family = self.family("requests", "Inspected requests, by what was done to them.");
        for (variant, label) in each() {
            family.of_route(&variant.route);
            for (policy, state, treatment, count) in variant.requests() {
                let (policy, state) = (word("policy", policy), word("posteriors", state));
                family.count([label.clone(), policy, state, word("treatment", treatment)], count);
            }
        }
        let family = self.family("anomalies", "Anomalies, whether logged or suppressed.");
        for (variant, label) in each() {
            family.of_route(&variant.route);
            let possible = possible_anomalies(variant, judge);
            for (&kind, tally) in Anomaly::VARIANTS.iter().zip(&variant.anomalies) {
                if possible.contains(kind) || tally.total.get() > 0 {
                    family.count([word("kind", kind), label.clone()], tally.total.get());
                }
            }
        }
        let family = self.family("guard_warnings", "Predicted warnings of an unmodified guard.");
        for (variant, label) in each() {
            family.of_route(&variant.route);
            let (enforced, observed) = (variant.enforced(), variant.observed());
            if variant.name().is_none() && enforced.requests + observed.requests == 0 {
                continue;
            }
            for (outcome, count) in [
                ("avoided", enforced.warnings_avoided),
                ("would_avoid", observed.warnings_avoided),
                ("remaining", enforced.warnings_remaining + observed.warnings_remaining),
            ] {
                family.count([label.clone(), word("outcome", outcome)], count);
            }
        }
        let family = self.family("missing_posteriors", "Actions that callers left out.");
        for (variant, label) in each() {
            family.of_route(&variant.route);
            for ((segment, action, expected), count) in variant.missing.by_action() {
                let segment = ("segment", segment.to_string().into());
                let expected = word("expected", if expected { "true" } else { "false" });
                family.count([label.clone(), segment, ("action", action.into()), expected], count);
            }
        }
        let family = self.family("missing_fields", "Required fields that callers left out.");
        for (variant, label) in each() {
            family.of_route(&variant.route);
            for (labels, count) in variant.missing_fields.all() {
                let field = ("field", labels.field.to_string().into());
                family.count(
                    [label.clone(), field, ("caller", labels.caller.to_string().into())],
                    count,
                );
            }
        }
        let family = self.family("signed_bodies", "Signed bodies, which are never edited.");
        for (variant, label) in each() {
            family.of_route(&variant.route);
            family.count_if_any([label], variant.signed.get());
        }
        let help = "Time from the headers of an inspected request to those of its response.";
        let family = self.family_of(MetricType::Histogram, "request_duration_seconds", help);
        for (variant, label) in each() {
            family.of_route(&variant.route);
            let buckets = variant.latency.buckets();
            if buckets.count() > 0 {
                family.add([label], Sample::Histogram(variant.latency.seconds(), buckets.into()));
            }
        }
    }

    /// A variant's series start at 0 once the config edits it.
    fn add_safeguard(&mut self, telemetry: &Telemetry, config: &Config) {
        let mut variants = telemetry.variants.all();
        variants.retain(|variant| {
            let enforced = variant.enforced();
            enforced.bodies_edited + variant.edits.resent_accepted.get() > 0
                || is_edited(config, variant.route.as_deref(), variant.name_in_safeguard())
                    && (variant.name().is_some() || enforced.requests > 0)
        });
        let each = || variants.iter().map(|v| (v, ("variant", Cow::from(v.label.clone()))));

        let family = self.family("resent", "Originals that were sent after a refused edit.");
        for (variant, label) in each() {
            family.of_route(&variant.route);
            let edits = &variant.edits;
            family.count([label.clone(), word("outcome", "accepted")], edits.resent_accepted.get());
            family.count([label, word("outcome", "refused")], edits.resent_refused.get());
        }

        let view = telemetry.safeguard_view(config);
        let zeros: VariantGauges =
            variants.iter().map(|it| ((it.route.clone(), it.label.clone()), 0)).collect();
        // A suspended variant is named even if it is past the cap on labels.
        let mut suspended = zeros.clone();
        for edits in view.suspended {
            let label = if fits_a_label(&edits.variant) { edits.variant } else { OTHER.into() };
            suspended.insert((edits.route, label), 1);
        }
        // Any caller can have a new name verified, so here the cap holds.
        let mut verifying = zeros.clone();
        for edits in view.verifying {
            let mut key = (edits.route, edits.variant);
            if !zeros.contains_key(&key) {
                key.1 = OTHER.into();
            }
            verifying.insert(key, 1);
        }
        for (name, help, gauges) in [
            (
                "edits_suspended",
                "Whether the safeguard has stopped editing the variant's requests.",
                suspended,
            ),
            (
                "edits_verifying",
                "Whether mode: verify is still comparing the variant's requests.",
                verifying,
            ),
        ] {
            let family = self.family_of(MetricType::Gauge, name, help);
            for ((route, label), value) in gauges {
                family.of_route(&route);
                family.add([("variant", label.into())], Sample::Gauge(value));
            }
        }
        let help = "Requests that the safeguard left unedited, to compare them with edited ones.";
        self.family("control_requests", help).count([], telemetry.counters.controls.get());
        let family = self.family("decisions", "What successful answers had at fields.decision.");
        for route in telemetry.counters.routes() {
            if config.judge.route(route.name.as_deref()).is_some_and(|it| it.decision.is_some()) {
                family.of_route(&route.name);
                for (outcome, count) in route.decisions.totals() {
                    family.count([word("outcome", outcome)], count);
                }
            }
        }
    }

    fn add_process(&mut self, telemetry: &Telemetry) {
        let counters = &telemetry.counters;
        let faults = |fault| telemetry.faults.of(fault).total.get();

        let routes = counters.routes();
        let family = self.family("uninspected", "Decision requests forwarded uninspected.");
        for route in &routes {
            family.of_route(&route.name);
            for (&reason, count) in Uninspected::VARIANTS.iter().zip(&route.uninspected) {
                family.count([word("reason", reason)], count.get());
            }
        }
        let family = self.family("defaults", "Absent fields that were given their default.");
        for route in &routes {
            family.of_route(&route.name);
            for (field, count) in route.defaulted.all() {
                family.count([("field", field.to_string().into())], count);
            }
        }
        let family = self.family("dropped", "Fields that were removed.");
        for route in &routes {
            family.of_route(&route.name);
            for (field, count) in route.dropped.all() {
                family.count([("field", field.to_string().into())], count);
            }
        }
        let family = self.family("responses", "Responses, by who wrote them.");
        for route in &routes {
            family.of_route(&route.name);
            for (status, treatment, origin, count) in route.responses.seen() {
                let treatment = word("treatment", treatment);
                let status = ("status", status.to_string().into());
                family.count([status, treatment, word("origin", origin)], count);
            }
        }
        let family = self.family("upstream_errors", "Exchanges with the service that failed.");
        for fault in Fault::UPSTREAM {
            family.count([word("reason", fault)], faults(fault));
        }
        let family = self.family("requests_refused", "Requests from outsiders, or past a limit.");
        for fault in Fault::OVERLOAD.into_iter().chain([Fault::Outsider]) {
            family.count([word("reason", fault)], faults(fault));
        }
        let family = self.family("caller_errors", "Requests that failed because of their caller.");
        for (&reason, count) in CallerFault::VARIANTS.iter().zip(&counters.caller_errors) {
            family.count([word("reason", reason)], count.get());
        }
        let family = self.family(
            "connections_closed",
            "Callers' connections that sordino closed to make room, or because they were frozen.",
        );
        for (&reason, count) in Closed::VARIANTS.iter().zip(&counters.connections_closed) {
            family.count([word("reason", reason)], count.get());
        }
        family.count([word("reason", Fault::Backlog)], faults(Fault::Backlog));
        let family = self.family("config_reloads", "Attempts to reload the config.");
        family.count([word("result", "success")], counters.reloads_applied.get());
        family.count([word("result", "failure")], counters.reloads_failed.get());

        for (name, help, count) in [
            ("unmatched_posts", "POSTs that matched no route.", counters.unmatched_posts.get()),
            (
                "unmatched_posts_accepted",
                "POSTs that matched no route, and that the service accepted.",
                counters.accepted_unmatched_posts.get(),
            ),
            ("connections_refused", "Connections past the limit.", faults(Fault::ConnectionLimit)),
            (
                "forwarding_headers_dropped",
                "Requests whose forwarding headers were not believed.",
                faults(Fault::UntrustedHeaders),
            ),
            ("accept_errors", "Failures to accept a connection.", faults(Fault::Accept)),
            ("panics", "Panics that were caught.", faults(Fault::Panic)),
            (
                "log_lines_dropped",
                "Log lines that were dropped because stdout was too slow.",
                counters.log_lines_dropped.get(),
            ),
            ("export_errors", "Batches of spans that were not accepted.", faults(Fault::Export)),
            ("spans_exported", "Spans that the collector accepted.", counters.spans_exported.get()),
            (
                "spans_dropped",
                "Spans lost to a full queue or an error.",
                counters.spans_dropped.get(),
            ),
        ] {
            self.family(name, help).count([], count);
        }
        let version = word("version", env!("CARGO_PKG_VERSION"));
        self.family_of(MetricType::Gauge, "build_info", "The running version.")
            .add([version], Sample::Gauge(1));
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Family { name, help, kind, series, .. } in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, sample) in series {
                let encode = |series: &mut prometheus_client::encoding::MetricEncoder| match sample
                {
                    Sample::Counter(count) => {
                        series.encode_counter::<NoLabelSet, _, u64>(count, None)
                    }
                    Sample::Gauge(value) => series.encode_gauge(value),
                    Sample::Histogram(sum, buckets) => {
                        let (count, buckets) = (buckets.count(), buckets.with_bounds());
                        series.encode_histogram::<NoLabelSet>(*sum, count, &buckets, None)
                    }
                };
                if labels.is_empty() {
                    encode(&mut family)?;
                } else {
                    encode(&mut family.encode_family(labels)?)?;
                }
            }
        }
        Ok(())
    }
}

/// The anomalies that a variant's rule can report. Their series start at 0, because Prometheus
/// cannot see the increase to a series' first value.
fn possible_anomalies(variant: &VariantCounts, judge: &Judge) -> Anomalies {
    match (judge.route(variant.route.as_deref()), variant.name()) {
        (Some(route), Some(name)) => route.rules.possible_anomalies(route.rules.find(Some(name))),
        _ => Anomalies::default(),
    }
}

/// A gauge's value for each route and variant label.
type VariantGauges = BTreeMap<(Option<Arc<str>>, String), u64>;

type Label = (&'static str, Cow<'static, str>);

fn word(key: &'static str, value: impl Into<&'static str>) -> Label {
    (key, Cow::Borrowed(value.into()))
}

#[derive(Debug)]
enum Sample {
    Counter(u64),
    Gauge(u64),
    Histogram(f64, Box<Buckets>),
}

#[derive(Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<(Vec<Label>, Sample)>,
    route: Option<Label>,
}

impl Family {
    /// The series that follow are this route's.
    fn of_route(&mut self, name: &Option<Arc<str>>) {
        self.route = name.as_ref().map(|name| ("route", name.to_string().into()));
    }

    fn add<const N: usize>(&mut self, labels: [Label; N], sample: Sample) {
        self.series.push((self.route.clone().into_iter().chain(labels).collect(), sample));
    }

    fn count<const N: usize>(&mut self, labels: [Label; N], count: u64) {
        self.add(labels, Sample::Counter(count));
    }

    fn count_if_any<const N: usize>(&mut self, labels: [Label; N], count: u64) {
        if count > 0 {
            self.count(labels, count);
        }
    }
}
