//! A request's place in its trace, and the decision to record it.

use http::HeaderMap;
use opentelemetry::trace::SpanKind;
use opentelemetry_sdk::trace::{Sampler, SamplingDecision, ShouldSample};

use super::propagation::{Parent, SAMPLED};
use crate::config::Tracing;

/// The ids of a recorded request.
#[derive(Debug)]
pub struct Identity {
    pub trace: u128,
    pub parent: Option<u64>,
    pub server: u64,
    /// The ids of the client spans for the first attempt and for a resend.
    pub clients: [u64; 2],
    pub flags: u8,
    pub state: String,
    /// A log line points to this trace.
    pub kept: bool,
}

#[derive(Debug)]
pub struct Context {
    parent: Parent,
    /// The caller's, or a new one. Absent while tracing is off.
    trace: Option<u128>,
    /// The caller's `tracestate`, in one line.
    state: String,
    sampled: bool,
    recorded: Option<Box<Identity>>,
}

impl Context {
    pub fn of(headers: &HeaderMap, settings: &Tracing, is_on: bool) -> Self {
        let parent = Parent::of(headers, &settings.propagators);
        if !is_on {
            return Self {
                parent,
                trace: None,
                state: String::new(),
                sampled: false,
                recorded: None,
            };
        }
        let trace = match parent.ids {
            Some((trace, _)) => trace,
            None => fastrand::u128(1..),
        };
        let sampled = match parent.sampled {
            Some(sampled) if settings.parent_based => sampled,
            _ => is_within_the_ratio(trace, settings.sample_ratio),
        };
        let (trace, state) = (Some(trace), parent.state(headers));
        let mut context = Self { parent, trace, state, sampled, recorded: None };
        if sampled {
            context.identity();
        }
        context
    }

    pub fn is_sampled(&self) -> bool {
        self.sampled
    }

    /// Gives nothing while tracing is off.
    fn identity(&mut self) -> Option<&mut Identity> {
        let trace = self.trace?;
        Some(self.recorded.get_or_insert_with(|| {
            Box::new(Identity {
                trace,
                parent: self.parent.ids.map(|(_, span)| span),
                server: fastrand::u64(1..),
                clients: [fastrand::u64(1..), fastrand::u64(1..)],
                flags: SAMPLED | self.parent.flags,
                state: std::mem::take(&mut self.state),
                kept: false,
            })
        }))
    }

    /// Has the request recorded whatever the sampler said, and gives the id for its log line.
    /// With tracing off, that is the caller's, if it sent one.
    pub fn keep(&mut self) -> Option<String> {
        if let Some(identity) = self.identity() {
            identity.kept = true;
        }
        let trace = self.trace.or(self.parent.ids.map(|(trace, _)| trace))?;
        Some(format!("{trace:032x}"))
    }

    /// Passes the client span on if the sampler chose the request. A request that is recorded only
    /// for a log line is not passed on, or the service would trace most just when things go wrong.
    pub fn propagate(&self, headers: &mut HeaderMap, settings: &Tracing, is_resend: bool) {
        if self.sampled
            && let Some(identity) = &self.recorded
        {
            let span = identity.clients[usize::from(is_resend)];
            self.parent.pass_on((identity.trace, span), headers, &settings.propagators);
        }
    }

    pub fn take_recorded(&mut self) -> Option<Identity> {
        self.recorded.take().map(|identity| *identity)
    }
}

/// The trace's id decides, so that all services with the same ratio record the same traces.
fn is_within_the_ratio(trace: u128, ratio: f64) -> bool {
    let sampler = Sampler::TraceIdRatioBased(ratio);
    let result = sampler.should_sample(None, trace.into(), "", &SpanKind::Server, &[], &[]);
    result.decision == SamplingDecision::RecordAndSample
}
