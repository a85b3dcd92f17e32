//! Compares a random policy by how often it gives each value. `docs/proof.md` has the method.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Outcome;

pub(super) const MAX_VALUES: usize = 64;
/// The normal quantile of a two-sided 95% interval.
const Z_95: f64 = 1.96;
/// That, and the quantile for a 95% chance that an interval so narrow clears the tolerance.
const Z_PLANNING: f64 = Z_95 + 1.645;
/// Made-up differences, half of them +1 and half -1, which keep a small sample's interval wide.
const PSEUDO_DIFFERENCES: f64 = 4.0;

/// Each request is one observation: the treated answer's share of a value, less the originals'.
#[derive(Debug, Default)]
pub(super) struct Shares {
    requests: u64,
    /// `None` stands for an answer without the field.
    values: BTreeMap<Option<String>, Sums>,
    pub(super) has_too_many_values: bool,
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
    pub(super) fn distance(&self) -> f64 {
        (self.treated - self.original).abs()
    }
}

impl Shares {
    /// Takes the values in the answers to the original, the treated body and the original again.
    pub(super) fn add(&mut self, answers: [&[Option<String>]; 3]) {
        self.requests += 1;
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
            let (sums, original) =
                (self.values.entry(value.clone()).or_default(), (original + again) / 2.0);
            sums.original += original;
            sums.treated += treated;
            sums.squared_differences += (treated - original).powi(2);
        }
    }

    /// The value that moved furthest comes first.
    pub(super) fn shares(&self) -> Vec<Share> {
        let requests = self.requests as f64;
        let share = |(value, sums): (&Option<String>, &Sums)| Share {
            value: value.clone(),
            original: sums.original / requests,
            treated: sums.treated / requests,
            margin: Z_95 * (self.spread(sums) + PSEUDO_DIFFERENCES).sqrt() / requests,
        };
        let mut shares: Vec<_> = self.values.iter().map(share).collect();
        shares.sort_by(|a, b| b.distance().total_cmp(&a.distance()));
        shares
    }

    /// The sum of the differences' squared distances from their mean.
    fn spread(&self, sums: &Sums) -> f64 {
        let mean_part = (sums.treated - sums.original).powi(2) / self.requests as f64;
        (sums.squared_differences - mean_part).max(0.0)
    }

    pub(super) fn outcome(&self, tolerance: f64) -> Outcome {
        let shares = self.shares();
        // Any one value can make it `changed`, so they divide the 5% among them. The normal
        // distribution's two tails beyond z hold less than exp(-z²/2).
        let wider = (2.0 * (shares.len() as f64 / 0.05).ln()).sqrt() / Z_95;
        if shares.iter().any(|share| share.distance() - wider * share.margin > tolerance) {
            Outcome::Changed
        } else if shares.iter().all(|share| share.distance() + share.margin < tolerance) {
            Outcome::Safe
        } else {
            Outcome::Inconclusive
        }
    }

    /// About how many requests would settle it: enough to prove an unchanged policy safe, or, if
    /// there are that many already, to tell the present difference from the tolerance.
    pub(super) fn requests_needed(&self, tolerance: f64) -> u64 {
        let requests = self.requests as f64;
        let needed = self.values.values().map(|sums| {
            let for_gap = |gap: f64| self.spread(sums) / requests * (Z_PLANNING / gap).powi(2);
            let distance = (sums.treated - sums.original).abs() / requests;
            match for_gap(tolerance) {
                enough if enough > requests => enough,
                _ => for_gap((distance - tolerance).abs().max(tolerance / 10.0)),
            }
        });
        let least = (Z_PLANNING * PSEUDO_DIFFERENCES.sqrt() / tolerance).max(requests * 1.5);
        needed.fold(least, f64::max).ceil() as u64
    }
}
