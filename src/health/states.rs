//! The problems that are a state of the sidecar, and no share of its requests. They need no
//! detector: it is known for sure when each begins and ends.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::conditions::{Condition, Ongoing, Severity};
use super::detector::LONG_WINDOW;
use super::problem::Problem;
use super::words::{clock, clock_of, code, of_route};
use crate::numbers::grouped;
use crate::safeguard::{Cause, Evidence};
use crate::telemetry::{Outage, RouteDecisions, Snapshot, SuspendedEdits, timestamp};

/// For this long it is usual for a service to be starting. The chart's alert waits as long.
const USUAL_START: Duration = Duration::from_secs(600);
/// For this long it is usual for a pod to have had no request yet, or to be draining.
const USUAL_WAIT: Duration = Duration::from_secs(300);
/// Fewer answers without a decision may all be errors inside a 200.
const ENOUGH_ANSWERS: u64 = 20;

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
    /// How far it has moved in all, at times when every request was enforced.
    pub warnings: u64,
    /// Why the latest reading failed.
    pub error: Option<String>,
}

/// What the sidecar knows of itself at one moment.
#[derive(Debug, Clone)]
pub struct Sidecar {
    pub now: SystemTime,
    pub is_stalled: bool,
    pub is_draining: bool,
    pub is_enforcing: bool,
    pub has_routes: bool,
    pub reload: Option<Reload>,
    pub config_since: SystemTime,
    pub config_warnings: Vec<String>,
    pub suspended: Vec<SuspendedEdits>,
    pub guard: GuardReadings,
    /// The time of the latest scrape, or else of the start.
    pub last_scrape: SystemTime,
    /// How soon another is expected, if one is.
    pub scrape_interval: Option<Duration>,
}

/// The states that held at the latest sample, each with the time at which it began.
#[derive(Debug, Default)]
pub struct States {
    /// Sorted by their keys.
    problems: Vec<Problem>,
    draining_since: Option<SystemTime>,
    /// Since when the service has been up without a request.
    idle_since: Option<SystemTime>,
}

impl States {
    /// Gives the problems that have ended since the last sample, with a detail in the past tense.
    pub fn sample(
        &mut self,
        counts: &Snapshot,
        sidecar: &Sidecar,
        ongoing: &[Ongoing],
    ) -> Vec<Problem> {
        if sidecar.is_draining {
            self.draining_since.get_or_insert(sidecar.now);
        }
        if counts.outage.is_some() {
            self.idle_since = None;
        } else {
            self.idle_since.get_or_insert(sidecar.now);
        }
        let mut current = self.problems(counts, sidecar);
        current.retain(|problem| !ongoing.iter().any(|it| problem.is_explained_by(it.condition)));
        let mut ended = std::mem::replace(&mut self.problems, current);
        ended.retain(|it| it.severity != Severity::Info && self.sampled(it).is_none());
        for problem in &mut ended {
            problem.detail = detail_afterwards(problem, sidecar.is_enforcing);
        }
        ended
    }

    /// The same problem at the latest sample.
    fn sampled(&self, problem: &Problem) -> Option<&Problem> {
        let at = self.problems.binary_search_by_key(&problem.key(), Problem::key).ok()?;
        Some(&self.problems[at])
    }

    /// The problems that hold now, which may be later than the latest sample.
    pub fn problems(&self, counts: &Snapshot, sidecar: &Sidecar) -> Vec<Problem> {
        let mut problems = Vec::new();
        if sidecar.is_stalled {
            problems.push(Problem::new(Condition::Stalled, String::new()));
        }
        problems.extend(self.of_the_pods_life(counts, sidecar));
        problems.extend(of_the_config(sidecar));
        problems.extend(of_the_telemetry(counts, sidecar));
        problems.extend(sidecar.suspended.iter().map(suspension));
        for route in &counts.decisions {
            problems.extend(unlisted_action(route, sidecar.now));
            problems.extend(decision_not_found(route));
        }
        for problem in &mut problems {
            if let Some(sampled) = self.sampled(problem) {
                problem.began = sampled.began.clone();
            } else if problem.began.is_none() {
                problem.began = Some(timestamp(sidecar.now));
            }
        }
        problems.sort_by(|a, b| a.key().cmp(&b.key()));
        problems
    }

    /// Each rollout brings these about. So they are only information, until they last too long.
    fn of_the_pods_life(&self, counts: &Snapshot, sidecar: &Sidecar) -> Vec<Problem> {
        let is_recent =
            |since: Option<SystemTime>| since.is_none_or(|since| sidecar.now < since + USUAL_WAIT);
        let is_ending = sidecar.is_draining && is_recent(self.draining_since);
        let mut problems = Vec::new();
        if sidecar.is_draining {
            problems.push(usual_if(is_ending, Problem::new(Condition::Draining, String::new())));
        }
        if let Some(outage) = &counts.outage {
            problems.push(service_down(outage, is_ending, sidecar.now));
        } else if counts.totals.responses == 0 {
            let problem = Problem::new(Condition::NoRequests, String::new());
            problems.push(usual_if(is_recent(self.idle_since), problem));
        }
        problems
    }
}

