//! One variant's recent requests, and the kinds of anomaly that hit them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;
use strum::{EnumCount, VariantArray};

use super::conditions::{Condition, Severity, likely_cause};
use super::problem::{Problem, code, grouped, of_route};
use super::samples::{Samples, Share, Tick, WINDOW};
use super::spell::{Ending, Limits, Spell};
use super::trouble::{Shares, Threshold, Trouble, figures};
use super::window::{Counts, LongWindow, Window};
use crate::policy::Anomaly;
use crate::telemetry::{Buckets, Named, VariantCounts, timestamp};

/// Outside a spell, the commonest callers are counted anew this often.
const SUSPECTS_SECONDS: u64 = 60;

/// An anomaly kind that hits a large share of the requests of a variant.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub kind: Anomaly,
    #[serde(skip_serializing_if = "Option::is_none")]
    route: Option<Arc<str>>,
    variant: String,
    /// These two are of the latest `window_seconds`.
    requests: u64,
    anomalies: u64,
    cause: String,
    window_seconds: u64,
    began: String,
    total_requests: u64,
    pub total_anomalies: u64,
    refused: bool,
    #[serde(flatten)]
    suspects: Named,
}

#[derive(Debug, Clone, Serialize)]
pub struct EndedFinding {
    pub kind: Anomaly,
    #[serde(skip_serializing_if = "Option::is_none")]
    route: Option<Arc<str>>,
    variant: String,
    began: String,
    ended: String,
    reason: Ending,
    /// These two are of all that time.
    requests: u64,
    anomalies: u64,
    #[serde(flatten)]
    suspects: Named,
    #[serde(skip)]
    pub(super) was_logged: bool,
}

impl EndedFinding {
    pub(super) fn headline(&self) -> String {
        let end = if self.reason == Ending::Recovered { "Ended" } else { "No longer seen" };
        format!(
            "{end}: `{}` in {}{}",
            self.kind,
            code(&self.variant),
            of_route(self.route.as_deref())
        )
    }
}

/// What a variant has done lately.
#[derive(Debug, Default)]
pub struct Recent {
    pub requests_per_second: f64,
    pub p99_ms: Option<f64>,
    /// The anomalies within the window.
    pub anomalies: u64,
    pub last_anomaly: Option<SystemTime>,
    pub suspects: BTreeMap<Anomaly, Named>,
}

/// One kind of anomaly in one variant, as a problem.
pub(super) struct Hit {
    pub kind: Anomaly,
    pub problem: Problem,
    pub is_finding: bool,
    /// Its label stands for many variants.
    pub is_shared: bool,
    /// Its anomalies in the long window.
    pub lately: u64,
    /// The end of its headline.
    pub consequence: &'static str,
}

#[derive(Debug)]
pub(super) struct Track {
    pub(super) variant: Arc<VariantCounts>,
    totals: Counts,
    window: Window,
    long_window: LongWindow,
    latency: Samples<Buckets>,
    spells: [Option<Spell>; Anomaly::COUNT],
    troubles: [Option<Box<Trouble>>; Anomaly::COUNT],
    last_anomaly: Option<SystemTime>,
}

impl Track {
    pub(super) fn new(variant: Arc<VariantCounts>) -> Self {
        Self {
            variant,
            totals: Counts::default(),
            window: Window::default(),
            long_window: LongWindow::default(),
            latency: Samples::reaching(WINDOW),
            troubles: Default::default(),
            spells: Default::default(),
            last_anomaly: None,
        }
    }

