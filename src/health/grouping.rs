//! Turns the variants' anomalies into problems, so that one cause is told once.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::anomaly::Sighting;
use super::conditions::Condition;
use super::problem::Problem;
use super::words::{code, of_route};
use crate::decision::policy::Anomaly;
use crate::numbers::{counted, grouped};
use crate::telemetry::{Commonest, Counted};

/// If more variants of a route than this have the same kind of anomaly, they share one problem.
const MAX_SEPARATE: usize = 3;
/// The most variants that such a problem lists, and that its headline names.
const MAX_LISTED: usize = 20;
const MAX_IN_HEADLINE: usize = 5;

const REFUSED: &str = ", and callers are being refused";

/// `unlabelled` are of variants that are counted under `_other` too.
pub fn problems(labelled: Vec<Sighting>, unlabelled: Vec<Sighting>) -> Vec<Problem> {
    let mut groups = IndexMap::<_, Group>::new();
    let key = |sighting: &Sighting| (sighting.problem.route.clone(), sighting.kind);
    for sighting in labelled {
        let group = groups.entry(key(&sighting)).or_default();
        group.anomalies += sighting.anomalies;
        for caller in &sighting.problem.callers {
            group.callers.add(&caller.name, caller.count);
        }
        group.sightings.push(sighting);
    }
    for sighting in unlabelled {
        groups.entry(key(&sighting)).or_default().sightings.push(sighting);
    }
    groups.sort_by(|_, a, _, b| b.anomalies.cmp(&a.anomalies));
    groups.into_values().flat_map(Group::into_problems).collect()
}

/// One kind of anomaly in the variants of one route.
#[derive(Default)]
struct Group {
    sightings: Vec<Sighting>,
    /// These two count each request once.
    anomalies: u64,
    callers: Commonest,
}

impl Group {
    fn into_problems(mut self) -> Vec<Problem> {
        self.sightings.sort_by_key(|it| {
            (it.problem.severity, it.is_shared, !it.is_a_finding, Reverse(it.anomalies))
        });
        // Variants with no rule come in numbers, so even a few are told together.
        if self.sightings[0].kind == Anomaly::UnknownVariant || self.sightings.len() > MAX_SEPARATE
        {
            return vec![self.as_one_problem()];
        }
        let mut problems = Vec::new();
        for Sighting { mut problem, is_shared, is_refused, .. } in self.sightings {
            // `_other` adds nothing if a variant that it names is already told, as gravely.
            let is_told = |earlier: &Problem| {
                problem.variants.iter().any(|it| earlier.variant.as_deref() == Some(&it.name))
            };
            if is_shared && problems.iter().any(is_told) {
                continue;
            }
            if is_refused {
                problem.headline += REFUSED;
            }
            problems.push(problem);
        }
        problems
    }

    fn as_one_problem(&self) -> Problem {
        let mut names = self.variants();
        let named: u64 = names.iter().map(|variant| variant.count).sum();
        let has_more = self.sightings.iter().any(|it| it.is_shared) && named < self.anomalies;
        let subject = match names.len() {
            0 => "variants past `metrics.max_variants`".into(),
            count if has_more => format!("more than {}", counted(count as u64, "variant")),
            1..=MAX_IN_HEADLINE => {
                names.iter().map(|it| code(&it.name)).collect::<Vec<_>>().join(", ")
            }
            count => format!("{} variants", grouped(count as u64)),
        };
        names.truncate(MAX_LISTED);

        let worst = &self.sightings[0];
        let headline = Condition::from(worst.kind).definition().headline;
        let of_route = of_route(worst.problem.route.as_deref());
        let consequence = if worst.is_refused { REFUSED } else { "" };
        let requests = counted(self.anomalies.max(named), "request");
        Problem {
            variant: None,
            headline: format!("{headline} {subject}{of_route}{consequence}"),
            began: self.sightings.iter().filter_map(|it| it.problem.began.clone()).min(),
            detail: format!("{requests} had `{}` so far.", worst.kind),
            callers: self.callers.top(),
            variants: names,
            ..worst.problem.clone()
        }
    }

    /// Each variant that is known by name, the worst first.
    fn variants(&self) -> Vec<Counted> {
        let mut counts = IndexMap::new();
        for sighting in self.sightings.iter().filter(|it| !it.is_shared) {
            counts.insert(
                sighting.problem.variant.as_deref().unwrap_or_default(),
                sighting.anomalies,
            );
        }
        for sighting in self.sightings.iter().filter(|it| it.is_shared) {
            for variant in &sighting.problem.variants {
                counts.entry(&variant.name).or_insert(variant.count);
            }
        }
        counts.into_iter().map(|(name, count)| Counted { name: name.into(), count }).collect()
    }
}
