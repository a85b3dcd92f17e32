//! Counts, for each field of the answers, which call of a trial was the odd one out.

use std::collections::BTreeMap;

use super::fields::FURTHER_FIELDS;
use super::trial::{Example, Odd, STATUS, Trial};
use crate::statistics::{Counts, evidence_of_difference};

/// The chance with which one test may blame the edit for a difference that it has not caused.
pub const CHANCE: f64 = 0.001;
pub const EXAMPLES: usize = 3;
const MAX_FIELDS: usize = 1024;

#[derive(Debug, Default)]
pub struct Differences {
    trials: u32,
    fields: BTreeMap<String, Difference>,
}

#[derive(Debug, Default)]
pub struct Difference {
    /// The trials in which the treated answer was the odd one, and those in which an original was.
    pub treated: u32,
    pub original: u32,
    /// The requests whose treated answer was the odd one when they were first tried.
    pub requests: u64,
    /// It has differed between two answers to one original.
    pub is_noise: bool,
    /// One request's treated answer was the odd one each time that it was tried again.
    pub is_confirmed: bool,
    pub examples: Vec<Example>,
}

impl Differences {
    pub fn add(&mut self, trial: &Trial, is_first: bool) {
        self.trials = self.trials.saturating_add(1);
        for (mut name, odd) in trial.differences() {
            if self.fields.len() >= MAX_FIELDS && !self.fields.contains_key(&name) && name != STATUS
            {
                name = FURTHER_FIELDS.into();
            }
            let difference = self.fields.entry(name).or_default();
            difference.is_noise |= odd != Odd::Treated;
            difference.original += u32::from(odd == Odd::Original);
            difference.treated += u32::from(odd == Odd::Treated);
            if is_first && odd == Odd::Treated {
                difference.requests += 1;
                difference.examples.push(trial.example());
                difference.examples.sort_by_key(|example| example.line);
                difference.examples.truncate(EXAMPLES);
            }
        }
    }

    pub fn confirm(&mut self, name: &str) {
        if let Some(difference) = self.fields.get_mut(name) {
            difference.is_confirmed = true;
        }
    }

    pub fn is_noise(&self, name: &str) -> bool {
        self.fields.get(name).is_some_and(|difference| difference.is_noise)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Difference)> {
        self.fields.iter().map(|(name, difference)| (name.as_str(), difference))
    }

    /// Whether the treated answer is the odd one more often than chance explains.
    pub fn follows_the_edit(&self, difference: &Difference) -> bool {
        let of = |yes: u32, calls: u32| Counts { yes, no: calls.saturating_sub(yes) };
        let treated = of(difference.treated, self.trials);
        let originals = of(difference.original, self.trials.saturating_mul(2));
        let is_more_often = treated.share() > originals.share();
        difference.is_confirmed
            || is_more_often && evidence_of_difference(treated, originals) > 1.0 / CHANCE
    }
}
