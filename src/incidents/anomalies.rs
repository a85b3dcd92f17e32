//! The variants' anomalies as problems, with each told once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use super::conditions::Condition;
use super::firing::{Hit, Track};
use super::problem::{Problem, code, grouped, of_route};
use super::samples::Tick;
use crate::policy::Anomaly;
use crate::telemetry::{Commonest, Counted};

/// The variants with no rule that a problem names, and that its headline does.
const UNRULED_LISTED: usize = 20;
const UNRULED_IN_HEADLINE: usize = 5;

/// `unlabelled` are variants of `_other`, which is left out for a kind that one of them has.
pub(super) fn problems<'t>(
    labelled: impl Iterator<Item = &'t Track>,
    unlabelled: &'t [Track],
    tick: Tick,
) -> Vec<Problem> {
    let mut hits: Vec<_> = unlabelled.iter().flat_map(|track| track.hits(tick)).collect();
    let gravity = |hit: &Hit| (hit.problem.route.clone(), hit.kind, hit.problem.severity);
    let named: HashSet<_> = hits.iter().map(gravity).collect();
    let is_named = |hit: &Hit| hit.is_shared && named.contains(&gravity(hit));
    hits.extend(labelled.flat_map(|track| track.hits(tick)).filter(|hit| !is_named(hit)));
    hits.sort_by_key(|hit| (hit.problem.severity, !hit.is_finding, Reverse(hit.lately)));

    let (mut problems, mut unruled) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for hit in hits {
        match hit.kind {
            Anomaly::UnknownVariant => {
                unruled.entry(hit.problem.route.clone()).or_default().push(hit)
            }
            _ => problems.push(hit.problem),
        }
    }
    problems.extend(unruled.into_values().map(together));
    problems
}

/// Variants with no rule come in numbers, so those of a route share one problem. The worst is first.
fn together(hits: Vec<Hit>) -> Problem {
    let (mut names, mut callers, mut has_more) = (Vec::new(), Commonest::default(), false);
    for Hit { problem, lately, is_shared, .. } in &hits {
        problem.callers.iter().for_each(|caller| callers.add(&caller.name, caller.count));
        match &problem.variant {
            Some(name) if !is_shared => names.push(Counted { name: name.into(), count: *lately }),
            _ => {
                names.extend(problem.variants.iter().cloned());
                has_more |= problem.variants.iter().map(|it| it.count).sum::<u64>() < *lately;
            }
        }
    }
    let subject = match names.len() {
        0 => "variants past metrics.max_variants".into(),
        count if has_more => format!("more than {} variants", grouped(count as u64)),
        1..=UNRULED_IN_HEADLINE => {
            names.iter().map(|it| code(&it.name)).collect::<Vec<_>>().join(", ")
        }
        count => format!("{} variants", grouped(count as u64)),
    };
    names.truncate(UNRULED_LISTED);
    let worst = &hits[0];
    let of_route = of_route(worst.problem.route.as_deref());
    let headline = Condition::UnknownVariant.definition().headline;
    let requests = grouped(hits.iter().map(|hit| hit.lately).sum());
    Problem {
        variant: None,
        headline: format!("{headline} {subject}{of_route}{}", worst.consequence),
        began: hits.iter().filter_map(|hit| hit.problem.began.clone()).min(),
        detail: format!("{requests} requests in the last 5 minutes had no rule."),
        callers: callers.top(),
        variants: names,
        ..worst.problem.clone()
    }
}
