//! The shares of a random decision, apart for each set of actions that the requests lack.
//!
//! A wrong prior takes from whichever action is lost. Over all requests those moves cancel out.

use std::collections::BTreeMap;

use super::Outcome;
use super::shares::Shares;

/// Requests that lack yet other actions count only in the shares of the whole variant.
const MAX_COHORTS: usize = 32;

/// The shares for each set of missing actions. A key has their names, joined by commas.
#[derive(Debug, Default)]
pub struct Cohorts(BTreeMap<String, Shares>);

impl Cohorts {
    pub fn add(&mut self, missing: &str, answers: [&[Option<String>]; 3]) {
        if self.0.len() < MAX_COHORTS || self.0.contains_key(missing) {
            self.0.entry(missing.to_owned()).or_default().add(answers);
        }
    }

    pub fn has(&self, outcome: Outcome, tolerance: f64) -> bool {
        self.0.values().any(|shares| shares.outcome(tolerance) == outcome)
    }

    /// One whose shares have surely moved, and seem to have moved by more than the tolerance. One
    /// for which that too is sure is preferred.
    pub fn moved(&self, tolerance: f64) -> Option<(&str, &Shares)> {
        let has_moved = |shares: &Shares| {
            shares.has_moved_by(0.0, self.0.len()) && shares.shares()[0].distance() > tolerance
        };
        let moved = self.0.iter().filter(|(_, shares)| has_moved(shares));
        let worst = moved.max_by_key(|(_, shares)| shares.outcome(tolerance) == Outcome::Changed);
        worst.map(|(missing, shares)| (missing.as_str(), shares))
    }
}
