//! One variant's recent requests, and the kinds of anomaly that hit nearly all of them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;
use strum::{EnumCount, VariantArray};

use super::causes::{likely_cause, mildness};
use super::spell::{Ending, FEW_REQUESTS, LONGEST_WINDOW_SECONDS, Share, Spell};
use super::{Samples, Tick, WINDOW};
use crate::policy::Anomaly;
use crate::telemetry::{Buckets, Named, VariantCounts, timestamp};

/// Outside a spell, the commonest callers are counted anew this often.
const SUSPECTS_SECONDS: u64 = 60;

/// An anomaly kind that hits nearly every request of a variant.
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

/// Totals from the start, or what one second has added to them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Counts {
    requests: u64,
    rejected: u64,
    anomalies: [u64; Anomaly::COUNT],
}

impl Counts {
    fn of(variant: &VariantCounts) -> Self {
        // Anomalies first: each was counted after its request, so none outruns the requests.
        let anomalies = variant.anomalies.each_ref().map(|tally| tally.total.get());
        let [enforced, observed] = variant.effects();
        let requests = enforced.requests + observed.requests;
        Self { requests, rejected: enforced.requests_rejected, anomalies }
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            requests: self.requests - earlier.requests,
            rejected: self.rejected - earlier.rejected,
            anomalies: std::array::from_fn(|kind| self.anomalies[kind] - earlier.anomalies[kind]),
        }
    }

    fn share(&self, kind: Anomaly) -> Share {
        Share { requests: self.requests, anomalies: self.anomalies[kind as usize] }
    }
}

/// The seconds of the window in which anything happened, by the number of their tick.
#[derive(Debug, Default)]
struct Window(VecDeque<(u64, Counts)>);

impl Window {
    fn push(&mut self, tick: Tick, second: Counts) {
        if second != Counts::default() {
            self.0.push_back((tick.number, second));
        }
        while let Some(&(number, _)) = self.0.front() {
            let rest: u64 = self.0.iter().skip(1).map(|(_, counts)| counts.requests).sum();
            let reach =
                if rest >= FEW_REQUESTS { WINDOW.as_secs() } else { LONGEST_WINDOW_SECONDS };
            if tick.number - number < reach {
                break;
            }
            self.0.pop_front();
        }
    }

    fn share(&self, kind: Anomaly) -> Share {
        self.0.iter().map(|(_, counts)| counts.share(kind)).fold(Share::default(), Share::plus)
    }

    fn seconds(&self, tick: Tick) -> u64 {
        self.0.front().map_or(0, |(number, _)| tick.number - number + 1).max(WINDOW.as_secs())
    }

    /// Without what it reaches back for.
    fn latest(&self, tick: Tick) -> impl Iterator<Item = &Counts> {
        let latest =
            self.0.iter().filter(move |(number, _)| tick.number - number < WINDOW.as_secs());
        latest.map(|(_, counts)| counts)
    }
}

#[derive(Debug)]
pub(super) struct Track {
    variant: Arc<VariantCounts>,
    totals: Counts,
    window: Window,
    latency: Samples<Buckets>,
    spells: [Option<Spell>; Anomaly::COUNT],
    last_anomaly: Option<SystemTime>,
}

impl Track {
    pub(super) fn new(variant: Arc<VariantCounts>) -> Self {
        Self {
            variant,
            totals: Counts::default(),
            window: Window::default(),
            latency: Samples::default(),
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
        for (&kind, spell) in Anomaly::VARIANTS.iter().zip(&mut self.spells) {
            let suspects = &self.variant.suspects[kind as usize];
            let over = Spell::follow(spell, tick, second.share(kind), self.window.share(kind));
            if let Some((spell, reason)) = over.filter(|(spell, _)| spell.is_firing) {
                ended.push(EndedFinding {
                    kind,
                    route: self.variant.route.clone(),
                    variant: self.variant.label.clone(),
                    began: timestamp(spell.began()),
                    ended: timestamp(spell.ended()),
                    reason,
                    requests: spell.total.requests,
                    anomalies: spell.total.anomalies,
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

    fn firing(&self) -> impl Iterator<Item = (Anomaly, &Spell)> {
        let spells = Anomaly::VARIANTS.iter().zip(&self.spells);
        spells.filter_map(|(&kind, spell)| Some((kind, spell.as_ref().filter(|it| it.is_firing)?)))
    }

    pub(super) fn findings(&self, tick: Tick) -> impl Iterator<Item = Finding> {
        self.firing().map(move |(kind, spell)| {
            let Share { requests, anomalies } = self.window.share(kind);
            let rejected: u64 = self.window.0.iter().map(|(_, counts)| counts.rejected).sum();
            let refused = rejected * 2 > requests;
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
                total_anomalies: spell.total.anomalies,
                refused,
                suspects: self.variant.suspects[kind as usize].named(),
            }
        })
    }

    pub(super) fn worst_unlogged(&self) -> Option<Anomaly> {
        let unlogged = self.firing().filter(|(_, spell)| !spell.is_logged);
        unlogged.map(|(kind, _)| kind).min_by_key(|&kind| mildness(kind))
    }

    /// `offer` says whether the log took the line.
    pub(super) fn log(&mut self, kind: Anomaly, tick: Tick, offer: impl FnOnce(Finding) -> bool) {
        let is_logged = self.findings(tick).find(|finding| finding.kind == kind).is_some_and(offer);
        self.spells[kind as usize].iter_mut().for_each(|spell| spell.is_logged = is_logged);
    }

    pub(super) fn recent(&self, tick: Tick) -> Recent {
        let requests: u64 = self.window.latest(tick).map(|counts| counts.requests).sum();
        let seen = Anomaly::VARIANTS.iter().filter(|&&kind| self.totals.share(kind).anomalies > 0);
        let (then, now) = self.latency.ends();
        Recent {
            requests_per_second: requests as f64 / tick.number.clamp(1, WINDOW.as_secs()) as f64,
            p99_ms: now.since(then).p99_ms(),
            anomalies: self.window.latest(tick).flat_map(|counts| counts.anomalies).sum(),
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

    const KIND: Anomaly = Anomaly::MissingPosteriors;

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
                let over = Spell::follow(&mut spell, tick, second.share(KIND), window.share(KIND));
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
        let total = Share { requests: 4000, anomalies: 3200 };
        let steps = [(30, 100, 0), (20, 100, 100), (20, 100, 60), (10, 100, 0)];
        assert_eq!(play(&steps), (false, vec![(30, 70, total, Ending::Recovered)]));
    }

    #[test]
    fn it_ends_without_a_recovery_when_the_callers_leave() {
        let total = Share { requests: 224, anomalies: 224 };
        assert!(play(&[(2, 112, 112), (9, 0, 0)]).0);
        let steps = [(2, 112, 112), (10, 0, 0), (1, 1, 1)];
        assert_eq!(play(&steps), (false, vec![(0, 2, total, Ending::NoTraffic)]));
        let slow = [[(1, 1, 1), (2, 0, 0)].repeat(20), vec![(30, 0, 0)]].concat();
        assert!(play(&slow).0, "slow traffic has long pauses");
    }
}
