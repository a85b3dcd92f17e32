//! The problems that show in the sidecar's own state, and in no share of its requests.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;

use super::conditions::Condition;
use super::problem::{Problem, clock, code, grouped, of_route};
use super::samples::{LONG_WINDOW, WINDOW};
use crate::safeguard::{Cause, Evidence};
use crate::telemetry::{RouteDecisions, Snapshot, SuspendedEdits, VariantCounts, timestamp};

/// The latest attempt to reload.
#[derive(Debug, Clone, Serialize)]
pub struct Reload {
    pub timestamp: String,
    /// Empty if the file was applied.
    pub problems: Vec<String>,
    /// Keys whose new values are not in force.
    pub restart_required: Vec<String>,
}

/// What the service's own counter of its guard's warnings has shown.
#[derive(Debug, Clone, Default)]
pub struct GuardReadings {
    /// The first and the latest time that it moved, without a pause as long as the long window.
    moved: Option<(SystemTime, SystemTime)>,
    warnings: f64,
    /// Why the latest reading failed.
    pub error: Option<String>,
}

impl GuardReadings {
    /// Call it when the counter has moved although every request was enforced.
    pub fn moved(&mut self, warnings: f64, now: SystemTime) {
        let earlier = self.lately(now);
        self.warnings = warnings + earlier.map_or(0.0, |_| self.warnings);
        self.moved = Some((earlier.map_or(now, |(first, _)| first), now));
    }

    fn lately(&self, now: SystemTime) -> Option<(SystemTime, SystemTime)> {
        self.moved.filter(|&(_, latest)| now < latest + LONG_WINDOW)
    }
}

pub struct Sidecar<'s> {
    pub now: SystemTime,
    /// The same moment on the other clock.
    pub instant: Instant,
    pub is_stalled: bool,
    pub is_draining: bool,
    pub is_enforcing: bool,
    pub reload: Option<Reload>,
    pub config_since: SystemTime,
    pub config_warnings: Vec<String>,
    pub suspended: &'s [SuspendedEdits],
    pub guard: GuardReadings,
    /// The latest scrape or else the start, and how soon another is expected, if one is.
    pub scraped: (SystemTime, Option<Duration>),
}