    /// Gives the requests and the anomalies since the last sample.
    pub(super) fn sample(&mut self, tick: Tick, ended: &mut Vec<EndedFinding>) -> (u64, u64) {
        let totals = Counts::of(&self.variant);
        let second = totals.since(&std::mem::replace(&mut self.totals, totals));
        self.window.push(tick, second);
        self.latency.push(self.variant.latency.buckets());
        self.long_window.push(tick, second);
        let (short, long) = (self.window.latest(tick), self.long_window.total());
        for &kind in Anomaly::VARIANTS {
            let [second, short, long] = [second, short, long].map(|counts| counts.share(kind));
            let (rule, trouble) =
                ((kind.into(), Threshold::ANY), &mut self.troubles[kind as usize]);
            Trouble::follow(trouble, rule, tick, Shares { second, short, long });

            let limits = if self.is_grave(kind) { Limits::GRAVE } else { Limits::USUAL };
            let spell = &mut self.spells[kind as usize];
            let suspects = &self.variant.suspects[kind as usize];
            let over = Spell::follow(spell, limits, tick, second, self.window.share(kind));
            if let Some((spell, reason)) = over.filter(|(spell, _)| spell.is_firing) {
                ended.push(EndedFinding {
                    kind,
                    route: self.variant.route.clone(),
                    variant: self.variant.label.clone(),
                    began: timestamp(spell.began()),
                    ended: timestamp(spell.ended()),
                    reason,
                    requests: spell.total.requests,
                    anomalies: spell.total.hit,
                    suspects: suspects.named(),
                    was_logged: spell.is_logged,
                });
                suspects.age();
            } else if spell.is_none() && tick.number.is_multiple_of(SUSPECTS_SECONDS) {
                suspects.age();
            }
        }
        let anomalies = second.anomalies.iter().sum();
        self.last_anomaly = (anomalies > 0).then_some(tick.end).or(self.last_anomaly);
        (second.requests, anomalies)
    }

    /// Whether this kind is why its callers are refused.
    fn is_refused(&self, kind: Anomaly) -> bool {
        use Anomaly::{MalformedPosteriors, MissingPosteriors, PartialPosteriors, UnknownVariant};
        matches!(kind, MissingPosteriors | PartialPosteriors | MalformedPosteriors | UnknownVariant)
            && self.window.rejected() * 2 > self.window.share(kind).hit
    }

    fn is_grave(&self, kind: Anomaly) -> bool {
        Condition::from(kind).definition().severity == Severity::Critical || self.is_refused(kind)
    }

    pub(super) fn hits(&self, tick: Tick) -> impl Iterator<Item = Hit> {
        Anomaly::VARIANTS.iter().filter_map(move |&kind| self.hit(kind, tick))
    }

    fn hit(&self, kind: Anomaly, tick: Tick) -> Option<Hit> {
        let (trouble, what) =
            (self.troubles[kind as usize].as_ref(), format!("requests have `{kind}`"));
        let finding = self.spells[kind as usize].as_ref().filter(|spell| spell.is_firing);
        let mut problem = match finding {
            Some(spell) => {
                let time = format!("{} s", self.window.seconds(tick));
                let now = figures(self.window.share(kind), &time, &what);
                let detail = format!("{now} In all, {} have had it.", grouped(spell.total.hit));
                Problem::new(kind.into(), detail).since(spell.began())
            }
            None => trouble?.problem(&what)?,
        };
        let is_refused = self.is_refused(kind) && (finding.is_some() || trouble?.is_in_window());
        let is_critical = finding.is_some() && self.is_grave(kind);
        problem.severity = if is_critical { Severity::Critical } else { Severity::Warning };
        problem.advice = likely_cause(kind, is_refused);
        let mut problem = problem
            .of_variant(self.variant.route.as_deref(), &self.variant.label)
            .blaming(self.variant.suspects[kind as usize].named());
        let consequence = if is_refused { ", and callers are being refused" } else { "" };
        problem.headline += consequence;
        Some(Hit {
            kind,
            problem,
            is_finding: finding.is_some(),
            is_shared: !self.variant.stands_for_one(),
            lately: self.long_window.total().share(kind).hit,
            consequence,
        })
    }

    fn firing(&self) -> impl Iterator<Item = (Anomaly, &Spell)> {
        let spells = Anomaly::VARIANTS.iter().zip(&self.spells);
        spells.filter_map(|(&kind, spell)| Some((kind, spell.as_ref().filter(|it| it.is_firing)?)))
    }

    pub(super) fn findings(&self, tick: Tick) -> impl Iterator<Item = Finding> {
        self.firing().map(move |(kind, spell)| {
            let Share { requests, hit: anomalies } = self.window.share(kind);
            let refused = self.is_refused(kind);
            Finding {
                kind,
                route: self.variant.route.clone(),
                variant: self.variant.label.clone(),
                requests,
                anomalies,
                cause: likely_cause(kind, refused),
                window_seconds: self.window.seconds(tick),
                began: timestamp(spell.began()),
                total_requests: spell.total.requests,
                total_anomalies: spell.total.hit,
                refused,
                suspects: self.variant.suspects[kind as usize].named(),
            }
        })
    }

