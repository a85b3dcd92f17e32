//! What became of one request. Metrics, logs, spans and the safeguard all read it here.

use std::time::Instant;

use http::StatusCode;
use strum::{EnumCount, IntoStaticStr, VariantArray};

use super::Fault;
use crate::decision::policy::{Treatment, Uninspected};
use crate::decision::protocol::grpc::Code;
use crate::decision::route::Judgement;

#[derive(Debug, Default)]
pub struct Summary {
    pub is_grpc: bool,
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
    /// The refusal of the edited body, if the original was sent after it.
    pub resent: Option<RefusedEdit>,
    /// The edited body was refused while `safeguard.resend` was false.
    pub is_refused: bool,
    /// When the head of its response was ready.
    pub answered: Option<Instant>,
    /// Settled at the response's end. Absent if the caller left before its head.
    pub outcome: Option<Outcome>,
    pub fault: Option<Fault>,
}

#[derive(Debug, Clone, Copy)]
pub struct RefusedEdit {
    pub status: StatusCode,
    pub grpc: Option<Code>,
    pub at: Instant,
}

/// How a response ended.
#[derive(Debug, Clone, Copy)]
pub struct Outcome {
    /// For gRPC, the HTTP equivalent.
    pub status: StatusCode,
    /// Present if a gRPC call has got a status of gRPC's own.
    pub grpc: Option<Code>,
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
pub enum TreatmentLabel {
    #[strum(serialize = "_none")]
    Uninspected,
    /// The pod enforces, but the service answered the original request. No edit caused a failure
    /// with this label.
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
    /// Whether the service has answered, and with a status below 400.
    pub fn is_accepted(&self) -> bool {
        self.outcome.is_some_and(Outcome::is_accepted)
    }

    /// What became of its edit, as spans spell it.
    pub fn edit(&self) -> Option<&'static str> {
        if self.resent.is_some() {
            Some("resent")
        } else if self.is_refused {
            Some("refused")
        } else if self.is_edited {
            Some("sent")
        } else if self.is_withheld {
            Some("withheld")
        } else {
            None
        }
    }

    pub fn treatment_label(&self) -> TreatmentLabel {
        let Some(judgement) = self.judgement else { return TreatmentLabel::Uninspected };
        if (self.pod_enforces && !judgement.is_enforced) || self.resent.is_some() {
            return TreatmentLabel::Observed;
        }
        match judgement.furthest {
            Treatment::Annotate => TreatmentLabel::Annotate,
            Treatment::Strip => TreatmentLabel::Strip,
            Treatment::Fill => TreatmentLabel::Fill,
            Treatment::Reject => TreatmentLabel::Reject,
        }
    }
}
