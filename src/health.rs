//! Turns the counts, sampled once a second, into the problems of the status page, the findings of
//! the log, and a record of what has ended.
//!
//! One [`detector`] decides whether a share of requests has been bad for long enough. [`meters`],
//! [`judging`] and [`anomaly`] say what it is to count, and [`conditions`] has the words.
//!
//! No request touches any of this. It does no I/O and is given the time, so its tests never sleep.

mod anomaly;
mod conditions;
mod detector;
mod ended;
mod findings;
mod grouping;
mod history;
mod judging;
mod meters;
mod problem;
mod service;
mod states;
#[cfg(test)]
mod tests;
mod variant;
mod words;

use std::cmp::Reverse;
use std::collections::{HashSet, VecDeque};
use std::time::{Duration, SystemTime};

use serde_json::json;

pub use conditions::Condition;
pub use detector::SHORT_WINDOW;
pub use problem::Problem;
pub use states::{GuardReadings, Reload, Sidecar};

use crate::telemetry::{Answers, Commonest, Event, Snapshot, Totals, VariantSnapshot};
use conditions::Ongoing;
use detector::Tick;
use ended::{Ended, Journal};
use findings::{EndedFinding, Finding};
use history::{History, Point};
use judging::{Judging, JudgingNothing};
use meters::Meters;
use service::{HANG_SECONDS, ServiceHealth, Silence};
use states::States;
use variant::{Recent, VariantWatch};

/// The most ends of findings that may wait for their line.
const MAX_UNLOGGED: usize = 256;

pub struct Health {
    tick: Tick,
    /// The totals and the guard's count at the latest sample.
    totals: Totals,
    guard_warnings: u64,
    history: History,
    silence: Silence,
    meters: Meters,
    judging: Judging,
    states: States,
    /// In the order of [`Snapshot::variants`].
    variants: Vec<VariantWatch>,
    /// One for each of [`Snapshot::unlabelled`].
    unlabelled: Vec<VariantWatch>,
    journal: Journal,
    unlogged_ends: VecDeque<EndedFinding>,
    /// The lines for which `unlogged_ends` had no room.
    lines_dropped: u64,
}

impl Health {
    pub fn new(now: SystemTime) -> Self {
        Self {
            tick: Tick::first(now),
            totals: Totals::default(),
            guard_warnings: 0,
            history: History::default(),
            silence: Silence::default(),
            meters: Meters::default(),
            judging: Judging::default(),
            states: States::default(),
            variants: Vec::new(),
            unlabelled: Vec::new(),
            journal: Journal::default(),
            unlogged_ends: VecDeque::new(),
            lines_dropped: 0,
        }
    }

    /// Call it once a second. `paths` are those of the POSTs since the last sample that matched no
    /// route, and that the service accepted.
    pub fn sample(&mut self, counts: &Snapshot, paths: &Commonest, sidecar: &Sidecar) {
        self.tick = self.tick.next(sidecar.now);
        let second = counts.totals.since(&self.totals);
        self.totals = counts.totals.clone();
        self.history.push(&second);

        let mut ongoing = Vec::new();
        if let Some(outage) = &counts.outage {
            ongoing.push(Ongoing { condition: Condition::ServiceDown, began: outage.began });
        }
        self.judging.sample(self.tick, &second, paths, sidecar.has_routes, &mut self.journal);
        if let Some(incident) = self.judging.incident() {
            ongoing.push(Ongoing { condition: Condition::JudgingNothing, began: incident.began });
        }
        self.sample_meters(&second, counts, sidecar, &mut ongoing);
        self.sample_variants(counts, sidecar, &ongoing);
        for problem in self.states.sample(counts, sidecar, &ongoing) {
            self.journal.add(Ended::of_state(problem, sidecar.now));
        }
    }

    fn sample_meters(
        &mut self,
        counts: &Totals,
        snapshot: &Snapshot,
        sidecar: &Sidecar,
        ongoing: &mut Vec<Ongoing>,
    ) {
        let (decisions, others) = if sidecar.has_routes {
            (&counts.judged_answers, &counts.other_answers)
        } else {
            (&counts.other_answers, &Answers::default())
        };
        let second = meters::Second {
            counts,
            decisions,
            others,
            stuck: self.silence.observe(counts.waits),
            guard_warnings: sidecar.guard.warnings - self.guard_warnings,
            errors: &snapshot.latest_errors,
        };
        self.guard_warnings = sidecar.guard.warnings;
        // Stuck requests are counted only after a while, but the trouble began when they came.
        let mut tick = self.tick;
        if second.stuck.bad > 0 {
            tick.start = tick.end - Duration::from_secs(HANG_SECONDS);
        }
        self.meters.sample(tick, &second, ongoing, &mut self.journal);
    }

    fn sample_variants(&mut self, counts: &Snapshot, sidecar: &Sidecar, ongoing: &[Ongoing]) {
        follow(&mut self.variants, &counts.variants);
        follow(&mut self.unlabelled, &counts.unlabelled);
        let is_service_to_blame =
            ongoing.iter().any(|it| it.condition.explains(Condition::EditsRefused));
        let suspended = suspended_variants(sidecar);
        let watches = self.variants.iter_mut().chain(&mut self.unlabelled);
        for (watch, now) in watches.zip(counts.variants.iter().chain(&counts.unlabelled)) {
            let is_explained = is_service_to_blame || is_suspended(&suspended, watch);
            for line in watch.sample(self.tick, now, is_explained, &mut self.journal) {
                if self.unlogged_ends.len() < MAX_UNLOGGED {
                    self.unlogged_ends.push_back(line);
                } else {
                    self.lines_dropped += 1;
                }
            }
        }
    }

