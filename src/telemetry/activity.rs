//! The last ten seconds of traffic, and the checks that fire on nearly all of it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use strum::{EnumCount, VariantArray};

use super::histogram::Buckets;
use super::{Event, Fault, Origin, Telemetry, VariantCounts};
use crate::policy::Anomaly;

/// How far back the window looks.
pub const WINDOW: Duration = Duration::from_secs(10);

const MIN_REQUESTS: u64 = 100;
const FIRES_AT_PERCENT: u64 = 95;
const REARMS_BELOW_PERCENT: u64 = 50;

/// An anomaly kind that hits nearly every request of a variant.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub kind: Anomaly,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Arc<str>>,
    pub variant: String,
    pub requests: u64,
    pub anomalies: u64,
    pub cause: &'static str,
}

fn likely_cause(kind: Anomaly) -> &'static str {
    match kind {
        Anomaly::MissingPosteriors => {
            "Likely an outage: this learned variant's callers have lost their state, and the \
             service is deciding without it. Check the store that they read posteriors from."
        }
        Anomaly::PartialPosteriors => {
            "The callers and decision.actions disagree on the actions, as happens while one is \
             added or retired. Compare them; list it under optional_actions during a rollout."
        }
        Anomaly::UnexpectedPosteriors => {
            "The variant is configured as fixed, yet its callers send posteriors. It may have \
             become learned; if it has not, they send state that nothing reads."
        }
        Anomaly::MalformedPosteriors => {
            "The callers send posteriors in another form than decision.shape and \
             decision.fields.posteriors describe. Run one body through `sordino explain`."
        }
        Anomaly::UnknownVariant => {
            "A variant was launched without a rule in decision.variants, or \
             decision.fields.variant does not name the field that callers use."
        }
        Anomaly::UnknownAction => {
            "The callers name an action that the config lacks: a new one, which belongs in \
             optional_actions first, or a mistyped one."
        }
    }
}

/// A variant's totals at one moment.
#[derive(Debug, Clone, Copy, Default)]
struct Totals {
    requests: u64,
    anomalies: [u64; Anomaly::COUNT],
    latency: Buckets,
}

impl Totals {
    fn of(variant: &VariantCounts) -> Self {
        // Anomalies first: each was counted after its request, so none outruns the requests.
        let anomalies = variant.anomalies.each_ref().map(|tally| tally.total.get());
        let requests = variant.requests().iter().map(|(.., count)| count).sum();
        Self { requests, anomalies, latency: variant.latency.buckets() }
    }
}

/// One sample a second, from the window's start to now. The first is all zeros.
#[derive(Debug)]
struct Samples<T>(VecDeque<T>);

impl<T: Default> Default for Samples<T> {
    fn default() -> Self {
        Self([T::default()].into())
    }
}

impl<T> Samples<T> {
    fn push(&mut self, sample: T) {
        if self.0.len() as u64 > WINDOW.as_secs() {
            self.0.pop_front();
        }
        self.0.push_back(sample);
    }

    fn ends(&self) -> (&T, &T) {
        (&self.0[0], &self.0[self.0.len() - 1])
    }
}

/// A variant's route and label.
type Key = (Option<Arc<str>>, String);

#[derive(Debug, Default)]
struct Track {
    samples: Samples<Totals>,
    /// The finding of each kind that is firing, and whether it has been logged.
    firing: [Option<(Finding, bool)>; Anomaly::COUNT],
}

impl Track {
    fn update(&mut self, key: &Key, totals: Totals) {
        self.samples.push(totals);
        let (then, now) = self.samples.ends();
        let requests = now.requests - then.requests;
        for (&kind, firing) in Anomaly::VARIANTS.iter().zip(&mut self.firing) {
            let anomalies = now.anomalies[kind as usize] - then.anomalies[kind as usize];
            if anomalies * 100 < requests * REARMS_BELOW_PERCENT {
                *firing = None;
            } else if requests >= MIN_REQUESTS && anomalies * 100 >= requests * FIRES_AT_PERCENT {
                let logged = firing.as_ref().is_some_and(|(_, logged)| *logged);
                let ((route, variant), cause) = (key.clone(), likely_cause(kind));
                *firing =
                    Some((Finding { kind, route, variant, requests, anomalies, cause }, logged));
            }
        }
    }
}

