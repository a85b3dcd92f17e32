//! Follows a judged request to its end, and tells the safeguard and the metrics what the service
//! made of it.

use std::time::Instant;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use crate::config::Config;
use crate::decision::codec::{Decision, Decisions};
use crate::decision::policy::FieldEdits;
use crate::decision::route::{DecisionField, Inspection, MAX_ANSWER_BYTES, Route};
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
        let is_accepted = summary.outcome.is_some_and(|outcome| outcome.is_accepted());
        let mut decisions = Decisions::new();
        if let (Some(field), Some(answer), true) = (&route.decision, answer, is_accepted) {
            decisions = field.read(&answer.headers, &answer.body, self.items);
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
        let is_accepted = summary.outcome.is_some_and(|outcome| outcome.is_accepted());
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

/// As much of an answer as `fields.decision` needs. It is taken as the answer passes.
pub struct AnswerCopy {
    headers: HeaderMap,
    body: Bytes,
    needs_body: bool,
}

impl AnswerCopy {
    /// Gives nothing if the route has no `fields.decision`.
    pub fn begin(headers: &HeaderMap, route: &Route) -> Option<Self> {
        let field = route.decision.as_ref()?;
        let is_needed = |name: &http::HeaderName| match field {
            DecisionField::Header(wanted) => name == wanted,
            DecisionField::Body(_) => {
                name == CONTENT_TYPE || name == CONTENT_ENCODING || name == "grpc-encoding"
            }
        };
        let needed = headers.iter().filter(|(name, _)| is_needed(name));
        Some(Self {
            headers: needed.map(|(name, value)| (name.clone(), value.clone())).collect(),
            body: Bytes::new(),
            needs_body: matches!(field, DecisionField::Body(_)),
        })
    }

    /// Returns false once the answer is too large to be read.
    pub fn add(&mut self, data: &Bytes) -> bool {
        if !self.needs_body {
            return true;
        }
        if self.body.len() + data.len() > MAX_ANSWER_BYTES {
            return false;
        }
        if self.body.is_empty() {
            self.body = data.clone();
        } else {
            let mut joined = BytesMut::from(std::mem::take(&mut self.body));
            joined.extend_from_slice(data);
            self.body = joined.freeze();
        }
        true
    }

    pub fn needs_body(&self) -> bool {
        self.needs_body
    }
}
