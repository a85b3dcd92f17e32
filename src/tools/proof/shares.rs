//! Compares a random policy by how often it gives each value.
//!
//! The test is a paired comparison. For each value of the field, every trial gives one difference:
//! the value's share of the edited request's answer, less its mean share of the two original
//! answers. In a batch, the share is among that variant's items, if the answer has one value for
//! each item. A trial with a failed call is judged by its status alone. The mean difference gets a
//! normal interval. Four made-up differences, two of +1 and two of -1, are added to its variance,
//! so that a small sample with no differences cannot look certain.
//!
//! - The result is `safe` if each value's interval lies inside the tolerance. While the shares
//!   cannot tell, the trials are doubled, up to 8 for each request, so the intervals are widened to
//!   keep the 5% over all four looks.
//! - It is `changed` if one value's interval lies outside the tolerance. Here the intervals are
//!   widened to keep the 5% over all values.
//! - Otherwise it is `inconclusive`, and says about how many requests would settle it.
//!
//! A wrong prior takes from whichever action is lost, and over all requests those moves cancel. So
//! the shares are also compared apart for up to 32 sets of missing actions. A set whose shares have
//! surely moved, and seem to have moved by more than the tolerance, decides in place of the whole.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Outcome;

pub const MAX_VALUES: usize = 64;
/// The normal quantile of a two-sided 95% interval.
const Z_95: f64 = 1.96;
/// The shares are looked at up to four times, so `safe` takes a wider interval: Pocock's bound.
const Z_SAFE: f64 = 2.36;
/// That, and the quantile for a 95% chance that an interval so narrow clears the tolerance.
const Z_PLANNING: f64 = Z_SAFE + 1.645;
/// Made-up differences, half of them +1 and half -1, which keep a small sample's interval wide.
const PSEUDO_DIFFERENCES: f64 = 4.0;

/// Each trial is one observation: the treated answer's share of a value, less the originals'.
#[derive(Debug, Default)]
pub struct Shares {
    trials: u64,
    /// `None` stands for an answer without the field.
    values: BTreeMap<Option<String>, Sums>,
    pub has_too_many_values: bool,
}

#[derive(Debug, Default)]
struct Sums {
    original: f64,
    treated: f64,
    squared_differences: f64,
}

/// One value's shares, and half the width of their difference's 95% interval.
#[derive(Debug, Serialize)]
pub struct Share {
    pub value: Option<String>,
    pub original: f64,
    pub treated: f64,
    pub margin: f64,
}

impl Share {
    pub fn distance(&self) -> f64 {
        (self.treated - self.original).abs()
    }
}

impl Shares {
    /// Takes the values in the answers to the original, the treated body and the original again.
    pub fn add(&mut self, answers: [&[Option<String>]; 3]) {
        self.trials += 1;
        let mut shares = BTreeMap::<_, [f64; 3]>::new();
        for (form, values) in answers.into_iter().enumerate() {
            let values = if values.is_empty() { &[None] } else { values };
            for value in values {
                shares.entry(value).or_default()[form] += 1.0 / values.len() as f64;
            }
        }
        for (value, [original, treated, again]) in shares {
            if self.values.len() >= MAX_VALUES && !self.values.contains_key(value) {
                self.has_too_many_values = true;
                continue;
            }
            let original = (original + again) / 2.0;
            let sums = self.values.entry(value.clone()).or_default();
            sums.original += original;
            sums.treated += treated;
            sums.squared_differences += (treated - original).powi(2);
        }
    }

    pub fn trials(&self) -> u64 {
        self.trials
    }

    /// The value that moved furthest comes first.
    pub fn shares(&self) -> Vec<Share> {
        let trials = self.trials as f64;
        let share = |(value, sums): (&Option<String>, &Sums)| Share {
            value: value.clone(),
            original: sums.original / trials,
            treated: sums.treated / trials,
            margin: Z_95 * (self.spread(sums) + PSEUDO_DIFFERENCES).sqrt() / trials,
        };
        let mut shares: Vec<_> = self.values.iter().map(share).collect();
        shares.sort_by(|a, b| b.distance().total_cmp(&a.distance()));
        shares
    }