fn usual_if(is_usual: bool, mut problem: Problem) -> Problem {
    if is_usual {
        problem.severity = Severity::Info;
    }
    problem
}

/// `is_ending` says that the pod is stopping, in which case the app stops first.
fn service_down(outage: &Outage, is_ending: bool, now: SystemTime) -> Problem {
    let detail = format!("The latest attempt to connect: {}.", code(&outage.error));
    let mut problem = Problem::new(Condition::ServiceDown, detail).since(outage.began);
    if outage.is_first {
        problem.headline = "The service has not started yet".into();
    }
    usual_if(is_ending || (outage.is_first && now < outage.began + USUAL_START), problem)
}

fn of_the_config(sidecar: &Sidecar) -> Vec<Problem> {
    let mut problems = Vec::new();
    if let Some(reload) = &sidecar.reload {
        let began = Some(reload.timestamp.clone());
        if !reload.problems.is_empty() {
            let (since, lines) = (clock(sidecar.config_since), reload.problems.join("\n"));
            let detail = format!("The config from {since} is still in force.\n{lines}");
            let problem = Problem::new(Condition::ReloadFailed, detail);
            problems.push(Problem { began: began.clone(), ..problem });
        }
        if !reload.restart_required.is_empty() {
            let keys = reload.restart_required.join("`, `");
            let detail = format!("These keep their old values: `{keys}`.");
            problems.push(Problem { began, ..Problem::new(Condition::RestartRequired, detail) });
        }
    }
    if !sidecar.config_warnings.is_empty() {
        let lines = sidecar.config_warnings.join("\n");
        let detail = format!("It has loaded, with these warnings:\n{lines}");
        problems.push(Problem::new(Condition::ConfigWarning, detail).since(sidecar.config_since));
    }
    problems
}

fn of_the_telemetry(counts: &Snapshot, sidecar: &Sidecar) -> Vec<Problem> {
    let mut problems = Vec::new();
    if let Some(error) = &sidecar.guard.error {
        problems.push(Problem::new(Condition::GuardUnread, error.clone()));
    }
    if let Some(interval) = sidecar.scrape_interval
        && sidecar.now > sidecar.last_scrape + interval
    {
        problems
            .push(Problem::new(Condition::NotScraped, String::new()).since(sidecar.last_scrape));
    }
    if let Some(export) = &counts.export
        && export.is_accepted == Some(false)
        && let Some((_, error)) = &export.last_error
    {
        let detail = format!("The latest export failed: {}.", code(error));
        problems.push(Problem::new(Condition::SpansLost, detail));
    }
    problems
}

fn unlisted_action(decisions: &RouteDecisions, now: SystemTime) -> Option<Problem> {
    let (first, latest) = decisions.unlisted.first_and_latest?;
    if now > latest + Duration::from_secs(LONG_WINDOW) {
        return None;
    }
    let route = decisions.route.as_deref();
    let names: Vec<_> = decisions.unlisted.names.iter().map(|name| code(name)).collect();
    let detail = format!(
        "The answers{} have decided {}, the last time at {}.",
        of_route(route),
        names.join(", "),
        clock(latest),
    );
    Some(Problem::new(Condition::UnlistedDecision, detail).since(first).of_route(route))
}

fn decision_not_found(decisions: &RouteDecisions) -> Option<Problem> {
    if decisions.never_found_in < ENOUGH_ANSWERS {
        return None;
    }
    let (route, answers) = (decisions.route.as_deref(), grouped(decisions.never_found_in));
    let detail = format!("None of the {answers} successful answers{} had it.", of_route(route));
    Some(Problem::new(Condition::DecisionNotFound, detail).of_route(route))
}

const NEXT_TRY: &str = " sordino tries an edit again from ";

/// Of all the details, only a suspension's evidence is still true when the problem is over.
fn detail_afterwards(problem: &Problem, is_enforcing: bool) -> String {
    if !problem.is(Condition::EditsSuspended) {
        return String::new();
    }
    let evidence = problem.detail.split(NEXT_TRY).next().unwrap_or_default();
    if is_enforcing { format!("{evidence} Edits have since resumed.") } else { evidence.into() }
}

fn suspension(edits: &SuspendedEdits) -> Problem {
    let mut detail = describe(&edits.evidence);
    if let Some(next_try) = &edits.next_try {
        detail += &format!("{NEXT_TRY}{}.", clock_of(next_try));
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
        let value = match &shift.value {
            Some(value) => code(value),
            None => "nothing or a rare value".into(),
        };
        return format!(
            "The edit changed decisions. The service decided {value} for {:.0}% of {edited} edited \
             requests, and for {:.0}% of {unedited} unedited ones.",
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
