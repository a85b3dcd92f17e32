//! Many pods' documents as one: the same problem once, with its pods and their callers.

use std::cmp::Reverse;

use compact_str::CompactString;
use indexmap::IndexMap;

use super::sources::{Document, PodStatus};
use crate::health::{Condition, Problem};
use crate::telemetry::Counted;

/// The alert `SordinoBypassed` takes pods for busy from this many responses in five minutes.
const BUSY: u64 = 99;

pub struct Merged {
    /// The worst pod's, with the earliest start, and the names of all.
    pub problem: Problem,
    /// The worst first.
    pub pods: Vec<String>,
}

#[derive(Default)]
pub struct Fleet {
    pub documents: Vec<Document>,
    /// Each source that gave no status, and why.
    pub unanswered: Vec<(String, String)>,
}

impl FromIterator<PodStatus> for Fleet {
    fn from_iter<I: IntoIterator<Item = PodStatus>>(readings: I) -> Self {
        let mut fleet = Self::default();
        for PodStatus { name, documents } in readings {
            match documents {
                Ok(documents) => fleet.documents.extend(documents),
                Err(why) => fleet.unanswered.push((name, why)),
            }
        }
        for old in fleet.documents.iter().filter(|document| document.problems.is_none()) {
            let why = format!("it runs {}, which tells its problems only on its page", old.version);
            fleet.unanswered.push((old.pod.clone(), why));
        }
        fleet
    }
}

impl Fleet {
    /// The worst first.
    pub fn problems(&self) -> Vec<Merged> {
        let mut alike = IndexMap::<_, Vec<_>>::new();
        for document in &self.documents {
            for problem in document.problems.iter().flatten() {
                alike.entry(problem.key()).or_default().push((document.pod.as_str(), problem));
            }
        }
        let mut all: Vec<_> = alike.into_values().map(merge).collect();
        all.extend(
            [self.without_status(), self.bypassed(), self.other_configs()].into_iter().flatten(),
        );
        all.sort_by_cached_key(|merged| (merged.problem.rank(), Reverse(merged.pods.len())));
        all
    }

    /// The pods that have each value, the commonest value first.
    pub fn by<'f>(
        &'f self,
        value: impl Fn(&'f Document) -> &'f str,
    ) -> Vec<(&'f str, Vec<String>)> {
        let mut groups = IndexMap::<_, Vec<_>>::new();
        for document in &self.documents {
            groups.entry(value(document)).or_default().push(document.pod.clone());
        }
        let mut groups: Vec<_> =
            groups.into_iter().filter(|(value, _)| !value.is_empty()).collect();
        groups.sort_by_key(|(_, pods)| Reverse(pods.len()));
        groups
    }

    fn without_status(&self) -> Option<Merged> {
        let lines: Vec<_> =
            self.unanswered.iter().map(|(name, why)| format!("{name}: {why}")).collect();
        of_pods(
            Condition::Unanswered,
            lines.join("\n"),
            self.unanswered.iter().map(|it| it.0.clone()),
        )
    }

    fn bypassed(&self) -> Option<Merged> {
        let known = self.documents.iter().filter(|document| document.problems.is_some());
        let (busy, idle): (Vec<_>, Vec<_>) = known.partition(|it| it.responses_in_5_minutes > 0);
        let responses: u64 = busy.iter().map(|it| it.responses_in_5_minutes).sum();
        // A pod that has never had a request, or whose service is down, says so itself.
        let says_why = |it: &Problem| it.is(Condition::NoRequests) || it.is(Condition::ServiceDown);
        let idle = idle.into_iter().filter(|it| !it.problems.iter().flatten().any(says_why));
        let idle = idle.filter(|_| responses > BUSY * busy.len() as u64).map(|it| it.pod.clone());
        of_pods(Condition::Bypassed, "They have had none for 5 minutes.".into(), idle)
    }

    fn other_configs(&self) -> Option<Merged> {
        let groups = self.by(|document| &document.config_hash);
        let counts: Vec<_> =
            groups.iter().map(|(hash, pods)| format!("`{hash}` in {}", pods.len())).collect();
        let detail =
            format!("The configs are {}. The pods named lack the commonest.", counts.join(", "));
        of_pods(
            Condition::ConfigsDiffer,
            detail,
            groups.into_iter().skip(1).flat_map(|(_, pods)| pods),
        )
    }
}

fn of_pods(
    condition: Condition,
    detail: String,
    pods: impl Iterator<Item = String>,
) -> Option<Merged> {
    let pods: Vec<_> = pods.collect();
    (!pods.is_empty()).then(|| Merged { problem: Problem::new(condition, detail), pods })
}

fn merge(mut alike: Vec<(&str, &Problem)>) -> Merged {
    alike.sort_by_key(|(_, problem)| problem.severity);
    let sum = |names: fn(&Problem) -> &Vec<Counted>| {
        let mut counts = IndexMap::<&CompactString, u64>::new();
        for Counted { name, count } in alike.iter().flat_map(|(_, problem)| names(problem)) {
            let total = counts.entry(name).or_default();
            *total = total.saturating_add(*count);
        }
        counts.sort_by(|_, a, _, b| b.cmp(a));
        counts.into_iter().map(|(name, count)| Counted { name: name.clone(), count }).collect()
    };
    let problem = Problem {
        began: alike.iter().filter_map(|(_, problem)| problem.began.clone()).min(),
        callers: sum(|problem| &problem.callers),
        actions: sum(|problem| &problem.actions),
        fields: sum(|problem| &problem.fields),
        variants: sum(|problem| &problem.variants),
        ..alike[0].1.clone()
    };
    let mut pods: Vec<_> = alike.iter().map(|(pod, _)| pod.to_string()).collect();
    pods.dedup();
    Merged { problem, pods }
}
