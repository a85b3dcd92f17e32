//! Merges the documents of many pods. A problem that several have is listed once, with its pods and
//! their callers.

use std::cmp::Reverse;

use compact_str::CompactString;
use indexmap::IndexMap;

use super::sources::{Document, PodStatus};
use crate::health::{Condition, Problem};
use crate::telemetry::Counted;

/// The alert `SordinoBypassed` takes pods for busy from this many responses in five minutes.
const BUSY: u64 = 99;

/// A problem, and the pods that have it.
pub struct Merged {
    /// It is worded as in the pod that has it worst. Its start is the earliest of all pods, and its
    /// counts are their sums.
    pub problem: Problem,
    /// The pod that has it worst comes first.
    pub pods: Vec<String>,
}

impl Merged {
    /// `alike` has the same problem as each pod reports it, and is not empty.
    fn of(mut alike: Vec<(&str, &Problem)>) -> Self {
        alike.sort_by_key(|(_, problem)| problem.severity);
        let problems = || alike.iter().map(|(_, problem)| *problem);
        let problem = Problem {
            began: problems().filter_map(|problem| problem.began.clone()).min(),
            callers: summed(problems().flat_map(|problem| &problem.callers)),
            actions: summed(problems().flat_map(|problem| &problem.actions)),
            fields: summed(problems().flat_map(|problem| &problem.fields)),
            variants: summed(problems().flat_map(|problem| &problem.variants)),
            ..alike[0].1.clone()
        };
        let mut pods: Vec<_> = alike.iter().map(|(pod, _)| pod.to_string()).collect();
        pods.dedup();
        Self { problem, pods }
    }

    /// A problem that shows only when pods are seen together. Gives nothing if no pod has it.
    fn of_fleet(condition: Condition, detail: String, pods: Vec<String>) -> Option<Self> {
        if pods.is_empty() {
            return None;
        }
        Some(Self { problem: Problem::new(condition, detail), pods })
    }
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
            let why = format!(
                "it runs {}, which shows its problems only on its status page",
                old.version
            );
            fleet.unanswered.push((old.pod.clone(), why));
        }
        fleet
    }
}

impl Fleet {
    /// The worst problem comes first.
    pub fn problems(&self) -> Vec<Merged> {
        let mut alike = IndexMap::<_, Vec<_>>::new();
        for document in &self.documents {
            for problem in document.problems.iter().flatten() {
                alike.entry(problem.key()).or_default().push((document.pod.as_str(), problem));
            }
        }
        let mut all: Vec<_> = alike.into_values().map(Merged::of).collect();
        all.extend(self.without_status());
        all.extend(self.bypassed());
        all.extend(self.other_configs());
        all.sort_by_cached_key(|merged| (merged.problem.rank(), Reverse(merged.pods.len())));
        all
    }

    /// Groups the pods by a value of their documents. The largest group comes first.
    pub fn grouped_by<'f>(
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

    /// A line for each source that gave no status.
    pub fn unanswered_lines(&self) -> Vec<String> {
        self.unanswered.iter().map(|(name, why)| format!("{name}: {why}")).collect()
    }

    fn without_status(&self) -> Option<Merged> {
        let pods = self.unanswered.iter().map(|(name, _)| name.clone()).collect();
        Merged::of_fleet(Condition::Unanswered, self.unanswered_lines().join("\n"), pods)
    }

    /// Finds the pods that get no requests while the others are busy.
    fn bypassed(&self) -> Option<Merged> {
        // A pod that has never had a request, or whose service is down, says so itself.
        let says_why = |it: &Problem| it.is(Condition::NoRequests) || it.is(Condition::ServiceDown);
        let mut idle = Vec::new();
        let (mut busy_pods, mut responses) = (0, 0);
        for document in &self.documents {
            let Some(problems) = &document.problems else { continue };
            if document.responses_in_5_minutes > 0 {
                busy_pods += 1;
                responses += document.responses_in_5_minutes;
            } else if !problems.iter().any(says_why) {
                idle.push(document.pod.clone());
            }
        }
        if responses <= BUSY * busy_pods {
            return None;
        }
        Merged::of_fleet(Condition::Bypassed, "They have had none for 5 minutes.".into(), idle)
    }

    fn other_configs(&self) -> Option<Merged> {
        let groups = self.grouped_by(|document| &document.config_hash);
        let counts: Vec<_> =
            groups.iter().map(|(hash, pods)| format!("`{hash}` in {}", pods.len())).collect();
        let detail = format!(
            "The configs are {}. The pods listed here do not have the most common one.",
            counts.join(", ")
        );
        let others = groups.into_iter().skip(1).flat_map(|(_, pods)| pods).collect();
        Merged::of_fleet(Condition::ConfigsDiffer, detail, others)
    }
}

/// Adds up the counts of each name. The largest sum comes first.
fn summed<'c>(counts: impl Iterator<Item = &'c Counted>) -> Vec<Counted> {
    let mut sums = IndexMap::<&CompactString, u64>::new();
    for Counted { name, count } in counts {
        let sum = sums.entry(name).or_default();
        *sum = sum.saturating_add(*count);
    }
    sums.sort_by(|_, a, _, b| b.cmp(a));
    sums.into_iter().map(|(name, count)| Counted { name: name.clone(), count }).collect()
}