    /// Writes at most one start and one end of a finding. The others wait their turn, the worst
    /// first, so that junk variants cannot hold up the news of an outage.
    ///
    /// Call it after each sample. `offer` says whether the log took a line. Gives the number of lines
    /// that could not wait.
    pub fn log(&mut self, mut offer: impl FnMut(Event) -> bool) -> u64 {
        self.unlogged_ends.pop_front_if(|it| offer(Event::AlwaysFiringEnded(json!(it))));
        let watches = self.variants.iter_mut().chain(&mut self.unlabelled);
        let waiting = watches.filter_map(|watch| Some((watch.worst_unlogged()?, watch)));
        if let Some((kind, watch)) = waiting.min_by_key(|(kind, _)| Condition::from(*kind)) {
            watch.log(kind, |finding| offer(Event::AlwaysFiring(json!(finding))));
        }
        self.judging.log(|finding| offer(Event::JudgingNothing(json!(finding))));
        std::mem::take(&mut self.lines_dropped)
    }

    /// The worst first.
    pub fn findings(&self) -> Vec<Finding> {
        let watches = self.variants.iter().chain(&self.unlabelled);
        let mut all: Vec<_> = watches.flat_map(VariantWatch::findings).collect();
        all.sort_by_key(|it| (Condition::from(it.kind), Reverse(it.total_anomalies)));
        all
    }

    /// All that is wrong now, the worst first. The arguments may be newer than the latest sample.
    pub fn problems(&self, counts: &Snapshot, sidecar: &Sidecar) -> Vec<Problem> {
        let sightings =
            |watches: &[VariantWatch]| watches.iter().flat_map(VariantWatch::sightings).collect();
        let mut all = self.states.problems(counts, sidecar);
        all.extend(self.meters.problems());
        all.extend(self.judging.problem());
        all.extend(grouping::problems(sightings(&self.variants), sightings(&self.unlabelled)));
        let suspended = suspended_variants(sidecar);
        let edited = self.variants.iter().filter(|watch| !is_suspended(&suspended, watch));
        all.extend(edited.filter_map(VariantWatch::refused_edits));

        let mut conditions: Vec<_> = all.iter().filter_map(Problem::known_condition).collect();
        conditions.sort();
        conditions.dedup();
        all.retain(|problem| !conditions.iter().any(|&cause| problem.is_explained_by(cause)));
        all.sort_by_cached_key(Problem::rank);
        all
    }

    /// `problems` are what [`Health::problems`] has given.
    pub fn service(&self, problems: &[Problem], counts: &Snapshot) -> ServiceHealth {
        let recent = self.history.service_in_the_last(SHORT_WINDOW);
        ServiceHealth::new(problems, recent, counts.totals.waits.waiting, counts.outage.as_ref())
    }

    /// The number of responses in the last five minutes.
    pub fn responses_lately(&self) -> u64 {
        self.history.responses()
    }

    pub fn judging_nothing(&self) -> Option<JudgingNothing> {
        self.judging.finding()
    }

    /// The newest first.
    pub fn ended(&self, now: SystemTime) -> Vec<Ended> {
        self.journal.entries(now)
    }

    /// The oldest first.
    pub fn history(&self) -> Vec<Point> {
        self.history.points()
    }

    pub fn recent(&self, route: Option<&str>, label: &str) -> Recent {
        match self.variants.binary_search_by_key(&(route, label), VariantWatch::name) {
            Ok(at) => self.variants[at].recent(self.tick),
            Err(_) => Recent::default(),
        }
    }
}

/// Gives `watches` one for each of `variants`, in their order. Variants come and go, but those that
/// stay keep their order.
fn follow(watches: &mut Vec<VariantWatch>, variants: &[VariantSnapshot]) {
    let is_unchanged = watches.len() == variants.len()
        && watches.iter().zip(variants).all(|(watch, variant)| watch.is_of(&variant.counts));
    if is_unchanged {
        return;
    }
    let mut known = VecDeque::from(std::mem::take(watches));
    for variant in variants {
        let at = known.iter().position(|watch| watch.is_of(&variant.counts));
        let watch = at.and_then(|at| known.remove(at));
        watches.push(watch.unwrap_or_else(|| VariantWatch::new(variant.counts.clone())));
    }
}

/// Variants, each as its route's name and its own.
type Names<'s> = HashSet<(Option<&'s str>, &'s str)>;

fn suspended_variants(sidecar: &Sidecar) -> Names<'_> {
    sidecar.suspended.iter().map(|it| (it.route.as_deref(), it.variant.as_str())).collect()
}

/// A suspended variant may be one of those that `_other` stands for.
fn is_suspended(suspended: &Names<'_>, watch: &VariantWatch) -> bool {
    let (route, _) = watch.name();
    if watch.is_shared() {
        return suspended.iter().any(|(suspended_route, _)| *suspended_route == route);
    }
    suspended.contains(&watch.name())
}