    pub(super) fn worst_unlogged(&self) -> Option<Anomaly> {
        let unlogged = self.firing().filter(|(_, spell)| !spell.is_logged);
        unlogged.map(|(kind, _)| kind).min_by_key(|&kind| Condition::from(kind))
    }

    /// `offer` says whether the log took the line.
    pub(super) fn log(&mut self, kind: Anomaly, tick: Tick, offer: impl FnOnce(Finding) -> bool) {
        let is_logged = self.findings(tick).find(|finding| finding.kind == kind).is_some_and(offer);
        self.spells[kind as usize].iter_mut().for_each(|spell| spell.is_logged = is_logged);
    }

    pub(super) fn recent(&self, tick: Tick) -> Recent {
        let Counts { requests, anomalies, .. } = self.window.latest(tick);
        let seen = Anomaly::VARIANTS.iter().filter(|&&kind| self.totals.share(kind).hit > 0);
        let (then, now) = self.latency.ends(WINDOW);
        Recent {
            requests_per_second: requests as f64 / tick.number.clamp(1, WINDOW.as_secs()) as f64,
            p99_ms: now.since(then).p99_ms(),
            anomalies: anomalies.iter().sum(),
            last_anomaly: self.last_anomaly,
            suspects: seen
                .map(|&kind| (kind, self.variant.suspects[kind as usize].named()))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: Anomaly = Anomaly::StalePosteriors;

    /// An ended finding: its first and last second, its totals, and why it ended.
    type Over = (u64, u64, Share, Ending);

    /// Plays steps of (seconds, requests a second, anomalies a second). Gives whether the check is
    /// firing after the last, and the findings that ended.
    fn play(steps: &[(u32, u64, u64)]) -> (bool, Vec<Over>) {
        let (mut window, mut spell, mut tick) = (Window::default(), None, Tick::FIRST);
        let mut ended = Vec::new();
        let seconds = |time: SystemTime| time.duration_since(Tick::FIRST.end).unwrap().as_secs();
        for &(length, requests, anomalies) in steps {
            for _ in 0..length {
                let second =
                    Counts { requests, rejected: 0, anomalies: [anomalies; Anomaly::COUNT] };
                window.push(tick.next(), second);
                let over = Spell::follow(
                    &mut spell,
                    Limits::USUAL,
                    tick,
                    second.share(KIND),
                    window.share(KIND),
                );
                ended.extend(over.filter(|(spell, _)| spell.is_firing).map(|(spell, ending)| {
                    (seconds(spell.began()), seconds(spell.ended()), spell.total, ending)
                }));
            }
        }
        (spell.is_some_and(|spell| spell.is_firing), ended)
    }

    #[test]
    fn it_fires_at_95_percent_of_a_burst_or_of_slow_steady_traffic() {
        assert!(play(&[(1, 100, 95)]).0);
        assert!(play(&[(5, 8, 8)]).0);
        assert!(play(&[(1, 1, 1), (2, 0, 0)].repeat(20)).0, "the chart's alert pages for this");
        assert!(!play(&[(30, 100, 94)]).0);
        assert!(!play(&[(1, 99, 99), (60, 0, 0)]).0);
        assert!(!play(&[(1, 1, 1), (9, 0, 0)].repeat(50)).0);
    }

    #[test]
    fn it_ends_below_half_and_knows_when_it_began_and_ended() {
        assert_eq!(play(&[(30, 100, 0), (20, 100, 100), (20, 100, 60)]), (true, vec![]));
        let total = Share { requests: 4000, hit: 3200 };
        let steps = [(30, 100, 0), (20, 100, 100), (20, 100, 60), (10, 100, 0)];
        assert_eq!(play(&steps), (false, vec![(30, 70, total, Ending::Recovered)]));
    }

    #[test]
    fn it_ends_without_a_recovery_when_the_callers_leave() {
        let total = Share { requests: 224, hit: 224 };
        assert!(play(&[(2, 112, 112), (9, 0, 0)]).0);
        let steps = [(2, 112, 112), (10, 0, 0), (1, 1, 1)];
        assert_eq!(play(&steps), (false, vec![(0, 2, total, Ending::NoTraffic)]));
        let slow = [[(1, 1, 1), (2, 0, 0)].repeat(20), vec![(30, 0, 0)]].concat();
        assert!(play(&slow).0, "slow traffic has long pauses");
    }
}
