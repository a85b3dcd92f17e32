//! Tells what the safeguard does, in the log, the metrics and the status page.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use compact_str::CompactString;
use http::StatusCode;

use super::log::RefusedLine;
use super::metrics::{NONE, OTHER};
use super::safeguard_lines::{ResumeReason, SuspendedEdits, VerifiedEdits, VerifyingEdits};
use super::{Event, Telemetry, VariantCounts, timestamp};
use crate::config::{Config, Mode};
use crate::decision::policy::Rule;
use crate::safeguard::{Cause, Standing, Status};

pub const SUSPENSION_ADVICE: &str = "Callers are served, but the guard warns again, so watch the \
    service's CPU. Look for a release of the service that retired an action, made its schema \
    stricter, or checks a signature. To see its answer to the edit, take a sample with `sordino \
    record`, and run `sordino replay --against` on it. Then fix `actions`, `prior` or \
    `signature_headers`. Edits resume by themselves.";

const CHANGE_ADVICE: &str = "Callers are served unedited, so the guard warns again: watch the \
    service's CPU. To see both answers, take a sample with `sordino record`, and run `sordino \
    replay --against` on it. Then fix `prior` or `actions`, or roll the service back. The edit is \
    verified again when its route or the service is replaced.";

/// What the safeguard is doing now, for the variants that the config edits.
#[derive(Debug, Default)]
pub struct SafeguardView {
    pub suspended: Vec<SuspendedEdits>,
    pub verifying: Vec<VerifyingEdits>,
    pub verified: Vec<VerifiedEdits>,
}

/// What the log has last said of each variant, by its route and its name in the safeguard's table.
#[derive(Debug, Default)]
pub struct Logged {
    suspended: BTreeMap<Key, (Instant, Cause)>,
    verified: BTreeMap<Key, Instant>,
}

type Key = (Option<Arc<str>>, Option<CompactString>);

impl SafeguardView {
    fn add(&mut self, Status { route, variant, standing }: Status) {
        let variant = shown_name(variant.as_deref());
        match standing {
            Standing::Verifying { requests, sample } => {
                self.verifying.push(VerifyingEdits { route, variant, requests, sample });
            }
            Standing::Verified(result) => {
                let since = wall_time(result.at);
                self.verified.push(VerifiedEdits { route, variant, result, since });
            }
            Standing::Suspended { evidence, since, next_probe } => {
                let is_changed = evidence.cause == Cause::Changed;
                self.suspended.push(SuspendedEdits {
                    route,
                    variant,
                    evidence,
                    since: wall_time(since),
                    next_try: next_probe.map(wall_time),
                    advice: if is_changed { CHANGE_ADVICE } else { SUSPENSION_ADVICE },
                });
            }
        }
    }
}

fn shown_name(variant: Option<&str>) -> String {
    match variant {
        None => OTHER.to_owned(),
        Some("") => NONE.to_owned(),
        Some(name) => name.to_owned(),
    }
}

fn wall_time(instant: Instant) -> String {
    let now = Instant::now();
    timestamp(SystemTime::now() + instant.duration_since(now) - now.duration_since(instant))
}

/// Whether the config edits any request of this variant. No name stands for all of a route's.
pub fn is_edited(config: &Config, route: Option<&str>, variant: Option<&str>) -> bool {
    let Some(route) = config.judge.route(route).filter(|_| config.proxy.mode != Mode::Observe)
    else {
        return false;
    };
    match variant {
        Some("") => route.rules.find(None).edits(),
        Some(name) => route.rules.find(Some(name)).edits(),
        None => route.rules.iter().any(Rule::edits),
    }
}

/// A suspension is kept while the config makes no edits, but it then holds nothing back.
fn is_in_force(status: &Status, config: &Config) -> bool {
    config.proxy.safeguard.suspend
        && is_edited(config, status.route.as_deref(), status.variant.as_deref())
}

impl Telemetry {
    pub fn safeguard_view(&self, config: &Config) -> SafeguardView {
        let mut view = SafeguardView::default();
        for status in self.safeguard.statuses() {
            if is_in_force(&status, config) {
                view.add(status);
            }
        }
        view
    }

    /// Writes a line for each change that the log has not told yet. A line that the limit holds
    /// back is written by a later call.
    pub fn log_safeguard(&self, config: &Config) {
        // The lock also keeps the lines in order.
        let mut logged = self.safeguard_logged.lock();
        let statuses = self.safeguard.statuses().into_iter();
        let statuses: BTreeMap<Key, _> =
            statuses.map(|it| ((it.route.clone(), it.variant.clone()), it)).collect();

        logged.suspended.retain(|key, &mut (began, cause)| {
            let reason = match statuses.get(key) {
                Some(status @ Status { standing: Standing::Suspended { since, .. }, .. })
                    if *since == began =>
                {
                    if is_in_force(status, config) {
                        return true;
                    }
                    ResumeReason::Config
                }
                _ if cause == Cause::Changed => ResumeReason::Replaced,
                _ => ResumeReason::Accepted,
            };
            if !self.log.suspensions.allows() {
                return true;
            }
            let variant = shown_name(key.1.as_deref());
            self.emit(Event::EditsResumed {
                route: key.0.clone(),
                variant,
                reason,
                suspended_for: began.elapsed(),
            });
            false
        });
        logged.verified.retain(|key, _| statuses.contains_key(key));

        let mut news = SafeguardView::default();
        for (key, status) in statuses.into_iter().filter(|(_, status)| is_in_force(status, config))
        {
            match &status.standing {
                Standing::Suspended { evidence, since, .. }
                    if !logged.suspended.contains_key(&key) && self.log.suspensions.allows() =>
                {
                    logged.suspended.insert(key, (*since, evidence.cause));
                }
                Standing::Verified(result)
                    if logged.verified.get(&key) != Some(&result.at)
                        && self.log.verifications.allows() =>
                {
                    logged.verified.insert(key, result.at);
                }
                _ => continue,
            }
            news.add(status);
        }
        for line in news.suspended {
            self.emit(Event::EditsSuspended(line.into()));
        }
        for line in news.verified {
            self.emit(Event::EditsVerified(line.into()));
        }
    }

    /// Logs a refusal of an edit: one whose original was then accepted, or any if none is resent.
    pub fn edit_refused(
        &self,
        variant: &VariantCounts,
        status: StatusCode,
        was_resent: bool,
        trace_id: impl FnOnce() -> Option<String>,
    ) {
        let mut lines = variant.edits.lines.lock();
        lines.latest_refusal = Some((Instant::now(), status.as_u16()));
        if lines.limiter.allows() && self.log.refused_edits.allows() {
            self.emit(Event::EditRefused(Box::new(RefusedLine {
                route: variant.route.clone(),
                variant: variant.label.clone(),
                status: status.as_u16(),
                resent: was_resent,
                suppressed: std::mem::take(&mut lines.suppressed),
                trace_id: trace_id(),
            })));
        } else {
            lines.suppressed += 1;
        }
    }
}
