//! Adds up how one variant's requests fared, and says what follows from it.

use std::io;

use serde::Serialize;

use super::cost::{Cost, Times};
use super::guard::{Meter, Moved};
use super::memory::Memory;
use super::seen::Seen;
use super::shares::{MAX_VALUES, Share, Shares};
use super::{Against, Outcome};
use crate::tools::traffic::grouped;

const EXAMPLES: usize = 3;
/// If three answers come from one random policy and one of them differs, it is the treated body's
/// at most a third of the time. So this many times in a row is chance in under 0.5% of runs.
const NO_COINCIDENCE: u64 = 5;

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    pub result: Outcome,
    pub reason: String,
    /// The bodies that were edited.
    pub compared: u64,
    /// The treated body got another answer than the original.
    pub changed: u64,
    /// The original got two different answers.
    pub unstable: u64,
    /// A call got no answer.
    pub failed: u64,
    /// Present if the guard is measured.
    pub guard: Option<Moved>,
    pub cost: Option<Cost>,
    /// With `--compare-field`, the value that moved furthest first.
    pub shares: Vec<Share>,
    /// Present if the shares need more requests to tell.
    pub requests_needed: Option<u64>,
    pub examples: Vec<Example>,
    #[serde(skip)]
    pub times: Times,
    #[serde(skip)]
    pub(super) memory: Memory,
    #[serde(skip)]
    pub(super) compare_field: Option<String>,
    #[serde(skip)]
    tally: Tally,
}

#[derive(Debug, Default)]
struct Tally {
    /// Bodies that are sent only to measure the guard.
    unedited: u64,
    /// Originals that got a success, and that did not.
    accepted: u64,
    refused: u64,
    /// The service refused the treated body, and neither original.
    only_treated_refused: u64,
    /// An original's successful answer had `--compare-field`.
    has_field: bool,
    shares: Shares,
}