    /// The sum of the differences' squared distances from their mean.
    fn spread(&self, sums: &Sums) -> f64 {
        let mean_part = (sums.treated - sums.original).powi(2) / self.trials as f64;
        (sums.squared_differences - mean_part).max(0.0)
    }

    /// Whether a share has surely moved by more than `distance`, where `tests` sets of shares are
    /// asked that.
    pub fn has_moved_by(&self, distance: f64, tests: usize) -> bool {
        has_moved_by(&self.shares(), distance, tests)
    }

    pub fn outcome(&self, tolerance: f64) -> Outcome {
        let shares = self.shares();
        let is_within = |share: &Share| share.distance() + share.margin * Z_SAFE / Z_95 < tolerance;
        if has_moved_by(&shares, tolerance, 1) {
            Outcome::Changed
        } else if shares.iter().all(is_within) {
            Outcome::Safe
        } else {
            Outcome::Inconclusive
        }
    }

    /// About how many trials would settle it: enough to prove an unchanged policy safe, or, if
    /// there are that many already, to tell the present difference from the tolerance.
    pub fn trials_needed(&self, tolerance: f64) -> u64 {
        let trials = self.trials as f64;
        let needed = self.values.values().map(|sums| {
            let for_gap = |gap: f64| self.spread(sums) / trials * (Z_PLANNING / gap).powi(2);
            let distance = (sums.treated - sums.original).abs() / trials;
            match for_gap(tolerance) {
                enough if enough > trials => enough,
                _ => for_gap((distance - tolerance).abs().max(tolerance / 10.0)),
            }
        });
        let least = (Z_PLANNING * PSEUDO_DIFFERENCES.sqrt() / tolerance).max(trials * 1.5);
        needed.fold(least, f64::max).ceil() as u64
    }
}

fn has_moved_by(shares: &[Share], distance: f64, tests: usize) -> bool {
    // Any one value can make it so, so they divide the 5% among them. The normal distribution's two
    // tails beyond z hold less than exp(-z²/2).
    let wider = (2.0 * ((tests * shares.len()) as f64 / 0.05).ln()).sqrt() / Z_95;
    shares.iter().any(|share| share.distance() - wider * share.margin > distance)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const TOLERANCE: f64 = 0.05;

    fn draw(random: &mut Rng, shares: &[f64]) -> [Option<String>; 1] {
        let mut left = random.f64();
        let passed = shares.iter().take_while(|share| {
            left -= **share;
            left >= 0.0
        });
        [Some(passed.count().to_string())]
    }

    /// Policies of two to five values, samples of 5 to 600 requests, and `shift` moved from the
    /// first value's share to the second's.
    fn outcomes(seed: u64, shift: f64) -> Vec<(usize, Outcome)> {
        let policies: [&[f64]; 4] = [&[0.5, 0.5], &[0.97, 0.03], &[0.06, 0.94], &[0.2; 5]];
        let mut random = Rng::with_seed(seed);
        let compare = |number: usize| {
            let (before, requests) = (policies[number % 4], [5, 30, 100, 300, 600][number % 5]);
            let mut after = before.to_vec();
            (after[0], after[1]) = (after[0] - shift, after[1] + shift);
            let mut sums = Shares::default();
            // As in a run, the trials are doubled up to three times while they cannot tell.
            for rounds in [1, 1, 2, 4] {
                for _ in 0..rounds * requests {
                    let answers = [before, &after, before].map(|shares| draw(&mut random, shares));
                    sums.add(answers.each_ref().map(|values| &values[..]));
                }
                if sums.outcome(TOLERANCE) != Outcome::Inconclusive {
                    break;
                }
            }
            (requests, sums.outcome(TOLERANCE))
        };
        (0..1000).map(compare).collect()
    }

    /// Of the 200 comparisons of each size of sample.
    fn counts(outcomes: &[(usize, Outcome)], wanted: Outcome) -> [usize; 5] {
        [5, 30, 100, 300, 600]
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