#[derive(Debug)]
pub struct Activity {
    tracks: BTreeMap<Key, Track>,
    /// Responses from the service, and upstream errors.
    upstream: Samples<(u64, u64)>,
    times: Samples<Instant>,
}

impl Default for Activity {
    fn default() -> Self {
        let times = Samples([Instant::now()].into());
        Self { tracks: BTreeMap::new(), upstream: Samples::default(), times }
    }
}

impl Activity {
    pub(super) fn sample(&mut self, telemetry: &Telemetry) {
        self.times.push(Instant::now());
        for variant in telemetry.variants.all() {
            let key = (variant.route.clone(), variant.label.clone());
            self.tracks.entry(key.clone()).or_default().update(&key, Totals::of(&variant));
        }
        let responses =
            telemetry.counters.routes().into_iter().flat_map(|route| route.responses.seen());
        let answers = responses.filter(|(.., origin, _)| *origin == Origin::Service);
        let errors = Fault::UPSTREAM.iter().map(|&fault| telemetry.faults.of(fault).total.get());
        self.upstream.push((answers.map(|(.., count)| count).sum(), errors.sum()));

        // One line a second at most; the others wait their turn. The order of kinds puts junk
        // variants last, so that they cannot hold up the news of an outage.
        let firing = self.tracks.values_mut().flat_map(|track| track.firing.iter_mut().flatten());
        let waiting = firing.filter(|(_, logged)| !logged);
        let next =
            waiting.min_by_key(|(found, _)| (found.kind == Anomaly::UnknownVariant, found.kind));
        if let Some((finding, logged)) = next {
            *logged = telemetry.log.offer(Event::AlwaysFiring(finding.clone())).is_ok();
        }
    }

    pub fn findings(&self) -> Vec<Finding> {
        let firing = self.tracks.values().flat_map(|track| track.firing.iter().flatten());
        firing.map(|(finding, _)| finding.clone()).collect()
    }

    /// A variant's requests a second and its p99 in milliseconds, within the window.
    pub fn rate_and_p99(&self, variant: &VariantCounts) -> (f64, Option<f64>) {
        let key = (variant.route.clone(), variant.label.clone());
        let Some(track) = self.tracks.get(&key) else { return (0.0, None) };
        let ((then, now), (start, end)) = (track.samples.ends(), self.times.ends());
        let seconds = end.duration_since(*start).as_secs_f64().max(1.0);
        ((now.requests - then.requests) as f64 / seconds, now.latency.since(&then.latency).p99_ms())
    }

    /// The service's responses and the upstream errors, within the window.
    pub fn upstream(&self) -> (u64, u64) {
        let (then, now) = self.upstream.ends();
        (now.0 - then.0, now.1 - then.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: usize = Anomaly::MissingPosteriors as usize;

    /// Plays `seconds` of traffic, and says whether the check is then firing.
    fn play(track: &mut Track, seconds: u32, requests: u64, anomalies: u64) -> bool {
        for _ in 0..seconds {
            let mut totals = *track.samples.ends().1;
            totals.requests += requests;
            totals.anomalies[KIND] += anomalies;
            track.update(&(None, "thompson_v1".into()), totals);
        }
        track.firing[KIND].is_some()
    }

    #[test]
    fn fires_at_95_percent_of_100_requests_in_ten_seconds() {
        assert!(play(&mut Track::default(), 1, 100, 95));
        assert!(play(&mut Track::default(), 10, 10, 10));
        assert!(!play(&mut Track::default(), 30, 100, 94));
        assert!(!play(&mut Track::default(), 60, 9, 9));
    }

    #[test]
    fn rearms_only_below_half() {
        let mut track = Track::default();
        assert!(play(&mut track, 10, 100, 100));
        assert!(play(&mut track, 20, 100, 50));
        assert!(play(&mut track, 20, 0, 0), "silence is no recovery");
        assert!(!play(&mut track, 10, 100, 49));
    }

    #[test]
    fn lost_state_is_called_an_outage_and_never_silenced() {
        let cause = likely_cause(Anomaly::MissingPosteriors);
        assert!(cause.contains("outage"));
        assert!(["ignore", "fixed", "silence", "fill"].iter().all(|word| !cause.contains(word)));
    }
}
