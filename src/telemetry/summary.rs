//! What became of one request. Metrics, logs and spans all read it here.

use std::time::Instant;

use http::StatusCode;
use strum::{EnumCount, IntoStaticStr, VariantArray};

use super::Fault;
use crate::policy::{Treatment, Uninspected};
use crate::route::Judgement;

#[derive(Debug, Default)]
pub struct Summary {
    pub uninspected: Option<Uninspected>,
    /// Absent unless an item was judged.
    pub judgement: Option<Judgement>,
    /// The pod enforces, whatever the request's rules do.
    pub pod_enforces: bool,
    /// When the request went to the service.
    pub forwarded: Option<Instant>,
    /// When the head of its response was ready.
    pub answered: Option<Instant>,
    /// Settled at the response's end. Absent if the caller left before its head.
    pub outcome: Option<Outcome>,
    pub fault: Option<Fault>,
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

impl Summary {
    pub(super) fn treatment_label(&self) -> TreatmentLabel {
        let Some(judgement) = self.judgement else { return TreatmentLabel::Uninspected };
        match judgement.furthest {
            _ if self.pod_enforces && !judgement.is_enforced => TreatmentLabel::Observed,
            Treatment::Annotate => TreatmentLabel::Annotate,
            Treatment::Strip => TreatmentLabel::Strip,
            Treatment::Fill => TreatmentLabel::Fill,
            Treatment::Reject => TreatmentLabel::Reject,
        }
    }
}
