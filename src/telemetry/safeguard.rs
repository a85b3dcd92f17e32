//! Tells what the safeguard does, in the log, the metrics and the status page.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use compact_str::CompactString;

use super::log::Log;
use super::metrics::{NONE, OTHER};
use super::safeguard_lines::{ResumeReason, SuspendedEdits, VerifiedEdits, VerifyingEdits};
use super::{Event, timestamp};
use crate::config::{Config, Mode};
use crate::decision::policy::Rule;
use crate::safeguard::{Cause, Safeguard, Standing, Status};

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

impl SafeguardView {
    pub fn of(safeguard: &Safeguard, config: &Config) -> Self {
        let mut view = Self::default();
        for status in safeguard.statuses() {
            if is_in_force(&status, config) {
                view.add(status);
            }
        }
        view
    }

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

/// Remembers what the log has said of each variant, so that each change is logged once.
#[derive(Debug, Default)]
pub struct SafeguardLog {
    suspended: BTreeMap<Key, (Instant, Cause)>,
    verified: BTreeMap<Key, Instant>,
}

/// A variant's route, and its name in the safeguard's table.
type Key = (Option<Arc<str>>, Option<CompactString>);

impl SafeguardLog {
    /// Returns a line for each change since the last call. A line that the rate limits of `log` hold
    /// back comes from a later call.
    pub fn next_lines(&mut self, safeguard: &Safeguard, config: &Config, log: &Log) -> Vec<Event> {
        let mut statuses = BTreeMap::new();
        for status in safeguard.statuses() {
            statuses.insert((status.route.clone(), status.variant.clone()), status);
        }
        let mut lines = self.resumptions(&statuses, config, log);
        self.verified.retain(|key, _| statuses.contains_key(key));

        let mut news = SafeguardView::default();
        for (key, status) in statuses {
            if !is_in_force(&status, config) {
                continue;
            }
            match &status.standing {
                Standing::Suspended { evidence, since, .. }
                    if !self.suspended.contains_key(&key) && log.suspensions.allows() =>
                {
                    self.suspended.insert(key, (*since, evidence.cause));
                }
                Standing::Verified(result)
                    if self.verified.get(&key) != Some(&result.at)
                        && log.verifications.allows() =>
                {
                    self.verified.insert(key, result.at);
                }
                _ => continue,
            }
            news.add(status);
        }
        for line in news.suspended {
            lines.push(Event::EditsSuspended(line.into()));
        }
        for line in news.verified {
            lines.push(Event::EditsVerified(line.into()));
        }
        lines
    }

    /// Returns a line for each logged suspension that has ended.
    fn resumptions(
        &mut self,
        statuses: &BTreeMap<Key, Status>,
        config: &Config,
        log: &Log,
    ) -> Vec<Event> {
        let mut lines = Vec::new();
        self.suspended.retain(|key, &mut (began, cause)| {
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
            if !log.suspensions.allows() {
                return true;
            }
            let (route, variant) = key;
            lines.push(Event::EditsResumed {
                route: route.clone(),
                variant: shown_name(variant.as_deref()),
                reason,
                suspended_for: began.elapsed(),
            });
            false
        });
        lines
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
    if config.proxy.mode == Mode::Observe {
        return false;
    }
    let Some(route) = config.judge.route(route) else { return false };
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
