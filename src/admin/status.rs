//! The data of the status page, as served at `/status.json`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde_json::{Value, json};
use strum::VariantArray;

use super::Admin;
use crate::config::{Config, Exporter, File};
use crate::decision::policy::{Anomaly, State, Uninspected};
use crate::decision::route::Route;
use crate::health::{Health, Problem, SHORT_WINDOW};
use crate::telemetry::{Effects, Snapshot, VariantCounts, timestamp};

const REDACTED: &str = "<redacted>";

/// The worst are listed, and the rest counted.
const MAX_PROBLEMS: usize = 50;

pub fn document(admin: &Admin) -> Value {
    let config = admin.shared.config.load();
    let health = admin.health.lock();
    let counts = Snapshot::of(&admin.shared.telemetry);
    let [mut enforced, mut observed] = [Effects::default(); 2];
    let mut rows = Vec::new();
    for variant in counts.variants.iter().map(|variant| &variant.counts) {
        let (done, forecast) = (variant.enforced(), variant.forecast());
        enforced.add(done);
        observed.add(forecast);
        rows.extend(row(variant, done, forecast, &config, &health));
    }
    let recent = counts.recent_anomalies.iter().map(|line| {
        let link = match (&config.tracing.trace_url, &line.trace_id) {
            (Some(url), Some(id)) => Some(url.replace("{trace_id}", id)),
            _ => None,
        };
        let mut line = json!(line);
        line["trace_url"] = json!(link);
        line
    });
    let uninspected = Uninspected::VARIANTS.iter().zip(counts.totals.uninspected);
    let safeguard = admin.shared.telemetry.safeguard_view(&config);
    let sidecar = admin.sidecar(&config, safeguard.suspended);
    let problems = health.problems(&counts, &sidecar);
    let state = if sidecar.is_stalled {
        "stalled"
    } else if sidecar.is_draining {
        "draining"
    } else {
        "serving"
    };
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "now": timestamp(sidecar.now),
        "started": timestamp(admin.started),
        "state": state,
        "mode": config.proxy.mode,
        "pod": config.pod,
        "problems": problems[..problems.len().min(MAX_PROBLEMS)],
        "more_problems": problems.len().saturating_sub(MAX_PROBLEMS),
        "responses_in_5_minutes": health.responses_lately(),
        "enforced": enforced,
        "observed": observed,
        "window_seconds": SHORT_WINDOW,
        "always_firing": health.findings(),
        "judging_nothing": health.judging_nothing(),
        "edits_suspended": sidecar.suspended,
        "edits_verifying": safeguard.verifying,
        "edits_verified": safeguard.verified,
        "ended": health.ended(sidecar.now),
        "history": health.history(),
        "unmatched_posts": counts.totals.unmatched_posts,
        "routes": config.judge.routes.iter().map(|route| describe(route, &counts)).collect::<Value>(),
        "config_warnings": sidecar.config_warnings,
        "variants": rows,
        "uninspected": without_zeros(uninspected),
        "recent_anomalies": recent.collect::<Value>(),
        "upstream": upstream(&config, &health, &problems, &counts),
        "exporter": exporter(&counts),
        "last_reload": sidecar.reload,
        "config_since": timestamp(sidecar.config_since),
        "config_hash": config.hash,
        "config": shown(&config),
    })
}

fn upstream(config: &Config, health: &Health, problems: &[Problem], counts: &Snapshot) -> Value {
    let mut upstream = json!(health.service(problems, counts));
    upstream["url"] = config.upstream.url.as_str().into();
    upstream["last_error"] = last_error(counts.latest_errors.upstream.as_ref());
    upstream
}

fn exporter(counts: &Snapshot) -> Value {
    let Some(export) = &counts.export else {
        return json!({"health": "off", "spans_exported": 0, "spans_dropped": 0, "last_error": null});
    };
    let health = match export.is_accepted {
        None => "idle",
        Some(true) => "healthy",
        Some(false) => "failing",
    };
    json!({
        "health": health,
        "spans_exported": export.spans_exported,
        "spans_dropped": export.spans_dropped,
        "last_error": last_error(export.last_error.as_ref()),
    })
}

fn last_error(latest: Option<&(SystemTime, String)>) -> Value {
    latest.map(|(time, error)| json!({"timestamp": timestamp(*time), "error": error})).into()
}

fn describe(route: &Route, counts: &Snapshot) -> Value {
    let counts =
        counts.uninspected.iter().filter(|(name, _)| *name == route.name).flat_map(|(_, it)| *it);
    json!({
        "route": route.name,
        "paths": route.paths,
        "reads": route.reads(),
        "uninspected": without_zeros(Uninspected::VARIANTS.iter().zip(counts)),
    })
}

/// Gives nothing for a variant with no request.
fn row(
    variant: &VariantCounts,
    enforced: Effects,
    observed: Effects,
    config: &Config,
    health: &Health,
) -> Option<Value> {
    let mut states = BTreeMap::<State, u64>::new();
    for (_, state, _, count) in variant.requests() {
        *states.entry(state).or_default() += count;
    }
    let requests: u64 = states.values().sum();
    if requests == 0 {
        return None;
    }
    let rule = match config.judge.route(variant.route.as_deref()) {
        Some(route) if variant.stands_for_one() => Some(route.rules.find(variant.name())),
        _ => None,
    };
    let anomalies = variant.anomalies.iter().map(|tally| tally.total.get());
    let recent = health.recent(variant.route.as_deref(), &variant.label);
    let edits = &variant.edits;
    let refusal = edits.latest_refusal().filter(|(at, _)| at.elapsed().as_secs() < SHORT_WINDOW);
    Some(json!({
        "route": variant.route,
        "variant": variant.label,
        "rule": rule.map(|rule| &rule.pattern),
        "policy": rule.map(|rule| rule.policy),
        "treatment": rule.map(|rule| rule.treatment),
        "only_observes": rule.is_some_and(|rule| rule.only_observes),
        "requests": requests,
        "requests_per_second": recent.requests_per_second,
        "p99_ms": recent.p99_ms,
        "posteriors": states,
        "anomalies": without_zeros(Anomaly::VARIANTS.iter().zip(anomalies)),
        "anomalies_in_window": recent.anomalies,
        "last_anomaly": recent.last_anomaly.map(timestamp),
        "suspects": recent.suspects,
        "resent": {"accepted": edits.resent_accepted.get(), "refused": edits.resent_refused.get()},
        "edit_refused_with": refusal.map(|(_, status)| status),
        "warnings_avoided": enforced.warnings_avoided,
        "enforced": enforced,
        "observed": observed,
    }))
}

fn without_zeros(counts: impl Iterator<Item = (impl ToString, u64)>) -> Value {
    counts.filter(|(_, count)| *count > 0).map(|(key, count)| (key.to_string(), count)).collect()
}

/// The config in force, without its secrets.
fn shown(config: &Config) -> File {
    let mut file = config.file.clone();
    file.upstream.timeout = Some(file.upstream_timeout());
    file.tracing.headers.values_mut().for_each(|value| *value = REDACTED.into());
    file.tracing.endpoint = config.tracing.exporter.as_ref().map(Exporter::origin);
    file
}