/// Each answer is its status and the start of its body, or the error.
#[derive(Debug, Serialize)]
pub struct Example {
    pub line: u64,
    pub original: String,
    pub treated: String,
    pub repeated: String,
    #[serde(skip)]
    kind: Difference,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Difference {
    TreatedRefused,
    Unstable,
    Changed,
    Failed,
    AllRefused,
}

/// A result, its reason, and the kinds of examples that show it.
type Conclusion = (Outcome, String, &'static [Difference]);

impl Comparison {
    /// `is_own` says which items of the request are this variant's.
    pub(super) fn add(&mut self, line: u64, answers: [&io::Result<Seen>; 3], is_own: &[bool]) {
        self.compared += 1;
        let kind = match answers {
            [Ok(original), Ok(treated), Ok(again)] => {
                self.count([original, treated, again], is_own)
            }
            _ => {
                self.failed += 1;
                Some(Difference::Failed)
            }
        };
        let Some(kind) = kind else { return };
        let [original, treated, repeated] = answers.map(|answer| match answer {
            Ok(seen) => seen.shown.clone(),
            Err(error) => format!("no answer: {error}"),
        });
        self.examples.push(Example { line, original, treated, repeated, kind });
        self.examples.sort_by_key(|example| example.line);
        let mut of_kind = 0;
        self.examples.retain(|example| {
            of_kind += usize::from(example.kind == kind);
            example.kind != kind || of_kind <= EXAMPLES
        });
    }

    fn count(&mut self, answers: [&Seen; 3], is_own: &[bool]) -> Option<Difference> {
        let (tally, [original, treated, again]) = (&mut self.tally, answers);
        let values = answers.map(|Seen { values, .. }| match values.len() == is_own.len() {
            true => values
                .iter()
                .zip(is_own)
                .filter(|(_, own)| **own)
                .map(|(it, _)| it.clone())
                .collect(),
            false => values.clone(),
        });
        tally.has_field |= original.is_success && values[0].iter().any(Option::is_some);
        tally.shares.add(values.each_ref().map(Vec::as_slice));

        let is_accepted = original.is_success && again.is_success;
        *if is_accepted { &mut tally.accepted } else { &mut tally.refused } += 1;
        let is_unstable = original.fingerprint != again.fingerprint;
        let is_changed = !is_unstable && original.fingerprint != treated.fingerprint;
        self.unstable += u64::from(is_unstable);
        self.changed += u64::from(is_changed);
        if is_accepted && !treated.is_success {
            tally.only_treated_refused += 1;
            return Some(Difference::TreatedRefused);
        }
        let kinds = [
            (is_unstable, Difference::Unstable),
            (is_changed, Difference::Changed),
            (!is_accepted, Difference::AllRefused),
        ];
        kinds.into_iter().find(|(holds, _)| *holds).map(|(_, kind)| kind)
    }

    pub(super) fn add_unedited<'a>(
        &mut self,
        mut answers: impl Iterator<Item = &'a io::Result<Seen>>,
    ) {
        let original = answers.next().and_then(|answer| answer.as_ref().ok());
        self.tally.unedited += 1;
        self.tally.accepted += u64::from(original.is_some_and(|seen| seen.is_success));
        self.failed += u64::from(original.is_none() || answers.any(Result::is_err));
    }

    pub(super) fn conclude(&mut self, against: &Against, meter: Option<&Meter>) {
        // Whole answers are the stronger evidence. So the route's `fields.decision` is compared in
        // their place only if they differ by themselves.
        let compares_a_field = against.compare_field.is_some() || self.unstable > 0;
        let field = self.compare_field.take().filter(|_| compares_a_field);
        let (result, reason, telling) = self.by_answers(field.as_deref(), against.tolerance);
        (self.result, self.reason) = (result, reason);
        self.examples.retain(|example| telling.contains(&example.kind));
        self.examples.truncate(EXAMPLES);
        if let Some(reason) = self.memory.finding().filter(|_| result != Outcome::Changed) {
            (self.result, self.reason, self.requests_needed) = (Outcome::Changed, reason, None);
            self.examples.clear();
        }
        match meter.zip(self.guard) {
            Some((meter, moved)) => self.weigh_guard(meter, moved),
            None => self.reason += "; quiet was not measured",
        }
    }

    fn by_answers(&mut self, field: Option<&str>, tolerance: f64) -> Conclusion {
        use Difference::{AllRefused, Failed, TreatedRefused, Unstable};
        let of_all = |count| format!("{} of {}", grouped(count), grouped(self.compared));
        let Tally { unedited, accepted, refused, only_treated_refused, .. } = self.tally;
        let is_never_accepted = only_treated_refused > 0 && only_treated_refused == self.compared;
        let could_be_chance = if field.is_some() { NO_COINCIDENCE - 1 } else { 0 };

        if refused == 0 && (only_treated_refused >= NO_COINCIDENCE || is_never_accepted) {
            let advice = "check the prior and the actions against its schema";
            let reason = format!(
                "the service refused {} treated bodies: {advice}",
                of_all(only_treated_refused)
            );
            (Outcome::Changed, reason, &[TreatedRefused])
        } else if self.unstable > 0 && field.is_none() {
            let advice =
                "a random policy needs --compare-field, and an id or a time --ignore-field";
            let reason =
                format!("{} originals got two different answers: {advice}", of_all(self.unstable));
            (Outcome::Inconclusive, reason, &[Unstable])
        } else if self.unstable == 0 && self.changed > could_be_chance {
            let reason = format!("{} treated bodies got another answer", of_all(self.changed));
            (Outcome::Changed, reason, &[Difference::Changed, TreatedRefused])
        } else if self.failed > 0 {
            let (failed, all) = (grouped(self.failed), grouped(self.compared + unedited));
            (Outcome::Inconclusive, format!("{failed} of {all} bodies got no answer"), &[Failed])
        } else if accepted == 0 {
            // Equal 404s prove nothing.
            let reason = "no original got a 2xx; check the URL's path and --header";
            (Outcome::Inconclusive, reason.into(), &[AllRefused])
        } else if self.compared == 0 {
            (Outcome::Safe, "no body is edited".into(), &[])
        } else if let Some(field) = field {
            if self.unstable == 0 && self.changed > 0 {
                let reason = format!(
                    "{} treated bodies got another answer, which may be chance",
                    of_all(self.changed)
                );
                return (Outcome::Inconclusive, reason, &[Difference::Changed, TreatedRefused]);
            }
            let (result, reason) = self.by_shares(field, tolerance);
            (result, reason, &[])
        } else {
            let reason = format!("{} treated bodies got the same answer", of_all(self.compared));
            (Outcome::Safe, reason, &[])
        }
    }

    fn by_shares(&mut self, field: &str, tolerance: f64) -> (Outcome, String) {
        let Tally { has_field, shares, .. } = &self.tally;
        if !has_field {
            return (Outcome::Inconclusive, format!("no answer has `{field}`"));
        } else if shares.has_too_many_values {
            return (Outcome::Inconclusive, format!("`{field}` has more than {MAX_VALUES} values"));
        }
        self.shares = shares.shares();
        let (result, Share { value, original, treated, margin }) =
            (shares.outcome(tolerance), &self.shares[0]);
        let furthest = format!(
            "`{}` went from {original:.3} to {treated:.3}, give or take {margin:.3}",
            value.as_deref().unwrap_or("no value"),
        );
        let (requests, shares_of) = (grouped(self.compared), format!("the shares of `{field}`"));
        let reason = match result {
            Outcome::Safe => {
                format!("in {requests} requests, {shares_of} moved by less than {tolerance}")
            }
            Outcome::Changed => format!("{shares_of} moved by more than {tolerance}: {furthest}"),
            _ => {
                let needed =
                    grouped(*self.requests_needed.insert(shares.requests_needed(tolerance)));
                format!(
                    "{furthest}; it would take about {needed} requests, and there are {requests}"
                )
            }
        };
        (result, reason)
    }

    fn weigh_guard(&mut self, meter: &Meter, Moved { originals, treated }: Moved) {
        let name = meter.name();
        if treated > 0.0 {
            let cause = match self.compared {
                0 => "no body is edited: check the variant's field, and that its rule fills",
                _ => {
                    "the service does not find what it wants: check the posteriors' field and the actions' names"
                }
            };
            let besides =
                (self.result == Outcome::Changed).then(|| format!("; also, {}", self.reason));
            self.reason = format!(
                "treated bodies moved {name} by {treated}; {cause}{}",
                besides.unwrap_or_default()
            );
            self.result = Outcome::Noisy;
        } else if originals == 0.0 && self.compared > 0 && self.result == Outcome::Safe {
            self.reason = format!("the originals did not move {name}: {}", meter.why_still());
            self.result = Outcome::Inconclusive;
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const TOLERANCE: f64 = 0.05;

    fn draw(random: &mut Rng, shares: &[f64]) -> io::Result<Seen> {
        let mut left = random.f64();
        let passed = shares.iter().take_while(|share| {
            left -= **share;
            left >= 0.0
        });
        let value = passed.count() as u64;
        let values = vec![Some(value.to_string())];
        let (shown, facts, took) = Default::default();
        Ok(Seen { is_success: true, fingerprint: value, shown, values, facts, took })
    }

    /// Policies of two to five values, samples of 5 to 3,000 requests, and `shift` moved from the
    /// first value's share to the second's.
    fn outcomes(seed: u64, shift: f64) -> Vec<(usize, Outcome)> {
        let policies: [&[f64]; 4] = [&[0.5, 0.5], &[0.97, 0.03], &[0.06, 0.94], &[0.2; 5]];
        let mut random = Rng::with_seed(seed);
        let compare = |number: usize| {
            let (before, requests) = (policies[number % 4], [5, 30, 100, 600, 3000][number % 5]);
            let mut after = before.to_vec();
            (after[0], after[1]) = (after[0] - shift, after[1] + shift);
            let mut comparison = Comparison::default();
            for line in 0..requests {
                let answers = [before, &after, before].map(|shares| draw(&mut random, shares));
                comparison.add(line as u64, answers.each_ref(), &[true]);
            }
            (requests, comparison.by_answers(Some("action"), TOLERANCE).0)
        };
        (0..1000).map(compare).collect()
    }

    /// Of the 200 comparisons of each size of sample.
    fn counts(outcomes: &[(usize, Outcome)], wanted: Outcome) -> [usize; 5] {
        [5, 30, 100, 600, 3000]
            .map(|size| outcomes.iter().filter(|it| **it == (size, wanted)).count())
    }

    #[test]
    fn a_policy_that_moved_by_the_tolerance_is_seldom_called_safe() {
        let safe = counts(&outcomes(1, TOLERANCE), Outcome::Safe);
        assert!(safe.iter().all(|&count| count <= 10), "{safe:?}");
        println!("safe: {safe:?}");
    }

    #[test]
    fn an_unchanged_policy_is_seldom_called_changed_and_enough_requests_prove_it_safe() {
        let outcomes = outcomes(2, 0.0);
        let (changed, safe) =
            (counts(&outcomes, Outcome::Changed), counts(&outcomes, Outcome::Safe));
        assert!(changed.iter().all(|&count| count <= 10), "{changed:?}");
        assert!(safe[4] >= 190, "{safe:?}");
        println!("changed: {changed:?}, safe: {safe:?}");
    }
}
