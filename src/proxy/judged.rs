//! Follows a judged request to its end, and tells the safeguard and the metrics what the service
//! made of it.

use std::time::Instant;

use crate::config::Config;
use crate::decision::codec::{Decision, Decisions};
use crate::decision::policy::FieldEdits;
use crate::decision::route::{AnswerCopy, Inspection, Route};
use crate::safeguard::{Assignment, Failure, FailureKind, Outcome, Report};
use crate::telemetry::{Fault, Observation, Origin, Summary, Telemetry};

/// nginx's status for a caller that has left before its answer.
const CALLER_LEFT: u16 = 499;

pub struct Judged {
    /// The index of its route in the exchange's config.
    route: usize,
    items: usize,
    head_edit: FieldEdits,
    assignment: Assignment,
    /// It is a request that `safeguard.resend` allows to be sent again.
    may_be_resent: bool,
}

impl Judged {
    pub fn new(
        route: usize,
        inspection: &Inspection<'_>,
        assignment: Assignment,
        may_be_resent: bool,
    ) -> Self {
        Self {
            route,
            items: inspection.items.len(),
            head_edit: inspection.head_edit,
            assignment,
            may_be_resent,
        }
    }

    pub fn head_edit(&self) -> FieldEdits {
        self.head_edit
    }

    pub fn route<'c>(&self, config: &'c Config) -> &'c Route {
        &config.judge.routes[self.route]
    }

    pub fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    /// Call it once: when the response has ended, or when the caller has left before its start.
    pub fn finish(
        &self,
        observation: &Observation,
        answer: Option<AnswerCopy>,
        config: &Config,
        telemetry: &Telemetry,
    ) {
        let route = self.route(config);
        let summary = observation.summary();
        let is_accepted = summary.is_accepted();
        let mut decisions = Decisions::new();
        if is_accepted
            && let Some(field) = &route.decision
            && let Some(answer) = answer
        {
            decisions = field.finish(answer, self.items);
            observation.decided(telemetry, route, &decisions);
        }
        let first_answer = summary.resent.map(|refusal| refusal.at).or(summary.answered);
        let now = first_answer.unwrap_or_else(Instant::now);
        let report = Report {
            outcome: self.first_outcome(summary, config),
            // A resent request's decisions are those of its original.
            decisions: if summary.resent.is_some() { &[] as &[Decision] } else { &decisions },
            took: now - observation.started(),
            now,
        };
        let by_service = summary.outcome.is_some_and(|outcome| outcome.origin == Origin::Service);
        if summary.resent.is_some() && by_service && !is_accepted {
            self.assignment.original_was_refused();
        }
        if config.proxy.safeguard.suspend && self.assignment.report(report) {
            telemetry.log_safeguard(config);
        }
    }

    fn first_outcome(&self, summary: &Summary, config: &Config) -> Outcome {
        let failure = |status, kind| Outcome::Failure(Failure { status, kind });
        if summary.forwarded.is_none() {
            return Outcome::Unknown;
        }
        let is_accepted = summary.is_accepted();
        if let Some(refusal) = summary.resent {
            let kind = if is_accepted { FailureKind::Refused } else { FailureKind::Other };
            return failure(refusal.status.as_u16(), kind);
        }
        let Some(outcome) = summary.outcome else {
            return failure(CALLER_LEFT, FailureKind::Other);
        };
        let status = outcome.status.as_u16();
        match (outcome.origin, summary.fault) {
            (Origin::Service, _) if is_accepted => Outcome::Success,
            (Origin::Service, _) => {
                let resend = config.proxy.safeguard.resend;
                let can_be_saved = self.may_be_resent && resend.covers(outcome.status);
                failure(
                    status,
                    if can_be_saved { FailureKind::Refused } else { FailureKind::Other },
                )
            }
            (_, Some(Fault::Closed | Fault::Body)) => failure(status, FailureKind::ConnectionLost),
            (_, Some(Fault::Timeout | Fault::Protocol)) => failure(status, FailureKind::Other),
            _ if status == CALLER_LEFT => failure(status, FailureKind::Other),
            // The service could not be reached, or sordino had no room for the request.
            _ => Outcome::Unknown,
        }
    }
}
