//! Tells what the safeguard does, and tells the safeguard when a route or the service is new.

use std::time::{Duration, Instant, SystemTime};

use super::log::{RefusedLine, SuspendedEdits};
use super::metrics::Edits;
use super::summary::{RefusedEdit, Remedy};
use super::{Event, Telemetry, VariantCounts, timestamp};
use crate::config::{Config, Mode};
use crate::policy::Rules;
use crate::policy::safeguard::Suspension;

pub const SUSPENSION_ADVICE: &str = "The guard's cost is back, since these requests now reach the \
    service as they came. The service has probably changed: an action is retired, its schema is \
    stricter, or bodies are signed. Take a sample with `sordino record`, and `sordino replay \
    --against` shows the service's own answer to the edit. Then mend the actions, the prior or \
    signature_headers. Edits resume by themselves.";

impl SuspendedEdits {
    fn of(variant: &VariantCounts, suspension: &Suspension) -> Self {
        let (instant, time) = (Instant::now(), SystemTime::now());
        Self {
            route: variant.route.clone(),
            variant: variant.label.clone(),
            evidence: suspension.evidence,
            since: timestamp(time - instant.duration_since(suspension.since)),
            next_try: timestamp(time + suspension.next_probe.duration_since(instant)),
            advice: SUSPENSION_ADVICE,
        }
    }
}

impl VariantCounts {
    /// Whether `config` has any of its requests edited.
    pub fn is_edited_under(&self, config: &Config) -> bool {
        let edits = |rules: &Rules| match self.stands_for_one() {
            true => rules.find(self.name()).edits(),
            false => rules.iter().any(|rule| rule.edits()),
        };
        config.proxy.mode == Mode::Enforce
            && config.judge.route(self.route.as_deref()).is_some_and(|route| edits(&route.rules))
    }

    /// A suspension is kept while the config makes no edits, but it then holds nothing back.
    fn suspension(&self, config: &Config) -> Option<Suspension> {
        let is_in_force = |_: &_| config.proxy.safeguard.suspend && self.is_edited_under(config);
        self.edits.safeguard.suspension().filter(is_in_force)
    }

    pub fn suspended_edits(&self, config: &Config) -> Option<SuspendedEdits> {
        Some(SuspendedEdits::of(self, &self.suspension(config)?))
    }
}

impl Telemetry {
    /// Counts a refused edit. One whose original did no better is its caller's fault, and gets no line.
    pub(super) fn edit_refused(
        &self,
        variant: &VariantCounts,
        RefusedEdit { status, at, remedy }: RefusedEdit,
        is_accepted: bool,
        trace_id: impl FnOnce() -> Option<String>,
    ) {
        let Edits { resent_accepted, resent_refused, lines, .. } = &variant.edits;
        if remedy == Remedy::Resent {
            if is_accepted { resent_accepted } else { resent_refused }.increment();
        }
        if !is_accepted && remedy != Remedy::Off {
            return;
        }
        let mut lines = lines.lock();
        lines.latest_refusal = Some((at, status.as_u16()));
        if lines.limiter.allows() && self.log.refused_edits.allows() {
            self.emit(Event::EditRefused(Box::new(RefusedLine {
                route: variant.route.clone(),
                variant: variant.label.clone(),
                status: status.as_u16(),
                resent: remedy == Remedy::Resent,
                suppressed: std::mem::take(&mut lines.suppressed),
                trace_id: trace_id(),
            })));
        } else {
            lines.suppressed += 1;
        }
    }

    /// Writes the line that is due, if the log and the safeguard disagree. A line that the limit
    /// holds back is written by a later call.
    pub(super) fn log_suspension(&self, variant: &VariantCounts, config: &Config) {
        // The lock keeps the lines in order.
        let mut lines = variant.edits.lines.lock();
        let suspension = variant.suspension(config);
        if suspension.is_some() == lines.suspended_since.is_some() || !self.log.suspensions.allows()
        {
            return;
        }
        let earlier =
            std::mem::replace(&mut lines.suspended_since, suspension.as_ref().map(|it| it.since));
        self.emit(match suspension {
            Some(suspension) => {
                Event::EditsSuspended(SuspendedEdits::of(variant, &suspension).into())
            }
            None => Event::EditsResumed {
                route: variant.route.clone(),
                variant: variant.label.clone(),
                suspended_for: earlier.map_or(Duration::ZERO, |since| since.elapsed()),
                by_config: variant.edits.safeguard.suspension().is_some(),
            },
        });
    }

    /// Has an edit tried at once for each suspended variant of a route that `new` changes, and
    /// begins their forecasts anew.
    pub(super) fn routes_replaced(&self, old: &Config, new: &Config) {
        let variants = self.variants.all();
        for of_route in variants.chunk_by(|a, b| a.route == b.route) {
            if !new.edits_as(old, of_route[0].route.as_deref()) {
                for variant in of_route {
                    variant.edits.safeguard.route_replaced(Instant::now());
                    variant.restart_forecast();
                }
            }
        }
    }

    pub(super) fn service_replaced(&self) {
        for variant in self.variants.all() {
            variant.edits.safeguard.service_replaced(Instant::now());
        }
    }
}
