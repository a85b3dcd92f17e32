//! What became of one request. Metrics, logs, spans and the safeguard all read it here.

use std::time::Instant;

use http::StatusCode;
use strum::{EnumCount, IntoStaticStr, VariantArray};

use super::Fault;
use crate::policy::safeguard::Fate;
use crate::policy::{Treatment, Uninspected};
use crate::route::Judgement;

/// nginx's status for this.
const CALLER_LEFT: u16 = 499;

#[derive(Debug, Default)]
pub struct Summary {
    pub uninspected: Option<Uninspected>,
    /// Absent unless an item was judged.
    pub judgement: Option<Judgement>,
    /// The pod enforces, whatever the request's rules do.
    pub pod_enforces: bool,
    /// The body that first went to the service was not the caller's.
    pub is_edited: bool,
    /// The safeguard held an edit back.
    pub is_withheld: bool,
    /// When the request first went to the service. Without tracing, it is the request's start.
    pub forwarded: Option<Instant>,
    /// Present if the service refused the edited body.
    pub refusal: Option<RefusedEdit>,
    /// When the head of its response was ready.
    pub answered: Option<Instant>,
    /// That head was a refusal. One that comes only in gRPC's trailers is never resent.
    pub is_refused_at_once: bool,
    /// Settled at the response's end. Absent if the caller left before its head.
    pub outcome: Option<Outcome>,
    pub fault: Option<Fault>,
}

#[derive(Debug, Clone, Copy)]
pub struct RefusedEdit {
    pub status: StatusCode,
    pub at: Instant,
    pub remedy: Remedy,
}

/// What sordino did about a refused edit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    Resent,
    /// `safeguard.resend` is off.
    Off,
    /// This connection's originals have been refused too.
    Futile,
}

/// Whether an answer with this status says that the service has not done the work.
pub fn is_refusal(status: StatusCode) -> bool {
    matches!(status.as_u16(), 400 | 401 | 403 | 413 | 422)
}

/// How a response ended.
#[derive(Debug, Clone, Copy)]
pub struct Outcome {
    /// For gRPC, the HTTP equivalent.
    pub status: StatusCode,
    pub origin: Origin,
}

/// Who gave a response its status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Origin {
    Service,
    Sordino,
}

/// The label `treatment` of a response.
#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum TreatmentLabel {
    #[strum(serialize = "_none")]
    Uninspected,
    /// The pod enforces and the request went untreated, so a failure is no edit's doing.
    Observed,
    Annotate,
    Strip,
    Fill,
    Reject,
}

impl Outcome {
    pub fn is_accepted(self) -> bool {
        self.origin == Origin::Service && self.status.as_u16() < 400
    }
}

impl Summary {
    /// The refusal of its edit, if the original was sent after that.
    pub(super) fn resent(&self) -> Option<RefusedEdit> {
        self.refusal.filter(|refusal| refusal.remedy == Remedy::Resent)
    }

    /// What became of its edit, as spans spell it.
    pub(super) fn edit(&self) -> Option<&'static str> {
        match self.refusal {
            Some(refusal) if refusal.remedy == Remedy::Resent => Some("resent"),
            Some(_) => Some("refused"),
            None if self.is_edited => Some("sent"),
            None => self.is_withheld.then_some("withheld"),
        }
    }

    /// What it tells the safeguard. `resends` is `safeguard.resend`.
    pub(super) fn fate(&self, resends: bool) -> Fate {
        let is_accepted = self.outcome.is_some_and(Outcome::is_accepted);
        match (self.refusal, self.outcome) {
            _ if self.forwarded.is_none() => Fate::Unknown,
            (Some(RefusedEdit { remedy: Remedy::Resent, status, .. }), _) => match is_accepted {
                true => Fate::Saved(status.as_u16()),
                false => Fate::RefusedEitherWay,
            },
            _ if is_accepted => Fate::Accepted,
            // A caller that gives up on a hanging service has failed as well.
            (_, None) => Fate::Failed(CALLER_LEFT),
            (_, Some(Outcome { status, origin })) => match (origin, self.fault) {
                // Whether the body or the caller was to blame, only a resend would have told.
                (Origin::Service, _) if resends && self.is_refused_at_once => Fate::Unknown,
                (Origin::Service, _) | (_, Some(Fault::Timeout | Fault::Protocol)) => {
                    Fate::Failed(status.as_u16())
                }
                (_, Some(Fault::Closed | Fault::Body)) => Fate::Lost(status.as_u16()),
                _ if status.as_u16() == CALLER_LEFT => Fate::Failed(CALLER_LEFT),
                _ => Fate::Unknown,
            },
        }
    }

    pub(super) fn treatment_label(&self) -> TreatmentLabel {
        let Some(judgement) = self.judgement else { return TreatmentLabel::Uninspected };
        match judgement.furthest {
            _ if self.pod_enforces && !judgement.is_enforced => TreatmentLabel::Observed,
            _ if self.resent().is_some() => TreatmentLabel::Observed,
            Treatment::Annotate => TreatmentLabel::Annotate,
            Treatment::Strip => TreatmentLabel::Strip,
            Treatment::Fill => TreatmentLabel::Fill,
            Treatment::Reject => TreatmentLabel::Reject,
        }
    }
}