impl Sidecar<'_> {
    pub(super) fn problems(&self, counts: &Snapshot) -> Vec<Problem> {
        let plain = |holds: bool, condition| holds.then(|| Problem::new(condition, String::new()));
        let export = counts.export.as_ref().filter(|export| export.is_accepted == Some(false));
        let export_error = export.and_then(|export| export.last_error.as_ref());
        let has_warnings = !self.config_warnings.is_empty();
        let single = [
            plain(self.is_stalled, Condition::Stalled),
            plain(self.is_draining, Condition::Draining),
            self.failed_reload(),
            self.restart_required(),
            self.guard_firing(),
            self.guard.error.as_ref().map(|it| Problem::new(Condition::GuardUnread, it.clone())),
            self.not_scraped(),
            export_error.map(|(_, error)| Problem::new(Condition::SpansLost, code(error))),
            has_warnings.then(|| {
                Problem::new(
                    Condition::ConfigWarning,
                    format!(
                        "It has loaded, with these warnings:\n{}",
                        self.config_warnings.join("\n")
                    ),
                )
            }),
        ];
        let refused = counts.variants.iter().filter_map(|variant| self.refused_edits(variant));
        single
            .into_iter()
            .flatten()
            .chain(self.suspended.iter().map(suspended))
            .chain(refused)
            .chain(counts.decisions.iter().filter_map(|route| self.unlisted_action(route)))
            .chain(counts.decisions.iter().filter_map(decision_not_found))
            .collect()
    }

    fn failed_reload(&self) -> Option<Problem> {
        let reload = self.reload.as_ref().filter(|reload| !reload.problems.is_empty())?;
        let (since, problems) = (clock(&timestamp(self.config_since)), reload.problems.join("\n"));
        let detail = format!("The config from {since} is still in force.\n{problems}");
        let began = Some(reload.timestamp.clone());
        Some(Problem { began, ..Problem::new(Condition::ReloadFailed, detail) })
    }

    fn restart_required(&self) -> Option<Problem> {
        let keys = &self.reload.as_ref()?.restart_required;
        let detail = format!("These keep their old values: `{}`.", keys.join("`, `"));
        (!keys.is_empty()).then(|| Problem::new(Condition::RestartRequired, detail))
    }

    fn guard_firing(&self) -> Option<Problem> {
        let (first, latest) = self.guard.lately(self.now).filter(|_| self.is_enforcing)?;
        let (warnings, latest) = (grouped(self.guard.warnings as u64), clock(&timestamp(latest)));
        let detail = format!("Its own counter has moved by {warnings}, the last time by {latest}.");
        Some(Problem::new(Condition::GuardFiring, detail).since(first))
    }

    fn not_scraped(&self) -> Option<Problem> {
        let (latest, expected) = self.scraped;
        (self.now > latest + expected?)
            .then(|| Problem::new(Condition::NotScraped, String::new()).since(latest))
    }

    fn unlisted_action(
        &self,
        RouteDecisions { route, unlisted, .. }: &RouteDecisions,
    ) -> Option<Problem> {
        let (first, latest) = unlisted.first_and_latest?;
        if self.now > latest + LONG_WINDOW {
            return None;
        }
        let names: Vec<_> = unlisted.names.iter().map(|name| code(name)).collect();
        let detail = format!(
            "The answers{} have decided {}, the last time at {}.",
            of_route(route.as_deref()),
            names.join(", "),
            clock(&timestamp(latest)),
        );
        let problem = Problem::new(Condition::UnlistedDecision, detail).since(first);
        Some(Problem { route: route.as_deref().map(Into::into), ..problem })
    }

    /// Refusals that are too few to suspend a variant, or that `safeguard.suspend` lets go on.
    fn refused_edits(&self, variant: &Arc<VariantCounts>) -> Option<Problem> {
        let (_, status) =
            variant.edits.latest_refusal().filter(|&(at, _)| self.instant < at + WINDOW)?;
        let is_it = |it: &SuspendedEdits| it.route == variant.route && it.variant == variant.label;
        if self.suspended.iter().any(is_it) {
            return None;
        }
        let saved = grouped(variant.edits.resent_accepted.get());
        let detail =
            format!("The latest got {status}. {saved} requests were then accepted as they came.");
        Some(
            Problem::new(Condition::EditsRefused, detail)
                .of_variant(variant.route.as_deref(), &variant.label),
        )
    }
}

fn decision_not_found(
    RouteDecisions { route, never_found_in, .. }: &RouteDecisions,
) -> Option<Problem> {
    /// Fewer may all be errors inside a 200.
    const ENOUGH_ANSWERS: u64 = 20;
    if *never_found_in < ENOUGH_ANSWERS {
        return None;
    }
    let (answers, of_route) = (grouped(*never_found_in), of_route(route.as_deref()));
    let detail = format!("None of the {answers} successful answers{of_route} had it.");
    let problem = Problem::new(Condition::DecisionNotFound, detail);
    Some(Problem { route: route.as_deref().map(Into::into), ..problem })
}

fn suspended(edits: &SuspendedEdits) -> Problem {
    let mut detail = describe(&edits.evidence);
    if let Some(next_try) = &edits.next_try {
        detail += &format!(" The next edit is tried from {}.", clock(next_try));
    }
    let problem = Problem {
        began: Some(edits.since.clone()),
        advice: edits.advice.into(),
        ..Problem::new(Condition::EditsSuspended, detail)
    };
    problem.of_variant(edits.route.as_deref(), &edits.variant)
}

fn describe(evidence: &Evidence) -> String {
    let Evidence { cause, status, edited, edited_failed, unedited, unedited_accepted, .. } =
        evidence;
    if let Some(shift) = &evidence.decision {
        return format!(
            "The edit changes decisions. The service decided {} for {:.0}% of {edited} edited \
             requests, and for {:.0}% of {unedited} unedited ones.",
            shift.value.as_deref().map_or("nothing or a rare value".into(), code),
            shift.edited_share * 100.0,
            shift.unedited_share * 100.0,
        );
    }
    let ending = match cause {
        Cause::Refused => format!("were refused with {status}"),
        _ if *status < 400 => "got an answer with no decision".into(),
        _ => format!("failed with {status}"),
    };
    format!(
        "In a comparison, {edited_failed} of {edited} edited requests {ending}, while \
         {unedited_accepted} of {unedited} unedited ones succeeded."
    )
}
